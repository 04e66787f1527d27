package plan

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/collections"
	"sigs.k8s.io/cluster-api/util/labels/format"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/report"
)

// Machines are those of one owner, with what shows how each was made.
type Machines struct {
	// All includes those that are being deleted.
	All collections.Machines
	// Sets are the owner's MachineSets, if it makes its Machines through those.
	Sets []unstructured.Unstructured
	// Infrastructure has, for any other owner, the infrastructure machine of each Machine by that one's name, if it could be read.
	Infrastructure map[string]*unstructured.Unstructured
	// OnV111 says that Cluster API is of the release v1.11.
	OnV111 bool
}

// countInto counts the Machines that will not match after, and makes change a rollout if there are any.
// A rollout that is taken back halfway leaves those alone that it had not reached.
func (m Machines) countInto(change *report.Change, before, after *unstructured.Unstructured, difference history.Difference) (
	active, outOfDate int, _ error,
) {
	stale := m.staleByContract(before, after, difference)
	switch capi.KindOf(after).Cloner {
	case kinds.ByMachineSet:
		stale = m.staleByMachineSet(after)
	case kinds.ByKubeadm:
		byConfig, isEstimate, err := m.staleByKubeadm(before, after)
		if err != nil {
			return size(before), size(before), err
		}
		if stale = collections.Or(stale, byConfig); isEstimate {
			change.EstimatedBecause = "no history shows which configuration the older Machines have"
		}
	case kinds.ByContract, kinds.AsMachineSet:
	}
	machines := m.All.Filter(collections.ActiveMachines)
	if outOfDate = machines.Filter(stale).Len(); outOfDate > 0 || change.Rolls() {
		change.Effect, change.Machines = report.Rollout, &outOfDate
	}
	return machines.Len(), outOfDate, nil
}

// staleByContract compares what a Machine shows of its owner: the version and
// the template. A change to any other field that rolls makes all of them stale.
func (m Machines) staleByContract(before, after *unstructured.Unstructured, difference history.Difference) collections.Func {
	kind := capi.KindOf(after)
	all := slices.ContainsFunc(changedPaths(difference), func(path []string) bool {
		return kind.Rolls(path, after.Object) && !kind.KubernetesVersion.Covers(path) && !kind.InfrastructureRefIn(after.Object).Covers(path)
	})
	return func(machine *clusterv1.Machine) bool {
		return difference.Effect == history.Rollout && (all || !capi.SameVersion(machine.Spec.Version, capi.KubernetesVersion(after)) ||
			machine.CreationTimestamp.Time.Before(RolloutAfter(after)) || m.clonedFromAnother(machine, before, after))
	}
}

// RolloutAfter is the zero time if the owner sets none.
func RolloutAfter(owner *unstructured.Unstructured) time.Time {
	written, _ := capi.KindOf(owner).RolloutAfter.In(owner.Object).(string)
	after, _ := time.Parse(time.RFC3339, written)
	return after
}

func (m Machines) clonedFromAnother(machine *clusterv1.Machine, before, after *unstructured.Unstructured) bool {
	template, clone := capi.InfrastructureRef(after), m.Infrastructure[machine.Name]
	if clone == nil {
		return template != capi.InfrastructureRef(before)
	}
	name := clone.GetAnnotations()[clusterv1.TemplateClonedFromNameAnnotation]
	kind := clone.GetAnnotations()[clusterv1.TemplateClonedFromGroupKindAnnotation]
	// An adopted Machine names no template, and Cluster API leaves it.
	return name != "" && (name != template.Name || kind != template.GroupKind().String())
}

func (m Machines) staleByMachineSet(after *unstructured.Unstructured) collections.Func {
	current := slices.DeleteFunc(slices.Clone(m.Sets), func(set unstructured.Unstructured) bool {
		return set.GetCreationTimestamp().Time.Before(RolloutAfter(after)) || capi.IsOutdated(&set, after)
	})
	return func(machine *clusterv1.Machine) bool {
		return !slices.ContainsFunc(current, func(set unstructured.Unstructured) bool {
			return format.MustEqualValue(set.GetName(), machine.Labels[clusterv1.MachineSetNameLabel])
		})
	}
}
