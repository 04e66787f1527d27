package undo

import (
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"github.com/capiguard/capiguard/internal/capi"
)

// configuration is what a manager would apply to turn before into after: all
// that it holds now, lest that be removed, and all that changes.
//
// The library's ExtractItems needs the schema, which a caller may not be allowed
// to read. Without one it takes every list for atomic, and the applier would
// gain the items of other managers, to delete them at its next apply.
func configuration(manager metav1.ManagedFieldsEntry, before, after *unstructured.Unstructured) *unstructured.Unstructured {
	applied := &unstructured.Unstructured{Object: selectMembers(capi.HeldFields(manager), before.Object, after.DeepCopy().Object)}
	applied.SetGroupVersionKind(before.GroupVersionKind())
	applied.SetNamespace(before.GetNamespace())
	applied.SetName(before.GetName())
	applied.SetResourceVersion(before.GetResourceVersion())
	return applied
}

// selectMembers returns the members of after that are held, or differ from before.
func selectMembers(held *fieldpath.Set, before, after map[string]any) map[string]any {
	selected := map[string]any{}
	for name, member := range after {
		step := fieldpath.FieldNameElement(name)
		below := held.WithPrefix(step)
		heldWhole := below.Empty() && held.Members.Has(step)
		object, isObject := member.(map[string]any)
		list, isList := member.([]any)
		switch {
		case isObject && !heldWhole:
			old, _ := before[name].(map[string]any)
			if members := selectMembers(below, old, object); len(members) > 0 {
				selected[name] = members
			}
		case isList && !below.Empty():
			old, _ := before[name].([]any)
			selected[name] = selectItems(below, old, list)
		case heldWhole || !reflect.DeepEqual(before[name], member):
			selected[name] = member
		}
	}
	return selected
}

// selectItems is selectMembers for a list whose items are held one by one.
func selectItems(held *fieldpath.Set, before, after []any) (selected []any) {
	steps := slices.AppendSeq(slices.Collect(held.Children.All()), held.Members.All())
	for _, item := range after {
		i := slices.IndexFunc(steps, func(step fieldpath.PathElement) bool { return leadsTo(step, item) })
		if members, isObject := item.(map[string]any); isObject && i >= 0 && steps[i].Key != nil {
			var old map[string]any
			if j := slices.IndexFunc(before, func(old any) bool { return leadsTo(steps[i], old) }); j >= 0 {
				old, _ = before[j].(map[string]any)
			}
			selected = append(selected, selectMembers(held.WithPrefix(steps[i]), old, members))
		} else if i >= 0 || !slices.ContainsFunc(before, func(old any) bool { return reflect.DeepEqual(old, item) }) {
			selected = append(selected, item)
		}
	}
	return selected
}

// leadsTo reports whether a step into a list names an item, by its value or by its keys.
func leadsTo(step fieldpath.PathElement, item any) bool {
	if step.Value != nil {
		return value.Equals(*step.Value, value.NewValueInterface(item))
	}
	members, _ := item.(map[string]any)
	return step.Key != nil && !slices.ContainsFunc(*step.Key, func(key value.Field) bool {
		return !value.Equals(key.Value, value.NewValueInterface(members[key.Name]))
	})
}
