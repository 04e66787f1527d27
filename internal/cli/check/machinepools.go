package check

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/cli/check/report"
	"github.com/capiguard/capiguard/internal/consistency"
	"github.com/capiguard/capiguard/internal/kinds"
)

// isMachinePool holds for a MachinePool in any API version.
func isMachinePool(object *unstructured.Unstructured) bool {
	return object.GroupVersionKind().GroupKind() == kinds.MachinePool.GroupKind()
}

// liveMachinePools returns those of the namespace that are not being deleted. If they cannot be listed, the run is unchecked.
func (n *namespace) liveMachinePools(ctx context.Context) []*unstructured.Unstructured {
	pools, err := n.live.List(ctx, kinds.MachinePool.GroupKind(), n.name)
	if err != nil {
		n.note(uncheckedBy(err, "the live MachinePools in the namespace "+n.name+" were left out"))
	}
	return slices.DeleteFunc(slices.Clone(pools), func(pool *unstructured.Unstructured) bool { return pool.GetDeletionTimestamp() != nil })
}

func machinePoolReplicas(pool *unstructured.Unstructured) int64 {
	replicas, _ := kinds.MachinePool.Replicas.In(pool.Object).(int64)
	return replicas
}

// machinePoolSize also goes by the spec, since a provider may report a pool's instances late, or never.
func machinePoolSize(pool *unstructured.Unstructured) int {
	return max(machineCount(pool), int(machinePoolReplicas(pool)))
}

// withScale adds a new number of replicas to a MachinePool's change, which may be nil.
func withScale(change *report.Change, from, to int64) *report.Change {
	if from == to {
		return change
	}
	scaled := &report.Change{Effect: report.None, Scale: &report.Scale{From: from, To: to}}
	scaled.Counts = report.Counts{Create: int(max(to-from, 0)), Delete: int(max(from-to, 0))}
	if change != nil {
		scaled.Values = slices.DeleteFunc(change.Values, func(value report.Value) bool { return value.Field == string(kinds.MachinePool.Replicas) })
	}
	if len(scaled.Values) > 0 {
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
	isPool, ref := isMachinePool(in.Unstructured), capi.RefTo(in.Unstructured)
	rolling := slices.DeleteFunc(slices.Clone(change.Values), func(value report.Value) bool {
		return isPool && !makesPoolMachines.MatchString(value.Field) || sparesPoolMachines.MatchString(value.Field)
	})
	isBootstrapOfPool := func(pool *unstructured.Unstructured) bool {
		return slices.Contains(referencesIn(pool.Object["spec"], n.name), objectKey{n.name, ref})
	}
	switch {
	case len(rolling) == 0:
		return
	case isPool:
		change.Counts.Replace = max(machinePoolSize(in.before)-change.Counts.Delete, 0)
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
		r.key = consistency.Key{GroupKind: kinds.MachinePool.GroupKind(), Namespace: t.name, Name: entry.Name}
		var live *unstructured.Unstructured
		for _, pool := range t.liveMachinePools(ctx) {
			if clusterNameOfPool(pool) == t.cluster.Name && pool.GetLabels()[clusterv1.ClusterTopologyMachinePoolNameLabel] == entry.Name {
				live, r.key = pool, consistency.KeyOf(pool)
			}
		}
		if r.Change = topologyPoolChange(entry, t.cluster.Spec.Topology.Workers.MachinePools, live); r.Change == nil {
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

// topologyPoolChange is what a topology's next list of MachinePools does to one that it has now. It is nil if that is nothing.
// Live is the pool itself, or nil: the entry then says how large it is.
func topologyPoolChange(entry clusterv1.MachinePoolTopology, next []clusterv1.MachinePoolTopology, live *unstructured.Unstructured) *report.Change {
	replicas := int64(ptr.Deref(entry.Replicas, 1))
	size := int(replicas)
	if live != nil {
		replicas, size = machinePoolReplicas(live), machinePoolSize(live)
	}
	i := slices.IndexFunc(next, func(listed clusterv1.MachinePoolTopology) bool { return listed.Name == entry.Name })
	switch {
	case i < 0:
		return &report.Change{Effect: report.Delete, Name: entry.Name, Counts: report.Counts{Delete: size}}
	case ptr.Equal(entry.Replicas, next[i].Replicas):
		return nil
	case next[i].Replicas == nil && next[i].Metadata.Annotations[clusterv1.AutoscalerMinSizeAnnotation] != "":
		return nil // The autoscaler takes over.
	default:
		return withScale(nil, replicas, int64(ptr.Deref(next[i].Replicas, 1)))
	}
}
