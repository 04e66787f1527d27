package consistency

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet/membership"
	"github.com/capiguard/capiguard/internal/kinds"
)

// clusterName is the Cluster that an object says it belongs to, or "".
func clusterName(object *unstructured.Unstructured) string {
	switch kind := KeyOf(object).GroupKind; {
	case kind == clusterKind:
		return object.GetName()
	case kind == healthCheckKind, kind == kinds.MachinePool.GroupKind():
		return valueAt[string](object, "spec.clusterName")
	case ownerKind(object) != nil, isControlPlane(kind), capi.TopologyOwned(object):
		return capi.ClusterName(object)
	default:
		return "" // Many Clusters can own one template.
	}
}

// clusterOf returns the Cluster that an object belongs to, or nil.
func clusterOf(ctx context.Context, r Reader, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	key := KeyOf(object)
	return membership.ClusterOf(clusterName(object),
		func(name string) (*unstructured.Unstructured, error) {
			return r.Get(ctx, Key{clusterKind, key.Namespace, name})
		},
		func() ([]*unstructured.Unstructured, error) {
			if !isControlPlane(key.GroupKind) {
				return nil, nil
			}
			return r.Referrers(ctx, clusterKind, key)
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
