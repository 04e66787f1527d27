package fields_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/internal/fields"
)

func TestDiff(t *testing.T) {
	spec := func(text string) fields.Node {
		var object map[string]any
		require.NoError(t, yaml.Unmarshal([]byte("spec: "+text), &object))
		return fields.At(object, "spec")
	}
	for name, test := range map[string]struct {
		from, to string
		want     []string
	}{
		"equal values have no change": {`{a: [1]}`, `{a: [1]}`, nil},
		"a zero is not unset":         {`{}`, `{a: false}`, []string{"spec.a spec.a <nil> false"}},
		"a label stands in brackets":  {`{labels: {a: b}}`, `{}`, []string{"spec.labels[a] spec.labels.a b <nil>"}},
		"an item goes by its name": {
			`{a: [{name: b, c: 1}]}`, `{a: [{name: d}, {name: b, c: 2}]}`,
			[]string{"spec.a[b].c spec.a[1].c 1 2", "spec.a[d].name spec.a[0].name <nil> d"},
		},
		"a name that is a secret stays out of the path": {
			`{passwords: [{name: b, c: 1}]}`, `{passwords: [{name: b, c: 2}]}`, []string{"spec.passwords[0].c spec.passwords[0].c 1 2"},
		},
		"another order is one change": {
			`{a: [{name: b}, {name: c}]}`, `{a: [{name: c}, {name: b}]}`,
			[]string{"spec.a spec.a [map[name:b] map[name:c]] [map[name:c] map[name:b]]"},
		},
	} {
		var got []string
		for _, c := range fields.Diff("spec", spec(test.from), spec(test.to)) {
			got = append(got, fmt.Sprintf("%s %s %v %v", c.Field, c.Indexed, c.From.Value, c.To.Value))
		}
		assert.Equal(t, test.want, got, name)
	}
}
