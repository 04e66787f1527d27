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

func TestLeaves(t *testing.T) {
	for name, test := range map[string]struct{ from, to, whole, want string }{
		"leaves come in order of path":         {`{b: {c: 1}, a: 1}`, `{b: {c: 2}}`, "", "[{[a] 1 <nil>} {[b c] 1 2}]"},
		"an object that comes is taken apart":  {`{}`, `{a: {b: 1}}`, "", "[{[a b] <nil> 1}]"},
		"an empty object is not unset":         {`{}`, `{a: {}}`, "", "[{[a] <nil> map[]}]"},
		"a list is a leaf":                     {`{a: [1, 2]}`, `{a: [1, 3]}`, "", "[{[a] [1 2] [1 3]}]"},
		"so is an object that is not entered":  {`{a: {b: 1}}`, `{a: {b: 2}}`, "[a]", "[{[a] map[b:1] map[b:2]}]"},
		"which is left out if it is unchanged": {`{a: {b: 1}}`, `{a: {b: 1}}`, "[a]", "[]"},
	} {
		var from, to any
		require.NoError(t, yaml.Unmarshal([]byte(test.from), &from))
		require.NoError(t, yaml.Unmarshal([]byte(test.to), &to))
		leaves := fields.Leaves(from, to, func(p fields.Pair) bool { return fmt.Sprint(p.Path) != test.whole })
		assert.Equal(t, test.want, fmt.Sprint(leaves), name)
	}
}
