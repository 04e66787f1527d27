package convergence

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/text"
)

// ConditionType is the condition that publishes a [Verdict] on a control plane.
const ConditionType = "ControlPlaneConverged"

// Reason is a verdict in one word.
type Reason string

// Converged is the one reason with the status True.
const Converged Reason = "Converged"

// The reasons with the status False.
const (
	Blocked       Reason = "Blocked"
	Bootstrapping Reason = "Bootstrapping"
	Scaling       Reason = "Scaling"
	RollingOut    Reason = "RollingOut"
	Degraded      Reason = "Degraded"
	Deleting      Reason = "Deleting"
)

// The reasons with the status Unknown: the evidence is stale.
const (
	ControllerDown     Reason = "ControllerDown"
	ClusterUnreachable Reason = "ClusterUnreachable"
	Paused             Reason = "Paused"
	StatusStale        Reason = "StatusStale"
)

// Status is that of a condition with this reason.
func (r Reason) Status() metav1.ConditionStatus {
	switch r {
	case Converged:
		return metav1.ConditionTrue
	case ControllerDown, ClusterUnreachable, Paused, StatusStale:
		return metav1.ConditionUnknown
	default:
		return metav1.ConditionFalse
	}
}

// StaleAfter is how long an owner's counters may disagree with its Machines.
const StaleAfter = 30 * time.Second

// Evidence is what a verdict rests on, besides the owner itself.
type Evidence struct {
	// Cluster is nil if the owner has none.
	Cluster *clusterv1.Cluster
	// Machines are the owner's.
	Machines []clusterv1.Machine
	// MachineSets are the owner's, if its kind has any.
	MachineSets []clusterv1.MachineSet
	// Skewed says that the owner's version does not go with the one that its control plane asks for.
	Skewed bool
	// Inconsistency is an error that the consistency rules find in the owner, or "".
	Inconsistency string
	// Admissible is MachinesAdmissible for the owner's present spec, or nil.
	Admissible *metav1.Condition
	// ExpiredLeases is the result of [ExpiredLeases].
	ExpiredLeases []string
	// DisagreedFor is how long [Verdict.Disagrees] has been true.
	DisagreedFor time.Duration
}

// Counts are taken from the Machines themselves.
type Counts struct {
	Desired  int32 `json:"desired"`
	Current  int32 `json:"current"`
	Ready    int32 `json:"ready"`
	UpToDate int32 `json:"upToDate"`
}

// Verdict is the judgement of one owner.
type Verdict struct {
	Counts
	Reason Reason
	// Cause is the one thing that stands in the way. It is empty if Converged.
	Cause string
	// Disagrees says that the counters in the owner's status are not these.
	Disagrees bool
}

// maxCause is room for a denial, or for the complaints of a few Machines.
const maxCause = 2000

// Message always starts with ready against desired.
func (v Verdict) Message() string {
	message := fmt.Sprintf("%d of %d desired machines ready", v.Ready, v.Desired)
	if v.Cause == "" {
		return message
	}
	return message + ": " + v.Cause
}

// Condition is the verdict as a condition, with no time or generation.
func (v Verdict) Condition() metav1.Condition {
	return metav1.Condition{Type: ConditionType, Status: v.Reason.Status(), Reason: string(v.Reason), Message: v.Message()}
}

func (v Verdict) because(reason Reason, cause string) Verdict {
	v.Reason, v.Cause = reason, text.Clip(text.Line(cause), maxCause)
	return v
}
