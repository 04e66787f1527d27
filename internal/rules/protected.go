package rules

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Protected is a deletion that the shipped admission policy will refuse. A dry run of it would need the right to delete.
const Protected finding.Reason = "Protected"

// ProtectLabel has the API server refuse to delete a Cluster and its parts, if it is "true" on that Cluster.
const ProtectLabel = "capiguard.io/protect"

func init() {
	define(rule{reason: Protected, find: protected, judgesDeletionOf: mayBeProtected, destroys: true})
}

func protected(ctx context.Context, s *subject) ([]finding.Finding, error) {
	if !s.destroys(s.key) {
		return mistypedProtection(s), nil
	} else if !mayBeProtected(ctx, s.review, s.key) {
		return nil, nil
	}
	stored, err := s.stored(ctx)
	if stored == nil || capi.IsMoved(stored) {
		return nil, err
	}
	clusters := []*unstructured.Unstructured{stored}
	if s.key.GroupKind != graph.ClusterKind {
		// An applier prunes last, so a change to the Cluster counts. Of a Cluster that goes too, only its own finding tells.
		clusters, err = s.after.List(ctx, graph.ClusterKind, s.key.Namespace)
		clusters = slices.DeleteFunc(clusters, func(cluster *unstructured.Unstructured) bool { return s.destroys(graph.KeyOf(cluster)) })
	}
	i := slices.IndexFunc(clusters, func(cluster *unstructured.Unstructured) bool { return protects(cluster, stored) })
	if i < 0 {
		return nil, err
	}
	cure := "remove the label"
	if isWorkerKind(s.key) {
		cure = "scale the pool to 0, or " + cure + ","
	}
	found := finding.Finding{Severity: finding.Error, Cluster: clusters[i].GetName(), Message: fmt.Sprintf(
		"the API server will refuse to delete %s, since %s has the label %s. If the deletion is meant, %s in an earlier change",
		s.key, graph.KeyOf(clusters[i]), ProtectLabel, cure)}
	if !isProtectedAsShipped(s.key.Group) {
		found.Severity, found.Message = finding.Warning, fmt.Sprintf("%s has the label %s, but the API server refuses to delete %s only if "+
			"%s was added to the policy capiguard-protection", graph.KeyOf(clusters[i]), ProtectLabel, s.key, s.key.Group)
	}
	return []finding.Finding{found}, err
}

// isProtectedAsShipped reports whether the policy matches an API group in every install.
func isProtectedAsShipped(group string) bool {
	return group == graph.ClusterKind.Group || group == kinds.ControlPlaneGroup || slices.Contains(kinds.ProviderGroups, group)
}

// mistypedProtection warns of a label that looks like protection, and that the policy does not select.
func mistypedProtection(s *subject) []finding.Finding {
	if s.key.GroupKind != graph.ClusterKind {
		return nil
	}
	value, isSet := s.object.GetLabels()[ProtectLabel]
	if !isSet || value == "true" || value == "false" {
		return nil
	}
	return []finding.Finding{{Severity: finding.Warning, Field: "metadata.labels", Message: fmt.Sprintf(
		`%s is not protected: its label %s is %q, and only "true" counts`, s.key, ProtectLabel, value)}}
}

// mayBeProtected spares the read of any other deleted object. A webhook is not called for a deletion that the policy refuses.
func mayBeProtected(ctx context.Context, r *review, key graph.Key) bool {
	if r.isWrite {
		return false
	}
	if !isWorkerKind(key) && !strings.HasSuffix(key.Kind, kinds.MachinePoolSuffix) {
		return isClusterOrItsPart(ctx, r, key)
	}
	clusters, err := r.after.List(ctx, graph.ClusterKind, key.Namespace)
	r.skip(Protected, err)
	return slices.ContainsFunc(clusters, isProtected)
}

func isProtected(cluster *unstructured.Unstructured) bool {
	return cluster.GetLabels()[ProtectLabel] == "true" && cluster.GetDeletionTimestamp() == nil
}

func isWorkerKind(key graph.Key) bool {
	return slices.ContainsFunc(graph.WorkerKinds(), func(kind *kinds.Kind) bool { return kind.GroupKind() == key.GroupKind })
}

// protects reports whether a Cluster's label keeps a stored object from being deleted.
func protects(cluster, object *unstructured.Unstructured) bool {
	switch key := graph.KeyOf(object); {
	case !isProtected(cluster):
		return false
	case key == graph.KeyOf(cluster) || partOf(cluster, key) != "":
		return true
	case isDroppedByTopology(cluster, object):
		return false
	case key.Group == graph.ClusterKind.Group:
		return graph.ValueAt[string](object, "spec.clusterName") == cluster.GetName() &&
			graph.ValueAt[any](object, "spec.replicas") != int64(0) && !kinds.MachineSet.IsPart(object.GetOwnerReferences())
	default:
		return strings.HasSuffix(key.Kind, kinds.MachinePoolSuffix) && object.GetLabels()[clusterv1.ClusterNameLabel] == cluster.GetName() &&
			len(graph.ValueAt[[]any](object, "spec.providerIDList")) > 0
	}
}

// isDroppedByTopology reports whether a topology made an object for a pool that the Cluster no longer lists.
func isDroppedByTopology(cluster, object *unstructured.Unstructured) bool {
	isUnlisted := func(pools kinds.Path, nameLabel string) bool {
		name, isLabelled := object.GetLabels()[nameLabel]
		isNamed := func(pool *unstructured.Unstructured) bool { return pool.Object["name"] == name }
		return isLabelled && !slices.ContainsFunc(graph.ItemsAt(cluster, graph.Topology.Child(pools)), isNamed)
	}
	return capi.TopologyOwned(object) && (isUnlisted("workers.machineDeployments", clusterv1.ClusterTopologyMachineDeploymentNameLabel) ||
		isUnlisted("workers.machinePools", clusterv1.ClusterTopologyMachinePoolNameLabel))
}
