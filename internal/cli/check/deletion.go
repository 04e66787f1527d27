package check

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/cli/check/report"
	"github.com/capiguard/capiguard/internal/kinds"
)

// deletes reports whether the change deletes a live object itself, or its namespace.
func (n *namespace) deletes(ref capi.Ref) bool {
	return n.deleted[ref] != nil || n.deletedNamespace != nil && n.input[ref] == nil
}

// deletesOwner also counts an owner that goes with its Cluster.
func (n *namespace) deletesOwner(owner *unstructured.Unstructured) bool {
	cluster := n.before.ClusterOf(owner)
	return n.deletes(capi.RefTo(owner)) || cluster != nil && n.deletes(capi.ClusterRef(cluster.Name))
}

// deletionJob lists what the change deletes in the namespace.
func (n *namespace) deletionJob(ctx context.Context) (rows []*row) {
	for name, cluster := range n.liveClusters {
		if n.deletes(capi.ClusterRef(name)) && cluster.GetDeletionTimestamp() == nil {
			rows = append(rows, n.deletionOf(cluster))
		}
	}
	for ref, owner := range n.liveOwners {
		if n.deletesOwner(owner) && n.input[ref] == nil && owner.GetDeletionTimestamp() == nil {
			rows = append(rows, n.deletionOf(owner))
		}
	}
	for ref, in := range n.deleted {
		if !isForClusterAPI(in) || ref == capi.ClusterRef(ref.Name) || kinds.Preferred(ref.GroupKind()) != nil {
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
	r.Change = &report.Change{Effect: report.Delete, Name: live.GetName()}
	cluster := typedCluster(n.liveClusters[live.GetName()])
	if isOwner(live) {
		r.Change.Counts.Delete, cluster = machineCount(live), n.before.ClusterOf(live)
	} else if live.GroupVersionKind() != capi.Cluster {
		return r
	}
	if cluster != nil {
		r.Cluster = cluster.Name
	}
	r.Change.PausedBy = pausedBy(r.Change, live, cluster)
	return r
}
