package policy

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
)

// DisagreedFor is the least time for which an owner's counters, if they differ
// from its Machines, have done so. A caller who watches the owner gives the time
// at which it first saw them differ, and any other gives now.
func DisagreedFor(owner *unstructured.Unstructured, machines []clusterv1.Machine, firstSeen, now time.Time) time.Duration {
	watched := now.Sub(firstSeen)
	published := meta.FindStatusCondition(capi.Conditions(owner), convergence.ConditionType)
	if published != nil && published.Reason == string(convergence.StatusStale) {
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
