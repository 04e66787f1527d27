package graph

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet/membership"
	"github.com/capiguard/capiguard/internal/kinds"
)

// ClusterName is the Cluster that an object says it belongs to, or "".
func ClusterName(object *unstructured.Unstructured) string {
	switch kind := KeyOf(object).GroupKind; {
	case kind == ClusterKind:
		return object.GetName()
	case kind == HealthCheckKind, kind == kinds.MachinePool.GroupKind():
		return ValueAt[string](object, "spec.clusterName")
	case OwnerKind(object) != nil, IsControlPlane(kind), capi.TopologyOwned(object):
		return capi.ClusterName(object)
	default:
		return "" // Many Clusters can own one template.
	}
}

// ClusterOf returns the Cluster that an object belongs to, or nil.
func ClusterOf(ctx context.Context, r Reader, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	key := KeyOf(object)
	return membership.ClusterOf(ClusterName(object),
		func(name string) (*unstructured.Unstructured, error) {
			return r.Get(ctx, Key{ClusterKind, key.Namespace, name})
		},
		func() ([]*unstructured.Unstructured, error) {
			if !IsControlPlane(key.GroupKind) {
				return nil, nil
			}
			return r.Referrers(ctx, ClusterKind, key)
		})
}

// ControlPlaneOf returns a Cluster's control plane, or nil.
func ControlPlaneOf(ctx context.Context, r Reader, cluster *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if ref := ReferenceAt(cluster, ControlPlaneRef); ref.Target.Name != "" {
		return r.Get(ctx, ref.Target)
	}
	return nil, nil
}

// OwnersOf returns the owners of some kinds that refer to an object. With an error, it returns those that it could read.
func OwnersOf(ctx context.Context, r Reader, target Key, of []*kinds.Kind) (owners []*unstructured.Unstructured, err error) {
	for _, kind := range of {
		found, errKind := r.Referrers(ctx, kind.GroupKind(), target)
		owners, err = append(owners, found...), cmp.Or(err, errKind)
	}
	return owners, err
}

// WorkerKinds are the owners that are no control planes.
func WorkerKinds() []*kinds.Kind {
	return slices.DeleteFunc(OwnerKinds(), func(kind *kinds.Kind) bool { return kind.Role != kinds.Workers })
}
