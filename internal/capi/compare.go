package capi

import (
	"encoding/json"
	"errors"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/history"
)

// Compare is [history.Compare], the one rule for what rolls Machines, on decoded objects.
func Compare(before, after *unstructured.Unstructured) (history.Difference, error) {
	encode := func(object *unstructured.Unstructured) ([]byte, error) {
		return json.Marshal(map[string]any{"apiVersion": object.GetAPIVersion(), "kind": object.GetKind(), "spec": object.Object["spec"]})
	}
	from, errFrom := encode(before)
	to, errTo := encode(after)
	difference, err := history.Compare(from, to)
	return difference, errors.Join(errFrom, errTo, err)
}

// IsOutdated reports whether the Machines of a MachineSet will be replaced, because its owner asks for others.
func IsOutdated(set, owner *unstructured.Unstructured) bool {
	template := fieldsOf(owner).MachineTemplate
	withTemplateOf := func(source *unstructured.Unstructured) *unstructured.Unstructured {
		bare := New(owner.GroupVersionKind())
		_ = unstructured.SetNestedField(bare.Object, template.In(source.Object), template.Names()...) // Nothing lies in the way.
		return bare
	}
	difference, _ := Compare(withTemplateOf(set), withTemplateOf(owner)) // Both were decoded from JSON.
	return difference.Effect == history.Rollout
}
