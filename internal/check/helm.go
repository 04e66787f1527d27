package check

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// The marks that Helm, and Flux's helm-controller, leave on what they apply.
const (
	helmNamespaceAnnotation   = "meta.helm.sh/release-namespace"
	helmReleaseNameLabel      = "helm.toolkit.fluxcd.io/name"
	helmReleaseNamespaceLabel = "helm.toolkit.fluxcd.io/namespace"
)

// helmObjects are live objects of Cluster API that Helm has applied.
type helmObjects []*unstructured.Unstructured

// liveHelmObjects searches every namespace: the Clusters, classes, health checks and owners, and the templates and infrastructure of those.
func (r *Run) liveHelmObjects(ctx context.Context) (applied helmObjects, _ error) {
	if r.offline != nil {
		return nil, capi.ErrOffline
	}
	queue := []schema.GroupKind{graph.ClusterKind, graph.ClassKind, graph.HealthCheckKind}
	for _, kind := range graph.OwnerKinds() {
		queue = append(queue, kind.GroupKind())
	}
	for i := 0; i < len(queue); i++ {
		mapping, err := r.Client.RESTMapper().RESTMapping(queue[i])
		if meta.IsNoMatchError(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		objects, err := r.list(ctx, mapping.GroupVersionKind, metav1.NamespaceAll)
		if err != nil {
			return nil, err
		}
		for _, object := range objects {
			if isAppliedByHelm(object) {
				applied = append(applied, object)
			}
			for _, target := range graph.Targets(object) {
				if (kinds.IsTemplate(target.Kind) || queue[i] == graph.ClusterKind) && !slices.Contains(queue, target.GroupKind) {
					queue = append(queue, target.GroupKind)
				}
			}
		}
	}
	return applied, nil
}

func isAppliedByHelm(object *unstructured.Unstructured) bool {
	return object.GetAnnotations()[helmNamespaceAnnotation] != "" || object.GetLabels()[helmReleaseNameLabel] != "" ||
		object.GetLabels()["app.kubernetes.io/managed-by"] == "Helm" ||
		slices.ContainsFunc(object.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
			return entry.Manager == "helm" || entry.Manager == "helm-controller"
		})
}

// mayBeOf reports whether Helm has applied one of the objects for a HelmRelease, or where that is or installs its chart.
func (h helmObjects) mayBeOf(key graph.Key, release *unstructured.Unstructured) bool {
	target := cmp.Or(capi.String(release, "spec", "targetNamespace"), key.Namespace)
	return slices.ContainsFunc(h, func(object *unstructured.Unstructured) bool {
		labels := object.GetLabels()
		places := sets.New(object.GetNamespace(), object.GetAnnotations()[helmNamespaceAnnotation], labels[helmReleaseNamespaceLabel])
		return labels[helmReleaseNameLabel] == key.Name || places.HasAny(key.Namespace, target)
	})
}

// areLabelledFor reports whether helm-controller's labels on one of the objects name a HelmRelease.
func (h helmObjects) areLabelledFor(release *unstructured.Unstructured) bool {
	return slices.ContainsFunc(h, func(object *unstructured.Unstructured) bool {
		name, namespace := object.GetLabels()[helmReleaseNameLabel], object.GetLabels()[helmReleaseNamespaceLabel]
		return name == release.GetName() && (namespace == "" || namespace == cmp.Or(release.GetNamespace(), namespace))
	})
}
