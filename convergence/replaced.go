package convergence

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
)

// reaction is how long Cluster API may take to answer a write in a condition. It is below the shortest startup timeout, 30 s.
const reaction = 20 * time.Second

// remediation is what is left of Machines that a health check had deleted. Nothing records why it did.
type remediation struct {
	// last is when a Machine was last replaced.
	last time.Time
	// asked has times at which a new Machine was asked for, where that request has not been met since. Some may be zero.
	asked []time.Time
}

// firstReplaced is when the first of the Machines was made that a health check has replaced for want of a Node, or zero.
// It takes that to be the reason if a request for a Machine outlasted the startup timeout, and no Machine has got a Node since.
// The replacement of a Node that has failed is a new request, and so has its full time.
func (o *owner) firstReplaced(nodeless []*clusterv1.Machine, check startupCheck) (first time.Time) {
	if check.name == "" || len(nodeless) == 0 && !o.needsMachine() {
		return first
	}
	r := o.controlPlaneRemediation(nodeless, check.timeout)
	if set := o.currentSet(); set != nil {
		r = o.setRemediation(set)
	}
	for _, asked := range r.asked {
		hasJoined := func(m *clusterv1.Machine) bool { return hasNode(m) && m.CreationTimestamp.After(asked.Add(-reaction)) }
		outlasted := r.last.Sub(latest(asked, clusterProgress(o.Cluster))) >= check.timeout
		if !asked.IsZero() && outlasted && !slices.ContainsFunc(o.current, hasJoined) && (first.IsZero() || asked.Before(first)) {
			first = asked
		}
	}
	return first
}

// currentSet is the MachineSet that makes the owner's new Machines, or nil.
func (o *owner) currentSet() *clusterv1.MachineSet {
	if o.GroupVersionKind() == capi.MachineSet {
		set, _ := capi.Typed[clusterv1.MachineSet](o.Unstructured) // One that cannot be decoded tells nothing.
		return set
	}
	for _, set := range o.MachineSets {
		untyped, _ := capi.Untyped(capi.MachineSet, &set) // Cluster API's own types always convert.
		if ptr.Deref(set.Spec.Replicas, 0) > 0 && !capi.IsOutdated(untyped, o.Unstructured) {
			return &set
		}
	}
	return nil
}

// setRemediation goes by the conditions that keep their time through a replacement. ScalingUp and MachinesReady do not.
func (o *owner) setRemediation(set *clusterv1.MachineSet) (r remediation) {
	created := set.CreationTimestamp.Time
	if remediating := meta.FindStatusCondition(set.Status.Conditions, clusterv1.MachineSetRemediatingCondition); remediating != nil {
		r.last = remediating.LastTransitionTime.Time
	}
	if rollout := trueSince(o.conditions, clusterv1.RollingOutCondition); !rollout.IsZero() {
		r.asked = append(r.asked, latest(rollout, created))
	}
	// A pool also turns unavailable when a Node fails, so this counts only if it began with the set or with a change of its size.
	if c := meta.FindStatusCondition(o.conditions, clusterv1.AvailableCondition); c != nil && c.Status == metav1.ConditionFalse {
		for _, write := range []time.Time{created, capi.LastSpecWrite(set)} {
			if c.LastTransitionTime.Sub(write).Abs() <= reaction {
				r.asked = append(r.asked, write)
			}
		}
	}
	// Resized is False from a scale-up until all Nodes are ready. Its time moves only if the number of missing Machines does.
	for _, c := range set.GetV1Beta1Conditions() {
		if c.Type == clusterv1.ResizedV1Beta1Condition && c.Reason == clusterv1.ScalingUpV1Beta1Reason {
			r.asked = append(r.asked, c.LastTransitionTime.Time)
		}
	}
	return r
}

// controlPlaneRemediation reads the annotation that a KubeadmControlPlane holds until it can hand it to the replacement.
func (o *owner) controlPlaneRemediation(nodeless []*clusterv1.Machine, timeout time.Duration) (r remediation) {
	annotation := o.GetAnnotations()[controlplanev1.RemediationInProgressAnnotation]
	for _, machine := range nodeless {
		annotation = cmp.Or(annotation, machine.Annotations[controlplanev1.RemediationForAnnotation])
	}
	var data struct {
		Timestamp  time.Time `json:"timestamp"`
		RetryCount int       `json:"retryCount"`
	}
	if json.Unmarshal([]byte(annotation), &data) != nil {
		return r
	}
	r.last = data.Timestamp
	// An edit may be the cure, so what failed before it does not count.
	ask := func(t time.Time) { r.asked = append(r.asked, latest(t, capi.LastSpecWrite(o))) }
	if rollout := trueSince(o.conditions, clusterv1.RollingOutCondition); !rollout.IsZero() {
		ask(rollout)
	}
	if !o.initialized {
		ask(o.GetCreationTimestamp().Time)
	}
	// Each retry is a replacement that failed too, and had at least the timeout.
	if data.RetryCount > 0 {
		ask(r.last.Add(-time.Duration(data.RetryCount) * timeout))
	}
	return r
}

// trueSince is zero unless the condition of a type is True.
func trueSince(conditions []metav1.Condition, conditionType string) time.Time {
	if c := meta.FindStatusCondition(conditions, conditionType); c != nil && c.Status == metav1.ConditionTrue {
		return c.LastTransitionTime.Time
	}
	return time.Time{}
}
