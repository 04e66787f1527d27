package check

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/plan"
)

// deletes reports whether the change deletes a live object itself, or its namespace.
func (n *namespace) deletes(ref capi.Ref) bool {
	return n.deleted[ref] != nil || n.deletedNamespace != nil && n.input[ref] == nil
}

// liveClusterOf returns the live Cluster that a live Cluster, owner or MachinePool belongs to. It is nil for any other object.
func (n *namespace) liveClusterOf(live *unstructured.Unstructured) *clusterv1.Cluster {
	switch {
	case isOwner(live):
		return n.before.ClusterOf(live)
	case plan.IsMachinePool(live):
		return typedCluster(n.liveClusters[clusterNameOfPool(live)])
	case live.GroupVersionKind() == capi.Cluster:
		return typedCluster(live)
	default:
		return nil
	}
}

// deletesOwner also counts an owner or a MachinePool that goes with its Cluster.
func (n *namespace) deletesOwner(owner *unstructured.Unstructured) bool {
	cluster := n.liveClusterOf(owner)
	return n.deletes(capi.RefTo(owner)) || cluster != nil && n.losesCluster(cluster.Name)
}

// losesCluster reports whether the change deletes a Cluster, be it only to create it again.
func (n *namespace) losesCluster(name string) bool {
	in := n.input[capi.ClusterRef(name)]
	return n.deletes(capi.ClusterRef(name)) || in != nil && (in.recreatedBecause != "" || n.deletedNamespace != nil)
}

// mayLoseMachinePools spares most changes the list of them, and the right to it.
func (n *namespace) mayLoseMachinePools() bool {
	return n.deletedNamespace != nil || slices.ContainsFunc(slices.Collect(maps.Keys(n.liveClusters)), n.losesCluster) ||
		slices.ContainsFunc(slices.Collect(maps.Values(n.deleted)), func(in *inputObject) bool { return plan.IsMachinePool(in.Unstructured) })
}

// deletionJob lists what the change deletes in the namespace.
func (n *namespace) deletionJob(ctx context.Context) (rows []*row) {
	for name, cluster := range n.liveClusters {
		if n.deletes(capi.ClusterRef(name)) && cluster.GetDeletionTimestamp() == nil {
			rows = append(rows, n.deletionOf(cluster))
		}
	}
	owners := slices.Collect(maps.Values(n.liveOwners))
	if n.mayLoseMachinePools() {
		owners = append(owners, n.liveMachinePools(ctx)...)
	}
	for _, owner := range owners {
		if n.deletesOwner(owner) && n.input[capi.RefTo(owner)] == nil && owner.GetDeletionTimestamp() == nil {
			rows = append(rows, n.deletionOf(owner))
		}
	}
	for ref, in := range n.deleted {
		if !isForClusterAPI(in) || ref == capi.ClusterRef(ref.Name) || kinds.Preferred(ref.GroupKind()) != nil ||
			plan.IsMachinePool(in.Unstructured) {
			continue
		}
		// One that cannot be read is taken to be there, as its manifest says.
		if live, err := n.stored(ctx, in.Unstructured); err != nil || live != nil && live.GetDeletionTimestamp() == nil {
			rows = append(rows, n.deletionOf(in.Unstructured))
		}
	}
	return rows
}

func (n *namespace) deletionOf(live *unstructured.Unstructured) *row {
	r := newRow(live, n.deleted[capi.RefTo(live)])
	r.Change = plan.Deletion(live)
	cluster := n.liveClusterOf(live)
	if cluster != nil {
		r.Cluster = cluster.Name
	}
	if cluster != nil || isOwner(live) {
		r.Change.PausedBy = plan.PausedBy(r.Change, live, cluster)
	}
	return r
}
