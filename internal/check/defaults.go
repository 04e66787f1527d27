package check

import (
	"context"
	"strconv"
	"strings"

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

// withDefaults does to an object what Cluster API's own defaulting webhook would. Live is
// the stored object, or nil. It returns nil for a kind whose webhook is not ours to run.
func withDefaults(ctx context.Context, object, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	ctx = admission.NewContextWithRequest(ctx, admission.Request{AdmissionRequest: admissionv1.AdmissionRequest{Operation: admissionv1.Create}})
	switch object.GroupVersionKind() {
	case kinds.KubeadmControlPlane.GroupVersionKind:
		return edited(object, func(kcp *controlplanev1.KubeadmControlPlane) error {
			return (&kcpadmission.KubeadmControlPlane{}).Default(ctx, kcp)
		})
	case kinds.MachineDeployment.GroupVersionKind:
		return edited(object, func(md *clusterv1.MachineDeployment) error {
			if md.Spec.Replicas == nil && live != nil {
				md.Spec.Replicas = withinAutoscalerBounds(md.Annotations, replicasOf(live))
			}
			return (&coreadmission.MachineDeployment{}).Default(ctx, md)
		})
	case kinds.MachineSet.GroupVersionKind:
		return edited(object, func(set *clusterv1.MachineSet) error {
			if set.Spec.Replicas == nil && live != nil {
				set.Spec.Replicas = withinAutoscalerBounds(set.Annotations, replicasOf(live))
			}
			return (&coreadmission.MachineSet{}).Default(ctx, set)
		})
	case capi.Cluster:
		// Its variables get their defaults when it is rendered.
		return edited(object, func(cluster *clusterv1.Cluster) error {
			if version := &cluster.Spec.Topology.Version; *version != "" {
				*version = "v" + strings.TrimPrefix(*version, "v")
			}
			return nil
		})
	default:
		return nil, nil
	}
}

// withinAutoscalerBounds is the default of replicas on an update, or nil if the autoscaler's annotations give no bounds.
// Upstream's defaulter does the same, but needs a private decoder to read the stored object.
func withinAutoscalerBounds(annotations map[string]string, replicas int64) *int32 {
	least, errLeast := strconv.ParseInt(annotations[clusterv1.AutoscalerMinSizeAnnotation], 10, 32)
	most, errMost := strconv.ParseInt(annotations[clusterv1.AutoscalerMaxSizeAnnotation], 10, 32)
	if errLeast != nil || errMost != nil {
		return nil
	}
	return new(int32(max(least, min(replicas, most))))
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
