// Package plan says what a change does to Machines: which it creates, replaces, changes in place or deletes.
// It goes by an object as it is stored and as it would be, and makes no request.
package plan

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
)

// IsDeferred reports whether a pool of a topology waits for an upgrade that its own annotation, or that of an
// earlier pool, holds back. The topology controller then makes no change to the pool at all.
func IsDeferred(cluster *clusterv1.Cluster, live *unstructured.Unstructured) bool {
	if capi.SameVersion(capi.KubernetesVersion(live), cluster.Spec.Topology.Version) {
		return false
	}
	pools, name := cluster.Spec.Topology.Workers.MachineDeployments, live.GetLabels()[clusterv1.ClusterTopologyMachineDeploymentNameLabel]
	own := slices.IndexFunc(pools, func(pool clusterv1.MachineDeploymentTopology) bool { return pool.Name == name })
	for i, pool := range pools[:own+1] {
		_, defers := pool.Metadata.Annotations[clusterv1.ClusterTopologyDeferUpgradeAnnotation]
		_, holds := pool.Metadata.Annotations[clusterv1.ClusterTopologyHoldUpgradeSequenceAnnotation]
		if holds || defers && i == own {
			return true
		}
	}
	return false
}
