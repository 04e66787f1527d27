package check

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/plan"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/preflight"
)

// deletes reports whether the change deletes a live object itself, or its namespace.
func (c *checker) deletes(key graph.Key) bool {
	return c.deleted[key] != nil || c.deletedNamespaces.Has(key.Namespace) && c.input[key] == nil
}

// loses also counts an owner or a MachinePool that goes with its Cluster, and a Cluster that is deleted only to be created again.
func (c *checker) loses(live *unstructured.Unstructured) bool {
	if cluster := clusterOf(c.before, live); cluster != nil {
		key := graph.KeyOf(cluster)
		if c.deleted[key] != nil || c.deletedNamespaces.Has(key.Namespace) || c.input[key] != nil && c.input[key].recreatedBecause != "" {
			return true
		}
	}
	return c.deletes(graph.KeyOf(live))
}

// deletionRows lists what the change deletes and does not create again.
func (c *checker) deletionRows(ctx context.Context) (rows []*row) {
	// Most changes are spared the list of MachinePools, and the right to it.
	mayLosePools := c.deletedNamespaces.Clone()
	for _, cluster := range c.clusters {
		if c.loses(cluster) {
			mayLosePools.Insert(cluster.GetNamespace())
		}
	}
	for key, in := range c.deleted {
		if plan.IsMachinePool(in.Unstructured) {
			mayLosePools.Insert(key.Namespace)
		} else if in.isJudged() && key.GroupKind != graph.ClusterKind && kinds.Preferred(key.GroupKind) == nil {
			// One that cannot be read is taken to be there, as its manifest says.
			if live, err := c.stored(ctx, in.Unstructured); err != nil || live != nil && !isBeingDeleted(live) {
				rows = append(rows, c.deletionOf(ctx, in.Unstructured))
			}
		}
	}
	listed := slices.Concat(c.clusters, c.owners)
	for _, namespace := range sets.List(mayLosePools) {
		listed = append(listed, c.liveMachinePools(ctx, namespace)...)
	}
	for _, live := range listed {
		if c.input[graph.KeyOf(live)] == nil && c.loses(live) && !isBeingDeleted(live) {
			rows = append(rows, c.deletionOf(ctx, live))
		}
	}
	return rows
}

// planDeletion counts an owner's Machines where it may, since its status lags behind them.
func (c *checker) planDeletion(ctx context.Context, live *unstructured.Unstructured) *report.Change {
	change := plan.Deletion(live)
	if isOwner(live) && int64(change.Counts.Delete) != plan.Replicas(live) {
		if machines, err := fleet.MachinesOf(ctx, c.Client, live); err == nil {
			change.Counts.Delete = len(machines)
		}
	}
	return change
}

func (c *checker) deletionOf(ctx context.Context, live *unstructured.Unstructured) *row {
	key, cluster := graph.KeyOf(live), typedCluster(clusterOf(c.before, live))
	r := newRow(key, c.deleted[key])
	r.Change = c.planDeletion(ctx, live)
	if cluster != nil {
		r.Cluster = cluster.Name
		cluster = cmp.Or(typedCluster(clusterOf(c.after, live)), cluster) // An applier prunes last, so the change's own pause counts.
	}
	if cluster != nil || isOwner(live) {
		r.Change.PausedBy = plan.PausedBy(r.Change, live, cluster)
	}
	return r
}

// whyApplierRecreates says why Flux or Argo CD deletes a live object and creates it again, or is "". The answer must be that to its update.
func (v *versions) whyApplierRecreates() string {
	isImmutable := kinds.IsTemplate(v.after.GetKind()) ||
		strings.Contains(v.answer.Detail, "immutable") || strings.Contains(v.answer.Detail, "cannot be modified")
	switch {
	case policy.RecreatedAtEverySync(v.after) && v.isOutOfSync():
		return "it has Argo CD's sync options Force=true,Replace=true"
	case policy.IsArgoCDHook(v.after) && v.isOutOfSync():
		return "it is a hook, which Argo CD deletes before or after each sync"
	case policy.ForcesReplacement(v.after) && v.answer.Verdict == preflight.Denied && isImmutable:
		return "it cannot be updated, and is annotated to force that"
	default:
		return ""
	}
}

// whyRecreated says why a live object that the input still has is deleted all the same, or is "".
func (c *checker) whyRecreated(r *row) string {
	switch {
	case isBeingDeleted(r.before):
		return ""
	case c.deletedNamespaces.Has(r.Namespace):
		return "its Namespace is deleted"
	case r.key.GroupKind != graph.ClusterKind && c.loses(r.before):
		return "its Cluster is deleted"
	default:
		return r.recreatedBecause
	}
}

// planRecreations corrects the plan of each object that is deleted and created again, and not updated.
func (c *checker) planRecreations(ctx context.Context, rows []*row) {
	startsSync := sync.OnceValue(func() bool {
		return slices.ContainsFunc(rows, func(r *row) bool {
			return r.isOfInput() && r.isOutOfSync() || r.Change.Deletes() || r.Change != nil && r.Change.Effect == report.Create
		})
	})
	for _, r := range rows {
		if !r.isOfInput() || r.before == nil {
			continue
		}
		if why := c.whyRecreated(r); why != "" {
			r.Change, r.minor = plan.Recreation(r.before, r.after, why), false
			r.Change.Values, r.Change.PausedBy = changedValues(r.before, r.after), c.deletionOf(ctx, r.before).Change.PausedBy
		} else if policy.RecreatedAtEverySync(r.after) && !c.Replace && !kinds.IsTemplate(r.Kind) &&
			!c.ignores(r.after, reasonRecreatedAtSync) && startsSync() {
			r.add(warningAt(r.Location, reasonRecreatedAtSync, "it does not change, but with Force=true,Replace=true Argo CD deletes and "+
				"creates it at every sync of its Application, unless that has ApplyOutOfSyncOnly=true. Take the two options off"))
		}
	}
}
