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
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/text"
)

// owner is what the rules need of an owner of any kind.
type owner struct {
	*unstructured.Unstructured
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
	// holdReason is why Cluster API makes no Machine, if it says. holdIsPermanent means that no pending upgrade will clear it.
	holdReason      string
	holdIsPermanent bool
	// hold is the obstacle that holdReason tells of, if it has a cure of its own.
	hold Root
	// comparesOnlyTotal is for a status whose ready and up-to-date counters are not derived from the Machines' conditions.
	comparesOnlyTotal bool

	admissible  *metav1.Condition
	problems    []problem
	remediation Root
}

// Judge judges a v1beta2 owner of any kind that capiguard knows.
func Judge(object *unstructured.Unstructured, e Evidence) Verdict {
	kind := capi.KindOf(object)
	if kind == nil {
		return Verdict{}.because(StatusStale, "capiguard cannot read the status of a "+object.GetKind())
	}
	number := func(path kinds.Path, unset int64) int64 {
		if value, set := path.In(object.Object).(int64); set {
			return value
		}
		return unset
	}
	o := owner{
		Unstructured: object,
		census:       count(e.Machines, int32(number(kind.Replicas, 1)), freshnessUnder(kind, object)),
		specPending:  number("status.observedGeneration", 0) < object.GetGeneration(),
		initialized:  e.Cluster != nil && ptr.Deref(e.Cluster.Status.Initialization.ControlPlaneInitialized, false),
		leases:       []string{CoreLease, kind.Lease},
		conditions:   capi.Conditions(object),
		admissible:   e.Admissible,

		comparesOnlyTotal: kind.FollowsContract() || kind.Cloner == kinds.AsMachineSet,
	}
	o.problems, o.remediation = o.problemsOf(e), o.stoppedRemediation(e.HealthChecks)
	for i, path := range []kinds.Path{"status.replicas", "status.readyReplicas", "status.upToDateReplicas"} {
		o.statusCounts[i] = int32(number(path, 0))
	}
	for _, condition := range kind.Health {
		if condition.Unless.In(object.Object) == nil {
			o.healthTypes = append(o.healthTypes, condition.Type)
		}
	}
	if kind.FollowsContract() {
		o.specPending = number("status.observedGeneration", object.GetGeneration()) < object.GetGeneration() // The contract does not ask for it.
	} else if kind.Role == kinds.ControlPlane {
		o.initialized = kinds.Path("status.initialization.controlPlaneInitialized").In(object.Object) == true
	}
	switch kind.Cloner {
	case kinds.ByMachineSet:
		o.readMachineSets(kind, e)
	case kinds.AsMachineSet:
		o.readHold(o.GetName(), o.conditions, e.Skewed)
	}
	return o.judge(e)
}

func (o owner) judge(e Evidence) Verdict {
	v := Verdict{Counts: o.Counts, Reason: Converged, Since: lastProgress(o, o.conditions, e)}
	if len(o.outdated) > 0 {
		v.Old, v.New = groupOf(o.outdated), groupOf(o.current)
	}
	for i, counted := range []int32{o.Current, o.Ready, o.reportedUpToDate} {
		v.Disagrees = v.Disagrees || o.statusCounts[i] != counted && (i == 0 || !o.comparesOnlyTotal)
	}
	expired := slices.IndexFunc(o.leases, func(lease string) bool { return slices.Contains(e.ExpiredLeases, lease) })
	denied := e.Admissible != nil && e.Admissible.Status == metav1.ConditionFalse
	stuckOn, stuck := o.stuck(e, v.Since)

	switch {
	case o.GetDeletionTimestamp() != nil || e.Cluster != nil && e.Cluster.DeletionTimestamp != nil:
		if len(o.leaving) == 0 {
			return v.because(Deleting, "it is being deleted")
		}
		leaving := census{leaving: o.leaving}.problemsOf(e)[0]
		v.Root = leaving.Root
		return v.because(Deleting, withWaitingFor("it is being deleted", leaving.String()))
	case expired >= 0:
		return v.because(ControllerDown, "the Lease "+o.leases[expired]+" has expired, so Cluster API is not updating the status")
	case capi.ClusterPaused(e.Cluster):
		return v.because(Paused, "Cluster "+e.Cluster.Name+" is paused")
	case capi.OwnerPaused(o.Unstructured):
		return v.because(Paused, "it is paused")
	case o.initialized && e.Cluster != nil && meta.IsStatusConditionFalse(e.Cluster.Status.Conditions, clusterv1.ClusterRemoteConnectionProbeCondition):
		return v.because(ClusterUnreachable, "Cluster API cannot reach the cluster's API server, so this is the last that it saw")
	// Cluster API's status stops while it is blocked, so this comes before StatusStale.
	case denied && LacksTemplate(e.Admissible):
		return v.blockedBy(Root{Obstacle: TemplateMissing, Words: e.Admissible.Message}, e.Admissible.Message)
	case denied && o.needsMachine():
		return v.blockedBy(Root{Obstacle: CloneDenied, Words: e.Admissible.Message}, e.Admissible.Message)
	case o.holdIsPermanent:
		return v.blockedBy(o.hold, o.holdReason)
	case e.Inconsistency != "":
		return v.blockedBy(Root{Obstacle: Inconsistent, Words: e.Inconsistency}, e.Inconsistency)
	case stuck != "":
		return v.blockedBy(stuckOn, stuck)
	case v.Disagrees && e.DisagreedFor >= StaleAfter:
		return v.because(StatusStale, fmt.Sprintf("its status counts %d in all, %d ready and %d up to date, and its Machines say otherwise",
			o.statusCounts[0], o.statusCounts[1], o.statusCounts[2]))
	case e.Cluster == nil:
		return v.because(Bootstrapping, "it has no Cluster")
	case !o.initialized:
		return o.beforeInitialized(v, e)
	default:
		return o.progress(v)
	}
}

// LacksTemplate reports whether a MachinesAdmissible condition is about a missing template. It takes nil.
func LacksTemplate(admissible *metav1.Condition) bool {
	return admissible != nil && strings.HasPrefix(admissible.Reason, "Template")
}

func (o owner) beforeInitialized(v Verdict, e Evidence) Verdict {
	if ptr.Deref(e.Cluster.Status.Initialization.InfrastructureProvisioned, false) {
		v.Root = o.slowest().Root
		return v.because(Bootstrapping, withWaitingFor("the control plane is not initialized yet", o.slowest().String()))
	}
	cause := "the cluster's infrastructure is not provisioned yet"
	if ref := e.Cluster.Spec.InfrastructureRef; reportOf(e.object(ref)).words != "" {
		said := reportOf(e.object(ref))
		if v.Root, cause = (Root{Object: ref, Words: said.words}), explained(cause+": "+ref.Kind+" "+ref.Name, said.words); said.failed || said.retrying {
			v.Root.Obstacle = ProviderError
		}
	}
	return v.because(Bootstrapping, cause)
}

// slowest is the problem that most needs a look. It is zero if all Machines are ready.
func (o owner) slowest() problem {
	if len(o.problems) == 0 {
		return problem{}
	}
	return o.problems[0]
}

// progress judges an owner whose evidence is fresh, and that nothing blocks for good.
func (o owner) progress(v Verdict) Verdict {
	slowest := strings.TrimPrefix(withWaitingFor(o.slowest().String(), o.remediation.Words), "; ")
	waitingFor := slowest
	if v.Root = cmp.Or(o.remediation, o.slowest().Root); o.holdReason != "" && v.Root.Obstacle == "" {
		v.Root, waitingFor = o.hold, o.holdReason
	}
	if quota := FullQuota(o.admissible); quota != "" && o.needsMachine() {
		waitingFor = withWaitingFor("the ResourceQuota "+quota+" has no room yet", waitingFor)
	}
	unhealthy := slices.IndexFunc(o.healthTypes, func(condition string) bool { return !meta.IsStatusConditionTrue(o.conditions, condition) })

	switch {
	case len(o.outdated) > 0:
		return v.because(RollingOut, withWaitingFor(fmt.Sprintf("%s to replace (old: %s; new: %s)", text.Count(len(o.outdated), "machine"), v.Old, v.New), waitingFor))
	case o.Current != o.Desired:
		return v.because(Scaling, withWaitingFor(fmt.Sprintf("going from %d to %s", o.Current, text.Count(int(o.Desired), "machine")), waitingFor))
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
func (o owner) ongoing() Reason {
	if last := meta.FindStatusCondition(o.conditions, ConditionType); last != nil && slices.Contains([]Reason{RollingOut, Degraded}, Reason(last.Reason)) {
		return Reason(last.Reason)
	}
	return Scaling
}
