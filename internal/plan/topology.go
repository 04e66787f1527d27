package plan

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/report"
)

// IsDeferred reports whether a pool of a topology waits for an upgrade that its own annotation, or that of an
// earlier pool, holds back. The topology controller then makes no change to the pool at all.
func IsDeferred(cluster *clusterv1.Cluster, live *unstructured.Unstructured) bool {
	return capi.StringAt(live, kinds.MachineDeployment.KubernetesVersion) != cluster.Spec.Topology.Version && HoldsUpgradeOf(cluster, live)
}

// HoldsUpgradeOf reports whether a topology's annotations would keep a pool at its version.
func HoldsUpgradeOf(cluster *clusterv1.Cluster, pool *unstructured.Unstructured) bool {
	label := clusterv1.ClusterTopologyMachineDeploymentNameLabel
	var names []string
	var annotations []map[string]string
	if workers := cluster.Spec.Topology.Workers; IsMachinePool(pool) {
		label = clusterv1.ClusterTopologyMachinePoolNameLabel
		for _, entry := range workers.MachinePools {
			names, annotations = append(names, entry.Name), append(annotations, entry.Metadata.Annotations)
		}
	} else {
		for _, entry := range workers.MachineDeployments {
			names, annotations = append(names, entry.Name), append(annotations, entry.Metadata.Annotations)
		}
	}
	own := slices.Index(names, pool.GetLabels()[label])
	for i, annotated := range annotations[:own+1] {
		_, defers := annotated[clusterv1.ClusterTopologyDeferUpgradeAnnotation]
		_, holds := annotated[clusterv1.ClusterTopologyHoldUpgradeSequenceAnnotation]
		if holds || defers && i == own {
			return true
		}
	}
	return false
}

// MachinePoolOfTopology is what a topology's next list of MachinePools does to one that it has now. It is nil if that is nothing.
// Live is the pool itself, or nil: the entry then says how large it is.
func MachinePoolOfTopology(
	entry clusterv1.MachinePoolTopology, next []clusterv1.MachinePoolTopology, live *unstructured.Unstructured,
) *report.Change {
	replicas := int64(ptr.Deref(entry.Replicas, 1))
	machines := int(replicas)
	if live != nil {
		replicas, machines = Replicas(live), size(live)
	}
	i := slices.IndexFunc(next, func(listed clusterv1.MachinePoolTopology) bool { return listed.Name == entry.Name })
	switch {
	case i < 0:
		return &report.Change{Effect: report.Delete, Name: entry.Name, Counts: report.Counts{Delete: machines}}
	case ptr.Equal(entry.Replicas, next[i].Replicas):
		return nil
	case next[i].Replicas == nil && next[i].Metadata.Annotations[clusterv1.AutoscalerMinSizeAnnotation] != "":
		return nil // The autoscaler takes over.
	default:
		return Scaling(replicas, int64(ptr.Deref(next[i].Replicas, 1)))
	}
}

// NewMachinePoolOfTopology is the plan for an entry of a topology's next list of MachinePools. It is nil if that is listed now.
func NewMachinePoolOfTopology(entry clusterv1.MachinePoolTopology, now []clusterv1.MachinePoolTopology) *report.Change {
	if slices.ContainsFunc(now, func(listed clusterv1.MachinePoolTopology) bool { return listed.Name == entry.Name }) {
		return nil
	}
	change := &report.Change{Effect: report.Create, Counts: report.Counts{Create: int(ptr.Deref(entry.Replicas, 1))}}
	if entry.Replicas == nil {
		change.EstimatedBecause = "it sets no replicas, and an autoscaler's bounds may decide them"
	}
	return change
}
