package consistency

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// clusterName is the Cluster that an object says it belongs to, or "". A classic control plane does not say: see clusterOf.
func clusterName(object *unstructured.Unstructured) string {
	switch kind, owner := KeyOf(object).GroupKind, ownerKind(object); {
	case kind == clusterKind:
		return object.GetName()
	case kind == healthCheckKind:
		return valueAt[string](object, "spec.clusterName")
	case owner != nil && owner.ClusterName != "":
		return valueAt[string](object, owner.ClusterName)
	case capi.TopologyOwned(object):
		return object.GetLabels()[clusterv1.ClusterNameLabel]
	default:
		return ""
	}
}

// clusterOf returns the Cluster that an object belongs to, or nil.
func clusterOf(ctx context.Context, r Reader, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	key := KeyOf(object)
	if name := clusterName(object); name != "" {
		return r.Get(ctx, Key{clusterKind, key.Namespace, name})
	} else if !isControlPlane(key.GroupKind) {
		return nil, nil
	}
	if cluster, err := adopter(ctx, r, object); cluster != nil || err != nil {
		return cluster, err
	}
	clusters, err := r.Referrers(ctx, clusterKind, key)
	return oldest(clusters), err
}

// adopter is the first Cluster in an object's owner references that still refers to it, or nil. Each Cluster
// that adopts the object appends itself there. This spares the common case a list of all Clusters.
func adopter(ctx context.Context, r Reader, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	for _, name := range ownerNames(object, clusterKind.Kind) {
		cluster, err := r.Get(ctx, Key{clusterKind, object.GetNamespace(), name})
		if err != nil || cluster != nil && slices.Contains(Targets(cluster), KeyOf(object)) {
			return cluster, err
		}
	}
	return nil, nil
}

// oldest is nil if there are no objects.
func oldest(objects []*unstructured.Unstructured) *unstructured.Unstructured {
	if len(objects) == 0 {
		return nil
	}
	return slices.MinFunc(objects, func(a, b *unstructured.Unstructured) int {
		return a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time)
	})
}

// controlPlaneOf returns a Cluster's control plane, or nil.
func controlPlaneOf(ctx context.Context, r Reader, cluster *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if ref := refAt(cluster, controlPlaneRef); ref.target.Name != "" {
		return r.Get(ctx, ref.target)
	}
	return nil, nil
}

// ownersOf returns the owners of some kinds that refer to an object. With an error, it returns those that it could read.
func ownersOf(ctx context.Context, r Reader, target Key, of []*kinds.Kind) (owners []*unstructured.Unstructured, err error) {
	for _, kind := range of {
		found, errKind := r.Referrers(ctx, kind.GroupKind(), target)
		owners, err = append(owners, found...), cmp.Or(err, errKind)
	}
	return owners, err
}

// workerKinds are the owners that are no control planes.
func workerKinds() []*kinds.Kind {
	return slices.DeleteFunc(ownerKinds(), func(kind *kinds.Kind) bool { return kind.Role != kinds.Workers })
}
