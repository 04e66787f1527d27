package convergence

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// census sorts an owner's Machines by what they are doing. Each list has the oldest first.
type census struct {
	Counts
	// reportedUpToDate is what Cluster API would count: it takes its own word on what is up to date.
	reportedUpToDate int32

	outdated, current, leaving, starting, unhealthy []*clusterv1.Machine
}

// freshness is whether a Machine is as its owner's spec asks.
type freshness int

const (
	undecided freshness = iota
	upToDate
	outdated
)

// count takes a judge that is given each Machine with its rank by age.
func count(machines []clusterv1.Machine, desired int32, judge func(rank int, m *clusterv1.Machine) freshness) census {
	c := census{Counts: Counts{Desired: desired, Current: int32(len(machines))}}
	for rank, machine := range oldestFirst(machines) {
		if meta.IsStatusConditionTrue(machine.Status.Conditions, clusterv1.MachineUpToDateCondition) {
			c.reportedUpToDate++
		}
		switch judge(rank, machine) {
		case outdated:
			c.outdated = append(c.outdated, machine)
		case upToDate:
			c.UpToDate++
			fallthrough
		case undecided:
			c.current = append(c.current, machine)
		}

		if isReady(machine) {
			c.Ready++
		}
		switch {
		case !machine.DeletionTimestamp.IsZero():
			c.leaving = append(c.leaving, machine)
		case isReady(machine):
		case isStarting(machine):
			c.starting = append(c.starting, machine)
		default:
			c.unhealthy = append(c.unhealthy, machine)
		}
	}
	return c
}

func oldestFirst(machines []clusterv1.Machine) []*clusterv1.Machine {
	sorted := make([]*clusterv1.Machine, len(machines))
	for i := range machines {
		sorted[i] = &machines[i]
	}
	slices.SortFunc(sorted, func(a, b *clusterv1.Machine) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	return sorted
}

// freshnessUnder says how to tell which of an owner's Machines are out of date.
func freshnessUnder(kind *kinds.Kind, owner *unstructured.Unstructured) func(int, *clusterv1.Machine) freshness {
	version, behind := capi.KubernetesVersion(owner), behindByStatus(owner)
	return func(rank int, machine *clusterv1.Machine) freshness {
		switch said := meta.FindStatusCondition(machine.Status.Conditions, clusterv1.MachineUpToDateCondition); {
		case len(kind.With(kinds.Rolls)) == 0: // It replaces none.
			return upToDate
		case !capi.SameVersion(machine.Spec.Version, version), said != nil && said.Status == metav1.ConditionFalse:
			return outdated
		case said != nil && said.Status == metav1.ConditionTrue:
			return upToDate
		// Some control planes only count their outdated Machines, which are the oldest.
		case said == nil && kind.FollowsContract() && rank < behind:
			return outdated
		case said == nil && kind.FollowsContract():
			return upToDate
		default:
			return undecided
		}
	}
}

// behindByStatus is how many Machines a control plane of either contract says are out of date.
func behindByStatus(owner *unstructured.Unstructured) int {
	all := graph.ValueAt[int64](owner, "status.replicas")
	for _, path := range []kinds.Path{"status.upToDateReplicas", "status.updatedReplicas"} {
		if updated, counted := path.In(owner.Object).(int64); counted {
			return int(all - updated)
		}
	}
	// The v1beta1 contract omits updatedReplicas when it is 0.
	if meta.IsStatusConditionFalse(capi.Conditions(owner), kinds.SpecUpToDate) {
		return int(all)
	}
	return 0
}

func isReady(machine *clusterv1.Machine) bool {
	return meta.IsStatusConditionTrue(machine.Status.Conditions, clusterv1.MachineReadyCondition)
}

// isStarting tells a Machine that has never been ready from one that has failed:
// the first has been unavailable since before its infrastructure came up.
func isStarting(machine *clusterv1.Machine) bool {
	available := meta.FindStatusCondition(machine.Status.Conditions, clusterv1.MachineAvailableCondition)
	infrastructure := meta.FindStatusCondition(machine.Status.Conditions, clusterv1.MachineInfrastructureReadyCondition)
	return !machine.Status.NodeRef.IsDefined() ||
		available != nil && available.Status != metav1.ConditionTrue &&
			infrastructure != nil && infrastructure.Status == metav1.ConditionTrue &&
			!available.LastTransitionTime.After(infrastructure.LastTransitionTime.Time)
}

// needsMachine reports whether the spec cannot be met without creating one.
func (c census) needsMachine() bool {
	return c.Desired > 0 && len(c.outdated) > 0 || c.Current-int32(len(c.leaving)) < c.Desired
}

func groupOf(machines []*clusterv1.Machine) (g Group) {
	versions := sets.New[string]()
	for _, machine := range machines {
		g.Current++
		if isReady(machine) {
			g.Ready++
		}
		versions.Insert(machine.Spec.Version)
	}
	g.Versions = strings.Join(sets.List(versions.Delete("")), ", ")
	return g
}
