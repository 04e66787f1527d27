package fleet

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet/membership"
	"github.com/capiguard/capiguard/internal/graph"
)

// clusterOf is [graph.ClusterOf] with a typed answer.
func clusterOf(ctx context.Context, r graph.Reader, owner *unstructured.Unstructured) (*clusterv1.Cluster, error) {
	cluster, err := graph.ClusterOf(ctx, r, owner)
	if cluster == nil || err != nil {
		return nil, err
	}
	return capi.Typed[clusterv1.Cluster](cluster)
}

// claimOf is an owner's key, and the Cluster that it names. A control plane names none until it is adopted.
func claimOf(owner *unstructured.Unstructured) (graph.Key, string) {
	return graph.KeyOf(owner), capi.ClusterName(owner)
}

// membersAmong is the one rule for a Cluster's members: the owners whose Cluster it is.
// Candidates may hold others, and one twice. Control planes come first, then the rest by kind and name.
func membersAmong[T any](
	ctx context.Context, r graph.Reader, cluster *clusterv1.Cluster, candidates []T, claimOf func(T) (graph.Key, string),
) ([]T, error) {
	byKey := map[graph.Key]T{}
	for _, candidate := range candidates {
		key, claimed := claimOf(candidate)
		if claimed == "" {
			referrers, err := r.Referrers(ctx, graph.ClusterKind, key)
			if err != nil {
				return nil, err
			}
			claimed = cluster.Name // A reader that is behind may not have this Cluster yet.
			if adopter := membership.First(referrers); adopter != nil {
				claimed = adopter.GetName()
			}
		}
		if claimed == cluster.Name {
			byKey[key] = candidate
		}
	}
	var controlPlanes, pools []T
	for _, key := range slices.SortedFunc(maps.Keys(byKey), graph.Compare) {
		if graph.IsControlPlane(key.GroupKind) {
			controlPlanes = append(controlPlanes, byKey[key])
		} else {
			pools = append(pools, byKey[key])
		}
	}
	return append(controlPlanes, pools...), nil
}
