package fleet

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Snapshot finds who belongs to whom among objects that are at hand, from lists or from files.
type Snapshot struct {
	// clusters are by their own name, and by that of their control plane.
	clusters map[reference][]*clusterv1.Cluster
	// owners are by their own name, and by that of the Cluster that they claim.
	owners map[reference][]*unstructured.Unstructured
}

// NewSnapshot takes objects from any namespaces.
func NewSnapshot(clusters []*clusterv1.Cluster, owners []*unstructured.Unstructured) *Snapshot {
	s := &Snapshot{map[reference][]*clusterv1.Cluster{}, map[reference][]*unstructured.Unstructured{}}
	for _, cluster := range clusters {
		for _, ref := range []capi.Ref{capi.ClusterRef(cluster.Name), cluster.Spec.ControlPlaneRef} {
			key := reference{cluster.Namespace, ref}
			s.clusters[key] = append(s.clusters[key], cluster)
		}
	}
	for _, owner := range owners {
		for _, ref := range []capi.Ref{capi.RefTo(owner), capi.ClusterRef(capi.ClusterName(owner))} {
			key := reference{owner.GetNamespace(), ref}
			s.owners[key] = append(s.owners[key], owner)
		}
	}
	return s
}

// ClusterOf returns an owner's Cluster, or nil. The owner need not be in the snapshot.
func (s *Snapshot) ClusterOf(owner *unstructured.Unstructured) *clusterv1.Cluster {
	cluster, _ := claimOf(owner).clusterIn(context.Background(), s) // Maps do not fail.
	return cluster
}

// Members returns the owners that belong to a Cluster, its control plane first.
func (s *Snapshot) Members(cluster *clusterv1.Cluster) []*unstructured.Unstructured {
	candidates := s.owners[reference{cluster.Namespace, capi.ClusterRef(cluster.Name)}]
	if ref := cluster.Spec.ControlPlaneRef; kinds.Preferred(ref.GroupKind()) != nil {
		candidates = slices.Concat(candidates, s.owners[reference{cluster.Namespace, ref}])
	}
	members, _ := membersAmong(context.Background(), s, cluster, slices.Clone(candidates), claimOf) // Maps do not fail.
	return members
}

func (s *Snapshot) cluster(_ context.Context, key client.ObjectKey) (*clusterv1.Cluster, error) {
	named := s.clusters[reference{key.Namespace, capi.ClusterRef(key.Name)}]
	if i := slices.IndexFunc(named, func(cluster *clusterv1.Cluster) bool { return cluster.Name == key.Name }); i >= 0 {
		return named[i], nil
	}
	return nil, nil
}

func (s *Snapshot) clustersWithControlPlane(_ context.Context, namespace string, controlPlane capi.Ref) ([]*clusterv1.Cluster, error) {
	return s.clusters[reference{namespace, controlPlane}], nil
}
