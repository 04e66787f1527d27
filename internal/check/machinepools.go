package check

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/plan"
	"github.com/capiguard/capiguard/internal/report"
)

// liveMachinePools returns those of the namespace that are not being deleted. If they cannot be listed, the run is unchecked.
func (n *namespace) liveMachinePools(ctx context.Context) []*unstructured.Unstructured {
	pools, err := n.live.List(ctx, kinds.MachinePool.GroupKind(), n.name)
	if err != nil {
		n.note(uncheckedBy(err, "the live MachinePools in the namespace "+n.name+" were left out"))
	}
	return slices.DeleteFunc(slices.Clone(pools), func(pool *unstructured.Unstructured) bool { return pool.GetDeletionTimestamp() != nil })
}

// withScale adds a new number of replicas to a MachinePool's change, which may be nil.
func withScale(change *report.Change, v versions) *report.Change {
	scaled := plan.Scaling(plan.Replicas(v.before), plan.Replicas(v.after))
	if scaled == nil || change == nil {
		return change
	}
	replicas := string(kinds.MachinePool.Replicas)
	scaled.Values = slices.DeleteFunc(change.Values, func(value report.Value) bool { return value.Field == replicas })
	if scaled.EstimatedBecause = change.EstimatedBecause; len(scaled.Values) > 0 {
		scaled.Effect, scaled.Fields = report.InPlace, fieldsOf(scaled.Values)
	}
	return scaled
}

var (
	// makesPoolMachines matches the fields of a MachinePool that say what its Machines run.
	makesPoolMachines = regexp.MustCompile(`^spec\.template\.spec\.(version|bootstrap|infrastructureRef)\b`)
	// sparesPoolMachines matches the fields of a pool's infrastructure or bootstrap configuration for which no provider replaces a Machine.
	sparesPoolMachines = regexp.MustCompile(`^(metadata|spec\.(minSize|maxSize|scaling|providerID|providerIDList|additionalTags))\b`)
)

// planPoolRollout corrects a change in place, which may be nil, if it is to what the Machines of a MachinePool are made from.
func (n *namespace) planPoolRollout(ctx context.Context, change *report.Change, in *inputObject) {
	if change == nil || change.Effect != report.InPlace {
		return
	}
	isPool, ref := plan.IsMachinePool(in.Unstructured), capi.RefTo(in.Unstructured)
	rolling := slices.DeleteFunc(slices.Clone(change.Values), func(value report.Value) bool {
		return isPool && !makesPoolMachines.MatchString(value.Field) || sparesPoolMachines.MatchString(value.Field)
	})
	isBootstrapOfPool := func(pool *unstructured.Unstructured) bool {
		return slices.Contains(referencesIn(pool.Object["spec"], n.name), graph.KeyOf(in.Unstructured))
	}
	switch {
	case len(rolling) == 0:
		return
	case isPool:
		change.Counts.Replace = max(int(plan.Replicas(in.before))-change.Counts.Delete, 0)
	case strings.HasSuffix(ref.Kind, "MachinePool"):
	case !strings.HasSuffix(ref.Kind, "Config") || !slices.ContainsFunc(n.liveMachinePools(ctx), isBootstrapOfPool):
		return
	}
	change.Effect, change.Fields, change.ByProvider = report.Rollout, fieldsOf(rolling), true
}

// machinePoolRows has a row for each MachinePool that the input takes out of a topology, or scales there.
func (t *topology) machinePoolRows(ctx context.Context) (rows []*row) {
	stored := typedCluster(t.liveClusters[t.cluster.Name])
	if stored == nil {
		return nil
	}
	for _, entry := range stored.Spec.Topology.Workers.MachinePools {
		r := t.row("MachinePool " + entry.Name)
		r.key = graph.Key{GroupKind: kinds.MachinePool.GroupKind(), Namespace: t.name, Name: entry.Name}
		var live *unstructured.Unstructured
		for _, pool := range t.liveMachinePools(ctx) {
			if clusterNameOfPool(pool) == t.cluster.Name && pool.GetLabels()[clusterv1.ClusterTopologyMachinePoolNameLabel] == entry.Name {
				live, r.key = pool, graph.KeyOf(pool)
			}
		}
		if live != nil && plan.IsDeferred(t.cluster, live) {
			continue
		}
		if r.Change = plan.MachinePoolOfTopology(entry, t.cluster.Spec.Topology.Workers.MachinePools, live); r.Change == nil {
			continue
		}
		if capi.ClusterPaused(t.cluster) {
			r.Change.PausedBy = "Cluster " + t.cluster.Name
		}
		rows = append(rows, r)
	}
	return rows
}

func clusterNameOfPool(pool *unstructured.Unstructured) string {
	return capi.StringAt(pool, kinds.MachinePool.ClusterName)
}
