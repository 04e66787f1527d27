package rules

import (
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
)

// HealthCheckMatchesNothing is a MachineHealthCheck that selects the Machines of none of its Cluster's owners.
const HealthCheckMatchesNothing finding.Reason = "HealthCheckMatchesNothing"

func init() {
	define(rule{reason: HealthCheckMatchesNothing, find: healthCheckMatchesNothing, sparesCreation: true})
}

func healthCheckMatchesNothing(ctx context.Context, s *subject) ([]finding.Finding, error) {
	// The topology controller makes and removes its own together with their owners.
	if s.key.GroupKind != graph.HealthCheckKind || capi.TopologyOwned(s.object) {
		return nil, nil
	}
	selector, err := metav1.LabelSelectorAsSelector(selectorAt(s.object, "spec.selector"))
	if err != nil {
		return nil, nil // The API server refuses it.
	}
	cluster, err := s.cluster(ctx)
	if cluster == nil {
		return nil, err
	}
	if found, err := s.selectsAny(ctx, selector, cluster); found || err != nil {
		return nil, err
	}
	return []finding.Finding{{
		Severity: finding.Warning, Field: "spec.selector", GraceEnds: GraceEnds(s.object),
		Message: fmt.Sprintf("%s selects no Machine of %s, so it repairs none. Select labels that an owner gives its Machines",
			s.key, graph.KeyOf(cluster)),
	}}, nil
}

// selectsAny reads the cheapest evidence first, and stops at the first match.
func (s *subject) selectsAny(ctx context.Context, selector labels.Selector, cluster *unstructured.Unstructured) (bool, error) {
	selects := func(owner *unstructured.Unstructured) bool { return selector.Matches(machineLabels(owner, cluster)) }
	controlPlane, err := graph.ControlPlaneOf(ctx, s.after, cluster)
	if err != nil || controlPlane != nil && selects(controlPlane) {
		return true, err
	}
	if controlPlane == nil && graph.ValueAt[string](cluster, graph.TopologyVersion) != "" {
		return true, nil // The topology's owners are still to be made.
	}
	for _, kind := range graph.WorkerKinds() {
		if owners, err := s.after.Referrers(ctx, kind.GroupKind(), graph.KeyOf(cluster)); err != nil || slices.ContainsFunc(owners, selects) {
			return true, err
		}
	}
	// A Machine may have no owner, or a label from someone else. One whose owner is in the change is about to get that owner's labels.
	machines, err := s.after.Referrers(ctx, graph.MachineKind, graph.KeyOf(cluster))
	return slices.ContainsFunc(machines, func(machine *unstructured.Unstructured) bool {
		return selector.Matches(labels.Set(machine.GetLabels())) && !s.labelsChange(ctx, machine, cluster)
	}), err
}

// labelsChange reports whether the change deletes a Machine's owner, or gives its Machines other labels.
func (s *subject) labelsChange(ctx context.Context, machine, cluster *unstructured.Unstructured) bool {
	return slices.ContainsFunc(graph.OwnerKinds(), func(kind *kinds.Kind) bool {
		key := graph.Key{GroupKind: kind.GroupKind(), Namespace: machine.GetNamespace(), Name: machine.GetLabels()[kind.MachineLabel]}
		if !s.after.Changes(key) {
			return false
		}
		stored, _ := s.before.Get(ctx, key) // In doubt, the Machine counts as it is.
		if stored == nil || s.after.Deletes(key) {
			return stored != nil
		}
		return !labels.Equals(machineLabels(stored, cluster), machineLabels(s.after.Written(key), cluster))
	})
}

// machineLabels are those that an owner, or a control plane of any provider, gives its Machines.
func machineLabels(owner, cluster *unstructured.Unstructured) labels.Set {
	template, forced := kinds.Path("spec.machineTemplate"), labels.Set{clusterv1.MachineControlPlaneNameLabel: owner.GetName()}
	if kind := graph.OwnerKind(owner); kind != nil {
		template, forced = kind.MachineTemplate, forcedLabels(owner)
	}
	forced[clusterv1.ClusterNameLabel] = cluster.GetName()
	if graph.IsControlPlane(graph.KeyOf(owner).GroupKind) {
		forced[clusterv1.MachineControlPlaneLabel] = ""
	}
	given := &unstructured.Unstructured{Object: graph.ValueAt[map[string]any](owner, template)}
	return labels.Merge(given.GetLabels(), forced)
}
