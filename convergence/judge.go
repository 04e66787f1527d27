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
		census:       count(e.Machines, int32(number(kind.Replicas, 1)), capi.KubernetesVersion(object)),
		specPending:  number("status.observedGeneration", 0) < object.GetGeneration(),
		initialized:  e.Cluster != nil && ptr.Deref(e.Cluster.Status.Initialization.ControlPlaneInitialized, false),
		leases:       []string{CoreLease, kind.Lease},
		conditions:   capi.Conditions(object),
	}
	for i, path := range []kinds.Path{"status.replicas", "status.readyReplicas", "status.upToDateReplicas"} {
		o.statusCounts[i] = int32(number(path, 0))
	}
	for _, condition := range kind.Health {
		if condition.Unless.In(object.Object) == nil {
			o.healthTypes = append(o.healthTypes, condition.Type)
		}
	}
	if kind.Role == kinds.ControlPlane {
		o.initialized = kinds.Path("status.initialization.controlPlaneInitialized").In(object.Object) == true
	}
	if kind.Cloner == kinds.ByMachineSet {
		o.readMachineSets(kind, e)
	}
	return o.judge(e)
}

func (o owner) judge(e Evidence) Verdict {
	v := Verdict{Counts: o.Counts, Reason: Converged}
	for i, counted := range []int32{o.Current, o.Ready, o.reportedUpToDate} {
		v.Disagrees = v.Disagrees || o.statusCounts[i] != counted
	}
	expired := slices.IndexFunc(o.leases, func(lease string) bool { return slices.Contains(e.ExpiredLeases, lease) })
	denied := e.Admissible != nil && e.Admissible.Status == metav1.ConditionFalse

	switch {
	case o.GetDeletionTimestamp() != nil || e.Cluster != nil && e.Cluster.DeletionTimestamp != nil:
		return v.because(Deleting, "it is being deleted")
	case expired >= 0:
		return v.because(ControllerDown, "the Lease "+o.leases[expired]+" has expired, so Cluster API is not updating the status")
	case capi.ClusterPaused(e.Cluster):
		return v.because(Paused, "Cluster "+e.Cluster.Name+" is paused")
	case capi.OwnerPaused(o.Unstructured):
		return v.because(Paused, "it is paused")
	case o.initialized && e.Cluster != nil && meta.IsStatusConditionFalse(e.Cluster.Status.Conditions, clusterv1.ClusterRemoteConnectionProbeCondition):
		return v.because(ClusterUnreachable, "Cluster API cannot reach the cluster's API server, so this is the last that it saw")
	// Cluster API's status stops while it is blocked, so this comes before StatusStale.
	case denied && (o.needsMachine() || LacksTemplate(e.Admissible)):
		return v.because(Blocked, e.Admissible.Message)
	case o.holdIsPermanent:
		return v.because(Blocked, o.holdReason)
	case e.Inconsistency != "":
		return v.because(Blocked, e.Inconsistency)
	case v.Disagrees && e.DisagreedFor >= StaleAfter:
		return v.because(StatusStale, fmt.Sprintf("its status counts %d in all, %d ready and %d up to date, and its Machines say otherwise",
			o.statusCounts[0], o.statusCounts[1], o.statusCounts[2]))
	case e.Cluster == nil:
		return v.because(Bootstrapping, "it has no Cluster")
	case !o.initialized:
		return v.because(Bootstrapping, o.beforeInitialized(e.Cluster))
	default:
		return o.progress(v)
	}
}

// LacksTemplate reports whether a MachinesAdmissible condition is about a missing template. It takes nil.
func LacksTemplate(admissible *metav1.Condition) bool {
	return admissible != nil && strings.HasPrefix(admissible.Reason, "Template")
}

func (o owner) beforeInitialized(cluster *clusterv1.Cluster) string {
	if !ptr.Deref(cluster.Status.Initialization.InfrastructureProvisioned, false) {
		return "the cluster's infrastructure is not provisioned yet"
	}
	return while("the control plane is not initialized yet", o.slowest())
}

// while adds what a change is waiting for, if anything.
func while(change, waitingFor string) string {
	return strings.TrimSuffix(change+"; "+waitingFor, "; ")
}

// progress judges an owner whose evidence is fresh, and that nothing blocks for good.
func (o owner) progress(v Verdict) Verdict {
	waitingFor := cmp.Or(o.holdReason, o.slowest())
	unhealthy := slices.IndexFunc(o.healthTypes, func(condition string) bool { return !meta.IsStatusConditionTrue(o.conditions, condition) })

	switch {
	case len(o.outdated) > 0:
		return v.because(RollingOut, while(text.Count(len(o.outdated), "machine")+" to replace", waitingFor))
	case o.Current != o.Desired:
		return v.because(Scaling, while(fmt.Sprintf("going from %d to %s", o.Current, text.Count(int(o.Desired), "machine")), waitingFor))
	case len(o.unhealthy) > 0:
		return v.because(Degraded, o.slowest())
	case len(o.leaving) > 0 || len(o.starting) > 0:
		return v.because(Scaling, o.slowest())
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
