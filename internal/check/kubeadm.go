package check

import (
	"errors"
	"maps"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/collections"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
)

// staleByKubeadm finds the Machines that a change to kubeadmConfigSpec, or the age of their certificates, makes out of date.
func staleByKubeadm(live, next *unstructured.Unstructured, machines collections.Machines, onV111 bool) (collections.Func, error) {
	rollout, errCompare := compareKubeadm(live, next)
	kcp, errTyped := capi.Typed[controlplanev1.KubeadmControlPlane](next)
	if err := errors.Join(errCompare, errTyped); err != nil {
		return nil, err
	}
	if onV111 {
		rollout.first = rollout.firstByInit
	}
	first, expiring := firstMachine(live, machines), collections.ShouldRolloutBefore(new(metav1.Now()), kcp.Spec.Rollout.Before)
	return func(machine *clusterv1.Machine) bool {
		return machine.Name == first && rollout.first || machine.Name != first && rollout.joined || expiring(machine)
	}, nil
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
	case up.LastTransitionTime.Before(&byAge[0].CreationTimestamp), len(byAge) > 1 && byAge[1].CreationTimestamp.Before(&up.LastTransitionTime):
		return ""
	default:
		return byAge[0].Name
	}
}
