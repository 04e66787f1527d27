package convergence

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// readMachineSets adds what an owner's MachineSets tell: Cluster API leaves there the reason why it makes no Machine.
func (o *owner) readMachineSets(kind *kinds.Kind) {
	o.specPending = o.specPending || !o.hasReachedSets()
	strategy := capi.StringAt(o.Unstructured, kind.RolloutStrategy.Child("type"))
	if strategy == string(clusterv1.OnDeleteMachineDeploymentStrategyType) && len(o.outdated) > 0 && len(o.problems) == 0 {
		o.hold.Root = Root{Obstacle: AwaitsDeletion, Machine: o.outdated[0].Name}
		o.hold.cause = "the strategy is OnDelete, so each stays until someone deletes it"
	}
	version := capi.KubernetesVersion(o.Unstructured)
	// The topology controller is still to give the pool its version, which ends a skew.
	awaitsUpgrade := o.Cluster != nil && capi.TopologyOwned(o) && o.Cluster.Spec.Topology.Version != version
	for _, set := range o.MachineSets {
		if set.Spec.Template.Spec.Version == version {
			o.readHold(set.Name, set.Status.Conditions, o.Skewed && !awaitsUpgrade)
		}
	}
}

// readHold finds a failed preflight check in a MachineSet's conditions. Skewed says that a skew of versions will last.
func (o *owner) readHold(set string, conditions []metav1.Condition, skewed bool) {
	scaling := meta.FindStatusCondition(conditions, clusterv1.MachineSetScalingUpCondition)
	if scaling == nil || scaling.Status != metav1.ConditionTrue {
		return
	}
	if _, why, blocked := strings.Cut(scaling.Message, "is blocked because:"); blocked {
		// Of the checks that fail, a skew is the one that does not pass by itself.
		checks := strings.Split(strings.TrimSpace(why), "\n* ")
		skew := slices.IndexFunc(checks, func(check string) bool { return strings.Contains(check, "VersionSkew") })
		why = checks[max(skew, 0)]
		o.hold = hindrance{Root{Obstacle: AwaitsControlPlane, Words: why}, explained("MachineSet "+set+" is held back", why)}
		if skewed && skew >= 0 {
			o.hold.Obstacle = VersionSkew
		}
	}
}

// hasReachedSets reports whether an owner's spec has reached its sets. Its own
// status calls a generation observed while every Machine still reads up to date.
func (o *owner) hasReachedSets() bool {
	var asked int32
	for _, set := range o.MachineSets {
		replicas := ptr.Deref(set.Spec.Replicas, 0)
		if replicas == 0 {
			continue
		}
		untyped, _ := capi.Untyped(capi.MachineSet, &set) // Cluster API's own types always convert.
		if set.Status.ObservedGeneration < set.Generation || capi.IsOutdated(untyped, o.Unstructured) {
			return false
		}
		asked += replicas
	}
	return asked == o.Desired
}
