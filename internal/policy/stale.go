package policy

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
)

// Current returns an object's condition if that is about its present spec, or else nil.
func Current(object *unstructured.Unstructured, conditionType string) *metav1.Condition {
	return CurrentOf(object, capi.Conditions(object), conditionType)
}

// CurrentOf is Current for an object whose conditions are at hand.
func CurrentOf(object metav1.Object, conditions []metav1.Condition, conditionType string) *metav1.Condition {
	condition := meta.FindStatusCondition(conditions, conditionType)
	if condition == nil || condition.ObservedGeneration != object.GetGeneration() {
		return nil
	}
	return condition
}

// SameSpec reports whether a verdict on one reading of an object holds for another.
func SameSpec(a, b metav1.Object) bool {
	return a.GetUID() == b.GetUID() && a.GetGeneration() == b.GetGeneration()
}

// DisagreedFor is the least time for which an owner's counters, if they differ
// from its Machines, have done so. A caller who watches the owner gives the time
// at which it first saw them differ, and any other gives now.
func DisagreedFor(owner *unstructured.Unstructured, machines []clusterv1.Machine, firstSeen, now time.Time) time.Duration {
	watched := now.Sub(firstSeen)
	if published := meta.FindStatusCondition(capi.Conditions(owner), convergence.ConditionType); published != nil && published.Reason == string(convergence.StatusStale) {
		return max(watched, convergence.StaleAfter)
	}
	// A Machine that is gone leaves no date.
	if counted, _, _ := unstructured.NestedInt64(owner.Object, "status", "replicas"); counted > int64(len(machines)) {
		return watched
	}
	changes := []time.Time{owner.GetCreationTimestamp().Time}
	for _, entry := range owner.GetManagedFields() {
		if entry.Time != nil && entry.Subresource == "status" && !strings.HasPrefix(entry.Manager, "capiguard") {
			changes = append(changes, entry.Time.Time)
		}
	}
	for _, machine := range machines {
		changes = append(changes, machine.CreationTimestamp.Time)
		for _, condition := range machine.Status.Conditions {
			if condition.Type == clusterv1.MachineReadyCondition || condition.Type == clusterv1.MachineUpToDateCondition {
				changes = append(changes, condition.LastTransitionTime.Time)
			}
		}
	}
	// These times are cut to whole seconds.
	return max(watched, now.Sub(slices.MaxFunc(changes, time.Time.Compare))-time.Second)
}
