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
	queue := []schema.GroupKind{capi.Cluster.GroupKind(), capi.ClusterClass.GroupKind(), capi.HealthCheck.GroupKind()}
	for _, kind := range append(kinds.All(), kinds.MachinePool) {
		queue = append(queue, kind.GroupKind())
	}
	for listed := sets.New[schema.GroupKind](); len(queue) > 0; queue = queue[1:] {
		if listed.Has(queue[0]) {
			continue
		}
		listed.Insert(queue[0])
		objects, err := r.listEverywhere(ctx, queue[0])
		if err != nil {
			return nil, err
		}
		for i := range objects {
			object := &objects[i]
			if isAppliedByHelm(object) {
				applied = append(applied, object)
			}
			for _, target := range graph.Targets(object) {
				if kinds.IsTemplate(target.Kind) || object.GetKind() == capi.Cluster.Kind {
					queue = append(queue, target.GroupKind)
				}
			}
		}
	}
	return applied, nil
}

// listEverywhere returns no objects for a kind that is not installed.
func (r *Run) listEverywhere(ctx context.Context, kind schema.GroupKind) ([]unstructured.Unstructured, error) {
	mapping, err := r.Client.RESTMapper().RESTMapping(kind)
	if meta.IsNoMatchError(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	list := capi.NewList(mapping.GroupVersionKind)
	err = r.Client.List(ctx, list)
	return list.Items, err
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
		places := sets.New(object.GetNamespace(), object.GetAnnotations()[helmNamespaceAnnotation], object.GetLabels()[helmReleaseNamespaceLabel])
		return object.GetLabels()[helmReleaseNameLabel] == key.Name || places.HasAny(key.Namespace, target)
	})
}

// areLabelledFor reports whether helm-controller's labels on one of the objects name a HelmRelease.
func (h helmObjects) areLabelledFor(release *unstructured.Unstructured) bool {
	return slices.ContainsFunc(h, func(object *unstructured.Unstructured) bool {
		name, namespace := object.GetLabels()[helmReleaseNameLabel], object.GetLabels()[helmReleaseNamespaceLabel]
		return name == release.GetName() && (namespace == "" || namespace == cmp.Or(release.GetNamespace(), namespace))
	})
}
