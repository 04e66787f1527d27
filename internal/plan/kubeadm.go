package plan

import (
	"cmp"
	"errors"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/collections"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
)

// staleByKubeadm finds the Machines that kubeadmConfigSpec, or the age of their certificates, will make out of date.
// It is an estimate if an earlier rollout is under way, and no history shows how the older Machines were made.
func (m Machines) staleByKubeadm(before, after *unstructured.Unstructured) (_ collections.Func, isEstimate bool, _ error) {
	kcp, err := capi.Typed[controlplanev1.KubeadmControlPlane](after)
	if err != nil {
		return nil, false, err
	}
	first, stale := firstMachine(before, m.All), map[string]bool{}
	for name, machine := range m.All.Filter(collections.ActiveMachines) {
		madeBy := before
		if meta.IsStatusConditionFalse(machine.Status.Conditions, clusterv1.MachineUpToDateCondition) {
			earlier := configuredAt(machine.CreationTimestamp.Time, before, after)
			madeBy, isEstimate = cmp.Or(earlier, before), isEstimate || earlier == nil
		}
		rollout, err := compareKubeadm(madeBy, after)
		switch {
		case err != nil:
			return nil, false, err
		case name != first:
			stale[name] = rollout.joined
		case m.OnV111:
			stale[name] = rollout.firstByInit
		default:
			stale[name] = rollout.first
		}
	}
	expiring := collections.ShouldRolloutBefore(new(metav1.Now()), kcp.Spec.Rollout.Before)
	return func(machine *clusterv1.Machine) bool { return stale[machine.Name] || expiring(machine) }, isEstimate, nil
}

// configuredAt is a control plane with the kubeadmConfigSpec that its history gives for a moment before
// the newest revision, or nil. A history keeps no secret, so those are looked for in before and after.
func configuredAt(moment time.Time, before, after *unstructured.Unstructured) *unstructured.Unstructured {
	encoded, _ := before.MarshalJSON() // It was decoded from JSON.
	recorded, err := history.Read(encoded)
	if err != nil {
		return nil
	}
	for _, entry := range recorded.Revisions[min(1, len(recorded.Revisions)-1):] {
		// The time of a creation has whole seconds.
		if entry.Time.Truncate(time.Second).After(moment) {
			continue
		}
		var fields map[string]any
		if text, err := recorded.BootstrapAt(entry.Revision); err != nil || text != nil && utiljson.Unmarshal(text, &fields) != nil {
			return nil
		}
		earlier := capi.New(before.GroupVersionKind())
		earlier.SetName(before.GetName())
		earlier.Object["spec"], _ = recorded.Reveal("spec", fields["spec"], after.Object)
		return earlier
	}
	return nil
}

// kubeadmRollout says which Machines a change to kubeadmConfigSpec makes out of date.
type kubeadmRollout struct {
	joined bool
	// first is the one that ran kubeadm init.
	first bool
	// firstByInit is first under Cluster API v1.11, which compares that Machine only with initConfiguration.
	firstByInit bool
}

// compareKubeadm follows controlplane/kubeadm/pkg/filters.go: the first Machine
// stays if its initConfiguration matches either of the two new configurations.
func compareKubeadm(live, next *unstructured.Unstructured) (kubeadmRollout, error) {
	before, _, _ := unstructured.NestedMap(live.Object, "spec", "kubeadmConfigSpec")
	after, _, _ := unstructured.NestedMap(next.Object, "spec", "kubeadmConfigSpec")
	var errs []error
	// A history looks at joinConfiguration only, so that is where each side goes.
	differ := func(from, to any) bool {
		difference, err := capi.Compare(joiningWith(live, before, from), joiningWith(live, after, to))
		errs = append(errs, err)
		return difference.Effect == history.Rollout
	}
	initial, _ := before["initConfiguration"].(map[string]any)
	join, _ := after["joinConfiguration"].(map[string]any)
	asJoin := map[string]any{"caCertPath": join["caCertPath"], "controlPlane": map[string]any{"localAPIEndpoint": initial["localAPIEndpoint"]}}
	for _, shared := range []string{"nodeRegistration", "patches", "skipPhases", "timeouts"} {
		asJoin[shared] = initial[shared]
	}
	rollout := kubeadmRollout{
		joined:      differ(before["joinConfiguration"], join),
		firstByInit: differ(initial, after["initConfiguration"]),
	}
	rollout.first = rollout.firstByInit && differ(asJoin, join)
	return rollout, errors.Join(errs...)
}

// joiningWith is a control plane that has only a name and config, with join in it.
func joiningWith(kcp *unstructured.Unstructured, config map[string]any, join any) *unstructured.Unstructured {
	changed := map[string]any{}
	maps.Copy(changed, config)
	changed["joinConfiguration"] = join
	bare := capi.New(kcp.GroupVersionKind())
	bare.SetName(kcp.GetName())
	bare.Object["spec"] = map[string]any{"kubeadmConfigSpec": changed}
	return bare
}

// firstMachine names the Machine that ran kubeadm init, if it is still there: the
// only one from before the control plane was up. Its KubeadmConfig would tell
// for sure, but holds a token that an account for CI should not read.
func firstMachine(kcp *unstructured.Unstructured, machines collections.Machines) string {
	byAge := machines.SortedByCreationTimestamp()
	up := meta.FindStatusCondition(capi.Conditions(kcp), controlplanev1.KubeadmControlPlaneInitializedCondition)
	switch {
	case len(byAge) == 0:
		return ""
	case up == nil || up.Status != "True":
		return byAge[0].Name
	case up.LastTransitionTime.Before(&byAge[0].CreationTimestamp),
		len(byAge) > 1 && byAge[1].CreationTimestamp.Before(&up.LastTransitionTime):
		return ""
	default:
		return byAge[0].Name
	}
}
