package check

import (
	"context"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	kcpadmission "sigs.k8s.io/cluster-api/controlplane/kubeadm/webhooks/admission"
	coreadmission "sigs.k8s.io/cluster-api/core/webhooks/admission"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// withDefaults runs Cluster API's own defaulting webhook on an owner. Another provider's is not ours to run.
func withDefaults(ctx context.Context, owner *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	ctx = admission.NewContextWithRequest(ctx, admission.Request{AdmissionRequest: admissionv1.AdmissionRequest{Operation: admissionv1.Create}})
	switch capi.KindOf(owner).Cloner {
	case kinds.ByKubeadm:
		return edited(owner, func(kcp *controlplanev1.KubeadmControlPlane) error {
			return (&kcpadmission.KubeadmControlPlane{}).Default(ctx, kcp)
		})
	case kinds.ByMachineSet:
		return edited(owner, func(md *clusterv1.MachineDeployment) error {
			return (&coreadmission.MachineDeployment{}).Default(ctx, md)
		})
	default:
		return owner, nil
	}
}

// edited makes a typed edit to an untyped object, and keeps the fields that the type lacks.
func edited[T any, P interface {
	*T
	runtime.Object
}](object *unstructured.Unstructured, edit func(P) error,
) (*unstructured.Unstructured, error) {
	typed, err := capi.Typed[T](object)
	if err != nil {
		return nil, err
	}
	before, err := capi.Untyped(object.GroupVersionKind(), P(typed))
	if err != nil {
		return nil, err
	}
	if err := edit(typed); err != nil {
		return nil, err
	}
	after, err := capi.Untyped(object.GroupVersionKind(), P(typed))
	if err != nil {
		return nil, err
	}
	return capi.CarryOver(before, after, object)
}
