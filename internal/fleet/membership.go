package fleet

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet/membership"
	"github.com/capiguard/capiguard/internal/kinds"
)

// clusterSource is the cache, the API server or a snapshot.
type clusterSource interface {
	// cluster returns nil for one that does not exist.
	cluster(ctx context.Context, key client.ObjectKey) (*clusterv1.Cluster, error)
	clustersWithControlPlane(ctx context.Context, namespace string, controlPlane capi.Ref) ([]*clusterv1.Cluster, error)
}

// claim is what an owner says about where it belongs.
type claim struct {
	namespace string
	owner     capi.Ref
	// clusterName is empty for a control plane that has not been adopted yet.
	clusterName string
}

func claimOf(owner *unstructured.Unstructured) claim {
	return claim{owner.GetNamespace(), capi.RefTo(owner), capi.ClusterName(owner)}
}

// clusterIn returns the owner's Cluster, or nil.
func (c claim) clusterIn(ctx context.Context, source clusterSource) (*clusterv1.Cluster, error) {
	return membership.ClusterOf(c.clusterName,
		func(name string) (*clusterv1.Cluster, error) {
			return source.cluster(ctx, client.ObjectKey{Namespace: c.namespace, Name: name})
		},
		func() ([]*clusterv1.Cluster, error) {
			return source.clustersWithControlPlane(ctx, c.namespace, c.owner)
		})
}

// membersAmong is the one rule for a Cluster's members: the owners whose Cluster
// it is. Candidates may hold others, and one twice. Control planes come first.
func membersAmong[T any](ctx context.Context, source clusterSource, cluster *clusterv1.Cluster, candidates []T, claimOf func(T) claim) (members []T, _ error) {
	slices.SortFunc(candidates, func(a, b T) int { return compareOwners(claimOf(a).owner, claimOf(b).owner) })
	for _, candidate := range slices.CompactFunc(candidates, func(a, b T) bool { return claimOf(a).owner == claimOf(b).owner }) {
		c := claimOf(candidate)
		if c.clusterName == "" {
			adopter, err := c.clusterIn(ctx, source)
			if err != nil {
				return nil, err
			}
			// A source that is behind may not have the Cluster yet.
			c.clusterName = cmp.Or(adopter, cluster).Name
		}
		if c.clusterName == cluster.Name {
			members = append(members, candidate)
		}
	}
	return members, nil
}

// compareOwners orders them as we report on them: control planes first, then by kind and name.
func compareOwners(a, b capi.Ref) int {
	return cmp.Or(cmp.Compare(roleOf(a), roleOf(b)), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
}

// reference is a Ref with its namespace.
type reference struct {
	namespace string
	capi.Ref
}

// roleOf also knows a control plane whose CRD has just been removed.
func roleOf(owner capi.Ref) kinds.Role {
	if kind := kinds.Preferred(owner.GroupKind()); kind != nil {
		return kind.Role
	}
	return kinds.ControlPlane
}
