package convergence

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
)

// lastProgress is the latest time at which an owner was asked for something, or one of its Machines took a step.
func lastProgress(owner metav1.Object, conditions []metav1.Condition, e Evidence) time.Time {
	times := []time.Time{capi.LastSpecWrite(owner), clusterProgress(e.Cluster), changedAt(conditions, clusterv1.PausedCondition), deletedAt(owner)}
	for _, machine := range e.Machines {
		times = append(times, machine.CreationTimestamp.Time, deletedAt(&machine), changedAt(machine.Status.Conditions,
			clusterv1.MachineBootstrapConfigReadyCondition, clusterv1.MachineInfrastructureReadyCondition, clusterv1.MachineReadyCondition, clusterv1.MachineAvailableCondition))
	}
	return slices.MaxFunc(times, time.Time.Compare)
}

// clusterProgress is the last of the steps that every Machine of a Cluster waits for. It takes nil.
func clusterProgress(cluster *clusterv1.Cluster) time.Time {
	if cluster == nil {
		return time.Time{}
	}
	return slices.MaxFunc([]time.Time{cluster.CreationTimestamp.Time, deletedAt(cluster),
		changedAt(cluster.Status.Conditions, clusterv1.ClusterInfrastructureReadyCondition, clusterv1.ClusterControlPlaneInitializedCondition, clusterv1.PausedCondition),
	}, time.Time.Compare)
}

func deletedAt(object metav1.Object) time.Time {
	return ptr.Deref(object.GetDeletionTimestamp(), metav1.Time{}).Time
}

// changedAt is the latest transition of the conditions of some types.
func changedAt(conditions []metav1.Condition, types ...string) (latest time.Time) {
	for _, condition := range conditions {
		if slices.Contains(types, condition.Type) && condition.LastTransitionTime.After(latest) {
			latest = condition.LastTransitionTime.Time
		}
	}
	return latest
}
