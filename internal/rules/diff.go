package rules

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// differingFields are the fields at or below some paths in which two objects differ.
func differingFields(a, b *unstructured.Unstructured, paths ...kinds.Path) (fields []kinds.Path) {
	for _, path := range paths {
		fields = append(fields, diff(path, graph.ValueAt[any](a, path), graph.ValueAt[any](b, path))...)
	}
	return fields
}

// diff takes a zero value for a missing one, since a typed webhook drops zeros.
func diff(path kinds.Path, a, b any) (fields []kinds.Path) {
	membersA, isObjectA := a.(map[string]any)
	membersB, isObjectB := b.(map[string]any)
	itemsA, isListA := a.([]any)
	itemsB, isListB := b.([]any)
	switch {
	case (isObjectA || a == nil) && (isObjectB || b == nil):
		for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(membersA)), maps.Keys(membersB))))) {
			fields = append(fields, diff(path.Child(kinds.Path(name)), membersA[name], membersB[name])...)
		}
	case (isListA || a == nil) && (isListB || b == nil) && len(itemsA) == len(itemsB):
		for i := range itemsA {
			fields = append(fields, diff(item(path, i), itemsA[i], itemsB[i])...)
		}
	case !reflect.DeepEqual(a, b) && (!isZero(a) || !isZero(b)):
		fields = []kinds.Path{path}
	}
	return fields
}

func isZero(value any) bool { return value == nil || reflect.ValueOf(value).IsZero() }

func item(list kinds.Path, index int) kinds.Path {
	return kinds.Path(fmt.Sprintf("%s[%d]", list, index))
}

// rollingFields are those by which changing an owner from stored to object replaces its Machines, as its history has it.
func rollingFields(stored, object *unstructured.Unstructured) (fields []kinds.Path) {
	// Most writes only scale, and are not worth the comparison.
	kind := graph.OwnerKind(object)
	if stored == nil || !kind.Differ(stored.Object, object.Object, kinds.Rolls|kinds.Secret) && graph.ValueAt[string](stored, kind.RolloutAfter) == graph.ValueAt[string](object, kind.RolloutAfter) {
		return nil
	}
	difference, _ := capi.Compare(stored, object) // Both were decoded from JSON.
	if difference.Effect != history.Rollout {
		return nil
	}
	for _, changed := range difference.Changes {
		if changed.Effect == history.Rollout {
			fields = append(fields, kinds.Path(changed.Field()))
		}
	}
	for _, field := range difference.AlsoChanged {
		fields = append(fields, kinds.Path(field))
	}
	return fields
}

func rolls(stored, object *unstructured.Unstructured) bool {
	return rollingFields(stored, object) != nil
}
