package rules

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// neighbours are the objects outside the change in which it can bring about a finding.
func (r *review) neighbours(ctx context.Context) []graph.Key {
	found := sets.New[graph.Key]()
	for _, key := range r.changed {
		object := r.after.Written(key)
		if object == nil && key.GroupKind != graph.ClusterKind && !kinds.IsTemplate(key.Kind) {
			found.Insert(r.dependants(ctx, key)...)
			object, _ = r.before.Get(ctx, key) // It only leads to more neighbours.
		}
		if object == nil || key.GroupKind != graph.ClusterKind && !graph.IsControlPlane(key.GroupKind) && graph.OwnerKind(object) == nil {
			continue
		}
		cluster, err := graph.ClusterOf(ctx, r.after, object)
		if r.skip(VersionSkew, err); cluster == nil {
			continue
		}
		found.Insert(r.healthChecks(ctx, graph.KeyOf(cluster))...)
		if key.GroupKind == graph.ClusterKind || graph.IsControlPlane(key.GroupKind) {
			found.Insert(r.workers(ctx, graph.KeyOf(cluster))...)
		}
	}
	return slices.SortedFunc(maps.Keys(found.Delete(r.changed...)), graph.Compare)
}

// dependants are the Clusters and MachinePools that refer to an object.
func (r *review) dependants(ctx context.Context, key graph.Key) []graph.Key {
	clusters, errClusters := r.after.Referrers(ctx, graph.ClusterKind, key)
	pools, errPools := r.after.Referrers(ctx, kinds.MachinePool.GroupKind(), key)
	r.skip(ReferenceNotFound, cmp.Or(errClusters, errPools))
	return keysOf(slices.Concat(clusters, pools))
}

// members are a Cluster, its workers, and its control plane unless that is another Cluster's.
func (r *review) members(ctx context.Context, key graph.Key) []graph.Key {
	members := append(r.workers(ctx, key), key)
	cluster, _ := r.after.Get(ctx, key) // Judging the Cluster reports the error.
	ref := graph.ReferenceAt(cluster, graph.ControlPlaneRef)
	if ref.Target.Name == "" {
		return members
	}
	// Judging the control plane reports these errors.
	if controlPlane, _ := r.after.Get(ctx, ref.Target); controlPlane != nil {
		if own, err := graph.ClusterOf(ctx, r.after, controlPlane); err == nil && (own == nil || graph.KeyOf(own) != key) {
			return members
		}
	}
	return append(members, ref.Target)
}

func (r *review) workers(ctx context.Context, cluster graph.Key) []graph.Key {
	workers, err := graph.OwnersOf(ctx, r.after, cluster, graph.WorkerKinds())
	r.skip(VersionSkew, err)
	return keysOf(workers)
}

func (r *review) healthChecks(ctx context.Context, cluster graph.Key) []graph.Key {
	checks, err := r.after.Referrers(ctx, graph.HealthCheckKind, cluster)
	r.skip(HealthCheckMatchesNothing, err)
	return keysOf(checks)
}

func keysOf(objects []*unstructured.Unstructured) (keys []graph.Key) {
	for _, object := range objects {
		keys = append(keys, graph.KeyOf(object))
	}
	return keys
}
