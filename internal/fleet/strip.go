package fleet

import (
	"maps"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/preflight"
)

// CacheOptions keep the cache to what is read from it.
func CacheOptions() cache.Options {
	controlPlane, _ := labels.Parse(clusterv1.MachineControlPlaneLabel) // It is a constant.
	return cache.Options{
		DefaultTransform:            Strip,
		ByObject:                    map[client.Object]cache.ByObject{&clusterv1.Machine{}: {Label: controlPlane}},
		ReaderFailOnMissingInformer: true,
	}
}

// Strip is the cache's transform. It drops what is large and never read from
// there: managed fields, histories, bootstrap files, and most of a status.
// An owner becomes an [Owner]. Whoever needs a whole object reads it live.
func Strip(in any) (any, error) {
	object, ok := in.(metav1.Object)
	if !ok {
		return in, nil
	}
	object.SetManagedFields(nil)
	object.SetFinalizers(nil)
	annotations := maps.Clone(object.GetAnnotations())
	maps.DeleteFunc(annotations, func(key, _ string) bool { return key != clusterv1.PausedAnnotation })
	if len(annotations) == 0 {
		annotations = nil
	}
	object.SetAnnotations(annotations)

	switch object := object.(type) {
	case *clusterv1.MachineDeployment:
		return ownerFromDeployment(object)
	case *controlplanev1.KubeadmControlPlane:
		return ownerFromControlPlane(object)
	case *clusterv1.Machine:
		object.Labels, object.Spec = nil, clusterv1.MachineSpec{Version: object.Spec.Version}
		object.Status = clusterv1.MachineStatus{NodeRef: object.Status.NodeRef, Conditions: only(object.Status.Conditions,
			clusterv1.MachineReadyCondition, clusterv1.MachineUpToDateCondition, clusterv1.MachineAvailableCondition, clusterv1.MachineInfrastructureReadyCondition)}
	case *clusterv1.Cluster:
		object.Spec.Topology = clusterv1.Topology{ClassRef: object.Spec.Topology.ClassRef}
		object.Status = clusterv1.ClusterStatus{
			Conditions:     only(object.Status.Conditions, preflight.ConditionType, clusterv1.ClusterRemoteConnectionProbeCondition),
			Initialization: object.Status.Initialization,
			FailureDomains: object.Status.FailureDomains,
		}
	case *admissionv1.ValidatingWebhookConfiguration:
		for i := range object.Webhooks {
			object.Webhooks[i].ClientConfig.CABundle = nil
		}
	case *admissionv1.MutatingWebhookConfiguration:
		for i := range object.Webhooks {
			object.Webhooks[i].ClientConfig.CABundle = nil
		}
	}
	return in, nil
}

func only(conditions []metav1.Condition, types ...string) []metav1.Condition {
	var kept []metav1.Condition
	for _, condition := range conditions {
		if slices.Contains(types, condition.Type) {
			kept = append(kept, condition)
		}
	}
	return kept
}
