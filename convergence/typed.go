package convergence

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// ControlPlane is [Judge] for a KubeadmControlPlane.
func ControlPlane(kcp *controlplanev1.KubeadmControlPlane, e Evidence) Verdict {
	return Judge(untyped(kinds.KubeadmControlPlane.GroupVersionKind, kcp), e)
}

// Workers is [Judge] for a MachineDeployment. Sets and skewed are as in [Evidence].
func Workers(md *clusterv1.MachineDeployment, sets []clusterv1.MachineSet, skewed bool, e Evidence) Verdict {
	e.MachineSets, e.Skewed = sets, skewed
	return Judge(untyped(kinds.MachineDeployment.GroupVersionKind, md), e)
}

func untyped(kind schema.GroupVersionKind, object runtime.Object) *unstructured.Unstructured {
	converted, _ := capi.Untyped(kind, object) // Cluster API's own types always convert.
	return converted
}
