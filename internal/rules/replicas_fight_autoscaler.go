package rules

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/plan"
)

// ReplicasFightAutoscaler is an input that sets the replicas of a pool that has the autoscaler's annotations.
const ReplicasFightAutoscaler finding.Reason = "ReplicasFightAutoscaler"

func init() { define(rule{reason: ReplicasFightAutoscaler, find: replicasFightAutoscaler}) }

func replicasFightAutoscaler(ctx context.Context, s *subject) ([]finding.Finding, error) {
	manifest := s.manifests[s.key]
	if manifest == nil && (!s.isWrite || !s.after.Changes(s.key)) {
		return nil, nil
	}
	if s.key.GroupKind == graph.ClusterKind {
		return s.topologyFightsAutoscaler(ctx, manifest)
	}
	kind := graph.OwnerKind(s.object)
	if kind == nil || kind.Role != kinds.Workers || !isAutoscaled(s.object.GetAnnotations()) || capi.TopologyOwned(s.object) {
		return nil, nil
	}
	setsReplicas := graph.ValueAt[any](manifest, kind.Replicas) != nil
	if s.isWrite {
		stored, err := s.stored(ctx)
		if err != nil {
			return nil, err
		}
		setsReplicas = appliesReplicas(stored, s.object)
	}
	if !setsReplicas {
		return nil, nil
	}
	return []finding.Finding{autoscalerFinding(s.key.String(), kind.Replicas)}, nil
}

func autoscalerFinding(pool string, field kinds.Path) finding.Finding {
	return finding.Finding{
		Severity: finding.Warning, Field: field,
		Message: pool + " has the autoscaler's annotations and sets replicas, so each apply undoes the autoscaler's work. Leave replicas out",
	}
}

// isAutoscaled needs both annotations, as the autoscaler does.
func isAutoscaled(annotations labels.Set) bool {
	return annotations.Has(clusterv1.AutoscalerMinSizeAnnotation) && annotations.Has(clusterv1.AutoscalerMaxSizeAnnotation)
}

// appliesReplicas reports whether a write applies a manifest that sets replicas, and brings in the annotations or another number.
// Admission sees replicas defaulted, but no field manager holds a default. One that only scales holds nothing else of the manifest.
func appliesReplicas(stored, written *unstructured.Unstructured) bool {
	wasAutoscaled := stored != nil && isAutoscaled(stored.GetAnnotations())
	scales := stored != nil && plan.Replicas(stored) != plan.Replicas(written)
	kind := graph.OwnerKind(written)
	return slices.ContainsFunc(written.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		if entry.Subresource != "" || !capi.Holds(entry, kind.Replicas.Names()...) {
			return false
		}
		if capi.Holds(entry, "metadata", "annotations", clusterv1.AutoscalerMinSizeAnnotation) {
			return scales || !wasAutoscaled
		}
		return scales && capi.Holds(entry, kind.ClusterName.Names()...)
	})
}

// topologyFightsAutoscaler judges the entries of a topology, whose replicas have no default. Manifest is nil for a write.
func (s *subject) topologyFightsAutoscaler(ctx context.Context, manifest *unstructured.Unstructured) ([]finding.Finding, error) {
	refs := graph.References(s.object)
	at := slices.IndexFunc(refs, func(ref graph.Reference) bool { return ref.Target.GroupKind == graph.ClassKind })
	if at < 0 {
		return nil, nil
	}
	// Other rules report these errors, and an entry's own annotations still count.
	class, _ := s.after.Get(ctx, refs[at].Target)
	deployments, _ := s.after.Referrers(ctx, kinds.MachineDeployment.GroupKind(), s.key)
	stored, err := s.stored(ctx)
	var findings []finding.Finding
	for _, list := range []kinds.Path{kinds.MachineDeployment.Topology.Entry, "workers.machinePools"} {
		path := graph.Topology.Child(list)
		isAnnotated := func(entry *unstructured.Unstructured) bool {
			poolClass := itemWith(graph.ItemsAt(class, "spec."+list), "class", capi.StringAt(entry, "class"))
			return isAutoscaled(labels.Merge(poolClass.GetAnnotations(), entry.GetAnnotations()))
		}
		storedEntries := graph.ItemsAt(stored, path)
		for i, entry := range graph.ItemsAt(cmp.Or(manifest, s.object), path) {
			name, replicas := capi.StringAt(entry, "name"), entry.Object["replicas"]
			old := itemWith(storedEntries, "name", name)
			isUnchanged := replicas == old.Object["replicas"] && isAnnotated(old) == isAnnotated(entry)
			if replicas == nil || s.isWrite && isUnchanged {
				continue
			}
			// A live pool keeps annotations that were put on it by hand, and loses those that leave its entry.
			isAnnotatedByHand := list == kinds.MachineDeployment.Topology.Entry && !isAnnotated(old) && hasAutoscaledPool(deployments, name)
			if isAnnotated(entry) || isAnnotatedByHand {
				findings = append(findings, autoscalerFinding(fmt.Sprintf("the pool %s of %s", name, s.key), item(path, i).Child("replicas")))
			}
		}
	}
	return findings, err
}

func hasAutoscaledPool(deployments []*unstructured.Unstructured, entry string) bool {
	return slices.ContainsFunc(deployments, func(pool *unstructured.Unstructured) bool {
		return isAutoscaled(pool.GetAnnotations()) && pool.GetLabels()[kinds.MachineDeployment.Topology.NameLabel] == entry
	})
}

// itemWith returns the item that has a value in a field, or an empty one.
func itemWith(items []*unstructured.Unstructured, field, value string) *unstructured.Unstructured {
	for _, candidate := range items {
		if candidate.Object[field] == value {
			return candidate
		}
	}
	return &unstructured.Unstructured{}
}
