package convergence

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// census sorts an owner's Machines by what they are doing. Each list is in order of name.
type census struct {
	Counts
	// reportedUpToDate is what Cluster API would count: it takes its own word on what is up to date.
	reportedUpToDate int32

	outdated, leaving, starting, unhealthy []*clusterv1.Machine
}

func count(machines []clusterv1.Machine, desired int32, version string) census {
	c := census{Counts: Counts{Desired: desired, Current: int32(len(machines))}}
	sorted := make([]*clusterv1.Machine, len(machines))
	for i := range machines {
		sorted[i] = &machines[i]
	}
	slices.SortFunc(sorted, func(a, b *clusterv1.Machine) int { return cmp.Compare(a.Name, b.Name) })

	for _, machine := range sorted {
		conditions := machine.Status.Conditions
		upToDate := meta.IsStatusConditionTrue(conditions, clusterv1.MachineUpToDateCondition)
		if upToDate {
			c.reportedUpToDate++
		}
		if machine.Spec.Version != version || meta.IsStatusConditionFalse(conditions, clusterv1.MachineUpToDateCondition) {
			c.outdated = append(c.outdated, machine)
		} else if upToDate {
			c.UpToDate++
		}

		ready := meta.IsStatusConditionTrue(conditions, clusterv1.MachineReadyCondition)
		if ready {
			c.Ready++
		}
		switch {
		case !machine.DeletionTimestamp.IsZero():
			c.leaving = append(c.leaving, machine)
		case ready:
		case isStarting(machine):
			c.starting = append(c.starting, machine)
		default:
			c.unhealthy = append(c.unhealthy, machine)
		}
	}
	return c
}

// isStarting tells a Machine that has never been ready from one that has failed:
// the first has been unavailable since before its infrastructure came up.
func isStarting(machine *clusterv1.Machine) bool {
	available := meta.FindStatusCondition(machine.Status.Conditions, clusterv1.MachineAvailableCondition)
	infrastructure := meta.FindStatusCondition(machine.Status.Conditions, clusterv1.MachineInfrastructureReadyCondition)
	return !machine.Status.NodeRef.IsDefined() ||
		available != nil && available.Status != metav1.ConditionTrue && infrastructure != nil && infrastructure.Status == metav1.ConditionTrue &&
			!available.LastTransitionTime.After(infrastructure.LastTransitionTime.Time)
}

// needsMachine reports whether the spec cannot be met without creating one.
func (c census) needsMachine() bool {
	return c.Desired > 0 && len(c.outdated) > 0 || c.Current-int32(len(c.leaving)) < c.Desired
}

// slowest tells of the one Machine that most needs a look, or is "" if all are ready.
func (c census) slowest() string {
	switch {
	case len(c.unhealthy) > 0:
		return complaint(c.unhealthy[0], "is not ready")
	case len(c.leaving) > 0:
		return complaint(c.leaving[0], "is being deleted")
	case len(c.starting) > 0:
		return complaint(c.starting[0], "is starting")
	default:
		return ""
	}
}

// complaint gives the first item of a Machine's Ready condition, where Cluster API puts the gravest.
func complaint(machine *clusterv1.Machine, state string) string {
	var first string
	if ready := meta.FindStatusCondition(machine.Status.Conditions, clusterv1.MachineReadyCondition); ready != nil {
		first, _, _ = strings.Cut(ready.Message, "\n* ")
	}
	return explained("Machine "+machine.Name+" "+state, first)
}

// explained continues a statement with a message of Cluster API's, whose nested lists become one line.
func explained(statement, message string) string {
	separator := ": "
	for line := range strings.Lines(message) {
		if line = strings.TrimPrefix(strings.TrimSpace(line), "* "); line == "" {
			continue
		}
		statement += separator + line
		if separator = "; "; strings.HasSuffix(line, ":") {
			separator = " "
		}
	}
	return statement
}
