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
func (o *owner) lastProgress() time.Time {
	times := []time.Time{capi.LastSpecWrite(o), clusterProgress(o.Cluster), lastStep(o, o.conditions, clusterv1.PausedCondition)}
	for _, m := range o.Machines {
		times = append(times, machineProgress(&m))
	}
	return latest(times...)
}

func machineProgress(m *clusterv1.Machine) time.Time {
	return lastStep(m, m.Status.Conditions, clusterv1.MachineBootstrapConfigReadyCondition,
		clusterv1.MachineInfrastructureReadyCondition, clusterv1.MachineReadyCondition, clusterv1.MachineAvailableCondition)
}

// clusterProgress is the last of the steps that every Machine of a Cluster waits for. It is zero for a nil Cluster.
func clusterProgress(cluster *clusterv1.Cluster) time.Time {
	if cluster == nil {
		return time.Time{}
	}
	return lastStep(cluster, cluster.Status.Conditions,
		clusterv1.ClusterInfrastructureReadyCondition, clusterv1.ClusterControlPlaneInitializedCondition, clusterv1.PausedCondition)
}

// lastStep is the latest of an object's creation, its deletion, and the transitions of its conditions of some types.
func lastStep(object metav1.Object, conditions []metav1.Condition, types ...string) time.Time {
	last := latest(object.GetCreationTimestamp().Time, DeletedAt(object))
	for _, condition := range conditions {
		if slices.Contains(types, condition.Type) {
			last = latest(last, condition.LastTransitionTime.Time)
		}
	}
	return last
}

// DeletedAt is zero for an object that is not being deleted.
func DeletedAt(object metav1.Object) time.Time {
	return ptr.Deref(object.GetDeletionTimestamp(), metav1.Time{}).Time
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }
