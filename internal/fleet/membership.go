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

// Snapshot finds who belongs to whom among objects that are at hand, from lists or from files. Its graph never fails.
type Snapshot struct {
	graph    *graph.Set
	clusters map[graph.Key]*clusterv1.Cluster
	// owners are by their own key, and by that of the Cluster that they name.
	owners map[graph.Key][]*unstructured.Unstructured
}

// NewSnapshot takes objects from any namespaces.
func NewSnapshot(clusters []*clusterv1.Cluster, owners []*unstructured.Unstructured) *Snapshot {
	s := &Snapshot{clusters: map[graph.Key]*clusterv1.Cluster{}, owners: map[graph.Key][]*unstructured.Unstructured{}}
	var objects []*unstructured.Unstructured
	for _, cluster := range clusters {
		s.clusters[ClusterKey(cluster.Namespace, cluster.Name)] = cluster
		objects = append(objects, untyped(graph.ClusterKind, cluster))
	}
	s.graph = graph.NewSet(objects...)
	for _, owner := range owners {
		for _, key := range []graph.Key{graph.KeyOf(owner), ClusterKey(owner.GetNamespace(), capi.ClusterName(owner))} {
			s.owners[key] = append(s.owners[key], owner)
		}
	}
	return s
}

// ClusterOf returns an owner's Cluster, or nil. The owner need not be in the snapshot.
func (s *Snapshot) ClusterOf(owner *unstructured.Unstructured) *clusterv1.Cluster {
	if cluster, _ := graph.ClusterOf(context.Background(), s.graph, owner); cluster != nil {
		return s.clusters[graph.KeyOf(cluster)]
	}
	return nil
}

// Members returns the owners that belong to a Cluster, its control plane first.
func (s *Snapshot) Members(cluster *clusterv1.Cluster) []*unstructured.Unstructured {
	controlPlane := s.owners[graph.KeyAt(cluster.Namespace, cluster.Spec.ControlPlaneRef)]
	candidates := slices.Concat(s.owners[ClusterKey(cluster.Namespace, cluster.Name)], controlPlane)
	members, _ := membersAmong(context.Background(), s.graph, cluster, candidates, claimOf)
	return members
}

// ClusterKey names a Cluster.
func ClusterKey(namespace, name string) graph.Key {
	return graph.KeyAt(namespace, capi.ClusterRef(name))
}
