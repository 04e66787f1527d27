package rules

import (
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fields"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// differingFields are the fields at or below some paths in which two objects differ. Either may be nil.
// It takes a zero value for a missing one, since a typed webhook drops zeros.
func differingFields(a, b *unstructured.Unstructured, paths ...kinds.Path) (differing []kinds.Path) {
	for _, path := range paths {
		from, to := fields.Node{Value: graph.ValueAt[any](a, path)}, fields.Node{Value: graph.ValueAt[any](b, path)}
		for _, c := range fields.Diff(string(path), from, to) {
			if !isZero(c.From.Value) || !isZero(c.To.Value) {
				differing = append(differing, kinds.Path(c.Indexed))
			}
		}
	}
	return differing
}

func isZero(value any) bool { return value == nil || reflect.ValueOf(value).IsZero() }

func item(list kinds.Path, index int) kinds.Path {
	return kinds.Path(fmt.Sprintf("%s[%d]", list, index))
}

// rollingFields are those by which changing an owner from stored to object replaces its Machines, as its history has it.
func rollingFields(stored, object *unstructured.Unstructured) (rolling []kinds.Path) {
	// Most writes only scale, and are not worth the comparison.
	kind := graph.OwnerKind(object)
	sameTime := graph.ValueAt[string](stored, kind.RolloutAfter) == graph.ValueAt[string](object, kind.RolloutAfter)
	if stored == nil || sameTime && !kind.Differ(stored.Object, object.Object, kinds.Rolls|kinds.Secret) {
		return nil
	}
	difference, _ := capi.Compare(stored, object) // Both were decoded from JSON.
	if difference.Effect != history.Rollout {
		return nil
	}
	for _, changed := range difference.Changes {
		if changed.Effect == history.Rollout {
			rolling = append(rolling, kinds.Path(changed.Field()))
		}
	}
	for _, field := range difference.AlsoChanged {
		rolling = append(rolling, kinds.Path(field))
	}
	return rolling
}

// isRolling reports whether an owner's status counts Machines that are out of date.
func isRolling(owner *unstructured.Unstructured) bool {
	return graph.ValueAt[int64](owner, "status.upToDateReplicas") < graph.ValueAt[int64](owner, "status.replicas")
}

// isInMidRollout is isRolling for an owner whose controller has counted the Machines that are up to date.
func isInMidRollout(owner *unstructured.Unstructured) bool {
	return graph.ValueAt[any](owner, "status.upToDateReplicas") != nil && isRolling(owner)
}

func rolls(stored, object *unstructured.Unstructured) bool {
	return rollingFields(stored, object) != nil
}
