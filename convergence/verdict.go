package convergence

import (
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/text"
)

// ConditionType is the condition that publishes a [Verdict] on a control plane, and on its Cluster.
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

// Unchecked has the status Unknown too. It is for a part that the caller of status may not read, and no condition has it.
const Unchecked Reason = "Unchecked"

// Status is that of a condition with this reason.
func (r Reason) Status() metav1.ConditionStatus {
	switch r {
	case Converged:
		return metav1.ConditionTrue
	case ControllerDown, ClusterUnreachable, Paused, StatusStale, Unchecked:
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

	// Now is the API server's time. Without it, nothing is Blocked for having lasted.
	Now time.Time
	// Objects are the bootstrap configs and infrastructure machines of the Machines that are
	// not ready, and the Cluster's infrastructure. For one that is missing, Cluster API's summary speaks.
	Objects []*unstructured.Unstructured
	// ExistingSecrets are those that a bootstrap config names and that are known to exist.
	ExistingSecrets []string
	// HealthChecks are the Cluster's. They count only if HealthChecksRead.
	HealthChecks     []clusterv1.MachineHealthCheck
	HealthChecksRead bool
	// RoomMayFree is the result of [RoomMayFree]. It matters only under a [FullQuota].
	RoomMayFree bool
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
	// Since is the time of the last progress, or of the last change that asked for some.
	Since time.Time
	// Root is the deepest thing that is known to stand in the way. It can be zero.
	Root Root
	// Old and New tell the Machines of a rollout apart. Old is zero when there is none.
	Old, New Group
}

// Group is some of an owner's Machines.
type Group struct {
	Current int32 `json:"current"`
	Ready   int32 `json:"ready"`
	// Versions are those of Kubernetes, with commas.
	Versions string `json:"versions,omitempty"`
}

func (g Group) String() string {
	if g.Current == 0 {
		return "none"
	}
	return strings.TrimSuffix(fmt.Sprintf("%d of %d ready at %s", g.Ready, g.Current, g.Versions), " at ")
}

// Root is the end of the trail from an owner to what holds it up.
type Root struct {
	Obstacle Obstacle
	// Object is the one to look at, in the owner's namespace. It is zero for the owner itself.
	Object clusterv1.ContractVersionedObjectReference
	// Machine is the one that Object belongs to, or "".
	Machine string
	// Words are the object's own.
	Words string
}

// Obstacle is a kind of cause that has its own cure.
type Obstacle string

// The obstacles.
const (
	CloneDenied     Obstacle = "CloneDenied"
	TemplateMissing Obstacle = "TemplateMissing"
	VersionSkew     Obstacle = "VersionSkew"
	Inconsistent    Obstacle = "Inconsistent"
	SecretMissing   Obstacle = "SecretMissing"
	QuotaFull       Obstacle = "QuotaFull"
	// MachineFailed is for a provider that has given up, and ProviderError for one that goes on trying.
	MachineFailed      Obstacle = "MachineFailed"
	ProviderError      Obstacle = "ProviderError"
	DrainHeld          Obstacle = "DrainHeld"
	RemediationStopped Obstacle = "RemediationStopped"
	// NoNode is for Machines that never get a Node, where no provider says why. Its Object is their health check, if they have one.
	NoNode Obstacle = "NoNode"
	// AwaitsDeletion is for the strategy OnDelete.
	AwaitsDeletion Obstacle = "AwaitsDeletion"
	// AwaitsControlPlane is for workers that Cluster API holds back until their control plane is stable.
	AwaitsControlPlane Obstacle = "AwaitsControlPlane"
	// AwaitsReconcile is for an edit of a class's template: Cluster API does not watch those.
	AwaitsReconcile Obstacle = "AwaitsReconcile"
	// TopologyFailed is for a Cluster whose topology controller reports an error.
	TopologyFailed Obstacle = "TopologyFailed"
)

// maxCause is room for a denial, or for the complaints of a few Machines.
const maxCause = 2000

// Message always starts with ready against desired. It leaves out the ready Machines beyond those.
func (v Verdict) Message() string {
	message := fmt.Sprintf("%d of %d desired machines ready", min(v.Ready, v.Desired), v.Desired)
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

// hindrance is a Root with the sentence that tells of it. It is zero if there is none.
type hindrance struct {
	Root
	cause string
}

func (v Verdict) blockedBy(h hindrance) Verdict {
	v.Root = h.Root
	return v.because(Blocked, h.cause)
}

func (v Verdict) blockedWith(obstacle Obstacle, words string) Verdict {
	return v.blockedBy(hindrance{Root{Obstacle: obstacle, Words: words}, words})
}
