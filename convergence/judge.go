package convergence

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/text"
)

// owner is what the rules need of an owner of any kind.
type owner struct {
	*unstructured.Unstructured
	Evidence
	census
	// statusCounts are the replicas, the ready ones and the up-to-date ones, as its status has them.
	statusCounts [3]int32
	// specPending says that Cluster API has yet to act on its spec.
	specPending bool
	// initialized says that the cluster's API server has been up.
	initialized bool
	// leases are those of the managers that keep its status true.
	leases []string
	// healthTypes are its conditions that must be True.
	healthTypes []string
	conditions  []metav1.Condition
	// hold is why Cluster API makes no Machine, if it says.
	hold hindrance
	// comparesOnlyTotal is for a status whose ready and up-to-date counters are not derived from the Machines' conditions.
	comparesOnlyTotal bool

	problems    []problem
	remediation Root
}

// Judge judges a v1beta2 owner of any kind that capiguard knows, or a MachinePool.
func Judge(object *unstructured.Unstructured, e Evidence) Verdict {
	kind := graph.OwnerKind(object)
	if kind == nil {
		return Verdict{}.because(StatusStale, "capiguard cannot read the status of a "+object.GetKind())
	}
	number := func(path kinds.Path, unset int64) int64 {
		if value, set := path.In(object.Object).(int64); set {
			return value
		}
		return unset
	}
	o := &owner{
		Unstructured: object, Evidence: e, conditions: capi.Conditions(object), leases: []string{capi.CoreLease, kind.Lease},
		specPending: number("status.observedGeneration", 0) < object.GetGeneration(),
		initialized: e.Cluster != nil && ptr.Deref(e.Cluster.Status.Initialization.ControlPlaneInitialized, false),

		comparesOnlyTotal: kind.FollowsContract() || kind.Cloner == kinds.AsMachineSet,
	}
	for i, path := range []kinds.Path{"status.replicas", "status.readyReplicas", "status.upToDateReplicas"} {
		o.statusCounts[i] = int32(number(path, 0))
	}
	desired := int32(number(kind.Replicas, 1))
	if kind == kinds.MachinePool {
		o.readPool(desired)
		return o.withMissingNodes(o.judge())
	}
	o.census = count(e.Machines, desired, freshnessUnder(kind, object))
	o.problems, o.remediation = o.problemsOf(e), o.stoppedRemediation(e.HealthChecks)
	for _, condition := range kind.Health {
		if condition.Unless.In(object.Object) == nil {
			o.healthTypes = append(o.healthTypes, condition.Type)
		}
	}
	if kind.FollowsContract() {
		// The contract does not ask for an observed generation.
		o.specPending = number("status.observedGeneration", object.GetGeneration()) < object.GetGeneration()
	} else if kind.Role == kinds.ControlPlane {
		o.initialized = graph.ValueAt[bool](object, "status.initialization.controlPlaneInitialized")
	}
	switch kind.Cloner {
	case kinds.ByMachineSet:
		o.readMachineSets(kind)
	case kinds.AsMachineSet:
		o.readHold(o.GetName(), o.conditions, e.Skewed)
	}
	return o.withMissingNodes(o.judge())
}

func (o *owner) judge() Verdict {
	v := Verdict{Counts: o.Counts, Reason: Converged, Since: o.lastProgress()}
	if len(o.outdated) > 0 {
		v.Old, v.New = groupOf(o.outdated), groupOf(o.current)
	}
	for i, counted := range []int32{o.Current, o.Ready, o.reportedUpToDate} {
		v.Disagrees = v.Disagrees || o.statusCounts[i] != counted && (i == 0 || !o.comparesOnlyTotal)
	}
	expired := slices.IndexFunc(o.leases, func(lease string) bool { return slices.Contains(o.ExpiredLeases, lease) })
	denied := o.Admissible != nil && o.Admissible.Status == metav1.ConditionFalse
	stuck := o.stuck(v.Since)

	switch {
	case o.GetDeletionTimestamp() != nil || o.Cluster != nil && o.Cluster.DeletionTimestamp != nil:
		if len(o.leaving) == 0 {
			return v.because(Deleting, "it is being deleted")
		}
		leaving := census{leaving: o.leaving}.problemsOf(o.Evidence)[0]
		v.Root = leaving.Root
		return v.because(Deleting, withWaitingFor("it is being deleted", leaving.String()))
	case expired >= 0:
		return v.because(ControllerDown, "the Lease "+o.leases[expired]+" has expired, so Cluster API is not updating the status")
	case capi.ClusterPaused(o.Cluster):
		return v.because(Paused, "Cluster "+o.Cluster.Name+" is paused")
	case capi.OwnerPaused(o.Unstructured):
		return v.because(Paused, "it is paused")
	case o.initialized && o.Cluster != nil &&
		meta.IsStatusConditionFalse(o.Cluster.Status.Conditions, clusterv1.ClusterRemoteConnectionProbeCondition):
		return v.because(ClusterUnreachable, "Cluster API cannot reach the cluster's API server, so this is the last that it saw")
	// Cluster API's status stops while it is blocked, so this comes before StatusStale.
	case denied && LacksTemplate(o.Admissible):
		return v.blockedWith(TemplateMissing, o.Admissible.Message)
	case denied && o.needsMachine():
		return v.blockedWith(CloneDenied, o.Admissible.Message)
	case o.hold.Obstacle == VersionSkew:
		return v.blockedBy(o.hold)
	case o.Inconsistency != "":
		return v.blockedWith(Inconsistent, o.Inconsistency)
	case stuck.cause != "":
		return v.blockedBy(stuck)
	case v.Disagrees && o.DisagreedFor >= StaleAfter:
		return v.because(StatusStale, fmt.Sprintf("its status counts %d in all, %d ready and %d up to date, and its Machines say otherwise",
			o.statusCounts[0], o.statusCounts[1], o.statusCounts[2]))
	case o.Cluster == nil:
		return v.because(Bootstrapping, "it has no Cluster")
	case !o.initialized:
		return o.beforeInitialized(v)
	default:
		return o.progress(v)
	}
}

// LacksTemplate reports whether a MachinesAdmissible condition is about a missing template. The condition may be nil.
func LacksTemplate(admissible *metav1.Condition) bool {
	return admissible != nil && strings.HasPrefix(admissible.Reason, "Template")
}

func (o *owner) beforeInitialized(v Verdict) Verdict {
	if ptr.Deref(o.Cluster.Status.Initialization.InfrastructureProvisioned, false) {
		v.Root = o.slowest().Root
		return v.because(Bootstrapping, withWaitingFor("the control plane is not initialized yet", o.slowest().String()))
	}
	complaint := o.complaintOf(o.Cluster.Spec.InfrastructureRef)
	v.Root = complaint.Root
	return v.because(Bootstrapping, explained("the cluster's infrastructure is not provisioned yet", complaint.cause))
}

// slowest is the problem that most needs a look. It is zero if all Machines are ready.
func (o *owner) slowest() problem {
	if len(o.problems) == 0 {
		return problem{}
	}
	return o.problems[0]
}

// progress judges an owner whose evidence is fresh, and that nothing blocks for good.
func (o *owner) progress(v Verdict) Verdict {
	slowest := strings.TrimPrefix(withWaitingFor(o.slowest().String(), o.remediation.Words), "; ")
	waitingFor := slowest
	v.Root = cmp.Or(o.remediation, o.slowest().Root)
	if o.hold.cause != "" && v.Root.Obstacle == "" {
		v.Root, waitingFor = o.hold.Root, o.hold.cause
	}
	if quota := FullQuota(o.Admissible); quota != "" && o.needsMachine() {
		waitingFor = withWaitingFor("the ResourceQuota "+quota+" has no room yet", waitingFor)
	}
	unhealthy := slices.IndexFunc(o.healthTypes, func(condition string) bool { return !meta.IsStatusConditionTrue(o.conditions, condition) })

	switch {
	case len(o.outdated) > 0:
		change := fmt.Sprintf("%s to replace (old: %s; new: %s)", text.Count(len(o.outdated), "machine"), v.Old, v.New)
		return v.because(RollingOut, withWaitingFor(change, waitingFor))
	case o.Current != o.Desired:
		change := fmt.Sprintf("going from %d to %s", o.Current, text.Count(int(o.Desired), "machine"))
		return v.because(Scaling, withWaitingFor(change, waitingFor))
	case len(o.unhealthy) > 0:
		return v.because(Degraded, slowest)
	case len(o.leaving) > 0 || len(o.starting) > 0:
		return v.because(Scaling, slowest)
	case o.specPending:
		return v.because(RollingOut, "Cluster API has not acted on the latest change yet")
	case v.Disagrees || o.UpToDate != o.Desired:
		return v.because(o.ongoing(), "Cluster API's status has not caught up with the Machines yet")
	case unhealthy >= 0:
		if condition := meta.FindStatusCondition(o.conditions, o.healthTypes[unhealthy]); condition != nil {
			return v.because(Degraded, explained(condition.Type+" is "+string(condition.Status), condition.Message))
		}
		return v.because(Degraded, o.healthTypes[unhealthy]+" is not reported")
	default:
		return v
	}
}

// ongoing is the reason for the moment between the last Machine's readiness
// and the status that confirms it: that of whatever is just ending.
func (o *owner) ongoing() Reason {
	last := meta.FindStatusCondition(o.conditions, ConditionType)
	if last != nil && slices.Contains([]Reason{RollingOut, Degraded}, Reason(last.Reason)) {
		return Reason(last.Reason)
	}
	return Scaling
}
