package undo

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	runtimev1 "sigs.k8s.io/cluster-api/api/runtime/v1beta2"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/policy"
)

// progressAnnotations are where we, kubectl and Cluster API's controllers keep track of an object. No manifest has them.
var progressAnnotations = []string{
	history.Annotation, history.RevisionAnnotation, history.BootstrapAnnotation, corev1.LastAppliedConfigAnnotation,
	clusterv1.RevisionAnnotation, clusterv1.ClusterTopologyUpgradeStepAnnotation, controlplanev1.RemediationInProgressAnnotation,
	runtimev1.PendingHooksAnnotation, runtimev1.OkToDeleteAnnotation,
}

// Manifest is the undone object as it belongs in Git: without what the API
// server, Cluster API, kubectl, Flux, Argo CD and we have added.
func (p *Plan) Manifest() *unstructured.Unstructured {
	manifest := capi.New(p.After.GroupVersionKind())
	manifest.SetNamespace(p.After.GetNamespace())
	manifest.SetName(p.After.GetName())
	manifest.SetLabels(without(p.After.GetLabels(), clusterv1.ClusterNameLabel, clusterv1.ClusterTopologyOwnedLabel))
	manifest.SetAnnotations(without(p.After.GetAnnotations(), progressAnnotations...))
	manifest.Object["spec"] = p.After.DeepCopy().Object["spec"]
	if manifest.GetKind() == capi.Cluster.Kind {
		for _, field := range []string{"controlPlaneRef", "infrastructureRef", "controlPlaneEndpoint"} {
			if !isApplied(p.Before, field) {
				unstructured.RemoveNestedField(manifest.Object, "spec", field)
			}
		}
	}
	return manifest
}

// without removes keys from labels or annotations, and those by which GitOps tools track an object.
func without(values map[string]string, keys ...string) map[string]string {
	maps.DeleteFunc(values, func(key, _ string) bool { return slices.Contains(keys, key) || policy.IsTrackingKey(key) })
	if len(values) == 0 {
		return nil
	}
	return values
}
