package preflight

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
)

// maxCandidates bounds the Clusters that are looked at for one that can stand in.
const maxCandidates = 20

// probeInOtherCluster is for a provider whose webhook needs a live Cluster, while the clone's own is not
// there yet. Infrastructure is the kind that such a Cluster refers to. With no other at hand, nothing is sent.
func (c *Checker) probeInOtherCluster(ctx context.Context, s Subject, clone clone, object *unstructured.Unstructured, infrastructure string) Finding {
	candidates := capi.NewList(capi.Cluster)
	if err := c.reader.List(ctx, candidates, client.InNamespace(object.GetNamespace())); err != nil {
		return clone.failed(err)
	}
	ofProvider := slices.DeleteFunc(candidates.Items, func(cluster unstructured.Unstructured) bool {
		return capi.RefAt(&cluster, "spec.infrastructureRef").Kind != infrastructure || cluster.GetDeletionTimestamp() != nil
	})
	for _, candidate := range ofProvider[:min(len(ofProvider), maxCandidates)] {
		s.Cluster = &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: candidate.GetNamespace(), Name: candidate.GetName()}}
		if c.clusterExists(ctx, s) {
			object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{clusterv1.ClusterNameLabel: candidate.GetName()}))
			clone.madeUpTerms = append(slices.Clip(clone.madeUpTerms), "cluster-name", `"`+candidate.GetName()+`"`)
			return c.probe(ctx, s, clone, object)
		}
	}
	return clone.unchecked(WaitsForCluster, fmt.Sprintf(
		"the provider's webhook needs a Cluster with its %s, and the namespace %s has none yet", infrastructure, object.GetNamespace()))
}
