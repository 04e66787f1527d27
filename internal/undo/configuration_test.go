package undo

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func TestAnApplyHasWhatItsManagerHoldsAndWhatChanges(t *testing.T) {
	for _, test := range []struct{ name, held, before, after, want string }{
		{"another's field is left out", `{"f:a":{}}`, `{a: 1, b: 1}`, `{a: 1, b: 1}`, `{a: 1}`},
		{"another's field that changes is taken", `{"f:a":{}}`, `{a: 1, b: {c: 1, d: 1}}`, `{a: 1, b: {c: 2, d: 1}}`, `{a: 1, b: {c: 2}}`},
		{"a field that goes is left out", `{"f:a":{},"f:b":{}}`, `{a: 1, b: 1}`, `{a: 1}`, `{a: 1}`},
		{"an atomic object stays whole", `{"f:a":{}}`, `{a: {b: 1, c: 1}}`, `{a: {b: 2, c: 1}}`, `{a: {b: 2, c: 1}}`},
		{"an atomic list stays whole", `{"f:a":{}}`, `{a: [1, 2]}`, `{a: [1, 3]}`, `{a: [1, 3]}`},
		{"another's item of a set is left out", `{"f:a":{"v:1":{}}}`, `{a: [1, 2]}`, `{a: [1, 2, 3]}`, `{a: [1, 3]}`},
		{
			"another's item of a keyed list is left out, and so is another's field in our own", `{"f:a":{"k:{\"id\":1}":{".":{},"f:id":{}}}}`,
			`{a: [{id: 1, b: 1}, {id: 2}]}`, `{a: [{id: 1, b: 1}, {id: 2}, {id: 3}]}`, `{a: [{id: 1}, {id: 3}]}`,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			withSpec := func(spec string) *unstructured.Unstructured {
				object := &unstructured.Unstructured{}
				require.NoError(t, yaml.Unmarshal([]byte(`{kind: Pool, spec: `+spec+`}`), object))
				return object
			}
			manager := metav1.ManagedFieldsEntry{FieldsV1: metav1.NewFieldsV1(`{"f:spec":` + test.held + `}`)}
			assert.Equal(t, withSpec(test.want).Object["spec"], configuration(manager, withSpec(test.before), withSpec(test.after)).Object["spec"])
		})
	}
}
