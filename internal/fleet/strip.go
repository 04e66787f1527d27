package fleet

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/internal/startup"
	"github.com/capiguard/capiguard/preflight"
)

// Strip is the cache's transform. It drops what is large and never read from
// there: managed fields, histories, bootstrap files, and most of a status.
// An owner becomes an [Owner]. Whoever needs a whole object reads it live.
func Strip(in any) (any, error) {
	if owner, ok := in.(*unstructured.Unstructured); ok && kinds.Of(owner.GroupVersionKind()) != nil {
		return NewOwner(owner), nil
	}
	object, ok := in.(metav1.Object)
	if !ok {
		return in, nil
	}
	stripMetadata(object)
	switch object := object.(type) {
	case *clusterv1.Machine:
		stripMachine(object)
	case *clusterv1.Cluster:
		object.Spec.Topology = strippedTopology(object.Spec.Topology)
		object.Status = clusterv1.ClusterStatus{
			Conditions: only(object.Status.Conditions, preflight.ConditionType, rules.ConditionType, convergence.ConditionType,
				clusterv1.ClusterRemoteConnectionProbeCondition, clusterv1.ClusterControlPlaneInitializedCondition, clusterv1.PausedCondition,
				clusterv1.ClusterTopologyReconciledCondition, clusterv1.ClusterInfrastructureReadyCondition),
			Initialization: object.Status.Initialization,
			FailureDomains: object.Status.FailureDomains,
		}
	case *clusterv1.ClusterClass:
		object.Spec.Patches, object.Spec.Variables, object.Status = nil, nil, clusterv1.ClusterClassStatus{}
	case *clusterv1.MachinePool:
		object.Spec.ProviderIDList, object.Status = nil, clusterv1.MachinePoolStatus{}
	case *clusterv1.MachineHealthCheck:
		checks := clusterv1.MachineHealthCheckChecks{NodeStartupTimeoutSeconds: object.Spec.Checks.NodeStartupTimeoutSeconds}
		object.Spec = clusterv1.MachineHealthCheckSpec{ClusterName: object.Spec.ClusterName, Selector: object.Spec.Selector, Checks: checks}
		object.OwnerReferences, object.Status = nil, clusterv1.MachineHealthCheckStatus{
			Conditions: only(object.Status.Conditions, clusterv1.MachineHealthCheckRemediationAllowedCondition),
		}
	case *admissionv1.ValidatingWebhookConfiguration:
		for i := range object.Webhooks {
			object.Webhooks[i].ClientConfig.CABundle = nil
		}
	case *admissionv1.MutatingWebhookConfiguration:
		for i := range object.Webhooks {
			object.Webhooks[i].ClientConfig.CABundle = nil
		}
	}
	return in, nil
}

// stripMachine keeps the trail to a cause only on a Machine that is not ready.
func stripMachine(machine *clusterv1.Machine) {
	conditions := []string{
		clusterv1.MachineReadyCondition, clusterv1.MachineUpToDateCondition,
		clusterv1.MachineAvailableCondition, clusterv1.MachineInfrastructureReadyCondition,
	}
	spec, status := clusterv1.MachineSpec{Version: machine.Spec.Version}, clusterv1.MachineStatus{NodeRef: machine.Status.NodeRef}
	if machine.DeletionTimestamp == nil && meta.IsStatusConditionTrue(machine.Status.Conditions, clusterv1.MachineReadyCondition) {
		machine.Labels = nil
	} else {
		conditions = append(conditions, clusterv1.MachineBootstrapConfigReadyCondition, clusterv1.MachineDeletingCondition,
			clusterv1.MachineHealthCheckSucceededCondition)
		spec.Bootstrap.ConfigRef, spec.InfrastructureRef = machine.Spec.Bootstrap.ConfigRef, machine.Spec.InfrastructureRef
		status.Deprecated = machine.Status.Deprecated
	}
	status.Conditions = only(machine.Status.Conditions, conditions...)
	machine.Spec, machine.Status = spec, status
}

// strippedTopology is what the consistency rules read of a topology.
func strippedTopology(topology clusterv1.Topology) clusterv1.Topology {
	workers := topology.Workers
	for i, pool := range workers.MachineDeployments {
		kept := clusterv1.MachineDeploymentTopology{Name: pool.Name, FailureDomain: pool.FailureDomain}
		kept.Metadata.Annotations = cachedAnnotationsOf(pool.Metadata.Annotations)
		workers.MachineDeployments[i] = kept
	}
	for i, pool := range workers.MachinePools {
		workers.MachinePools[i] = clusterv1.MachinePoolTopology{Name: pool.Name, FailureDomains: pool.FailureDomains}
		workers.MachinePools[i].Metadata.Annotations = cachedAnnotationsOf(pool.Metadata.Annotations)
	}
	return clusterv1.Topology{ClassRef: topology.ClassRef, Version: topology.Version, Workers: workers}
}

// keptAnnotations are those that are read from the cache.
var keptAnnotations = []string{
	policy.ModeKey, rules.IgnoreAnnotation, clusterv1.PausedAnnotation, clusterv1.MachineSetSkipPreflightChecksAnnotation,
	clusterv1.ClusterTopologyDeferUpgradeAnnotation, clusterv1.ClusterTopologyHoldUpgradeSequenceAnnotation,
	clusterv1.AutoscalerMinSizeAnnotation, clusterv1.AutoscalerMaxSizeAnnotation,
}

func stripMetadata(object metav1.Object) {
	object.SetManagedFields(nil)
	object.SetFinalizers(nil)
	object.SetAnnotations(cachedAnnotationsOf(object.GetAnnotations()))
}

// cachedAnnotationsOf returns a new map, since one keeps its memory when keys are deleted.
func cachedAnnotationsOf(annotations map[string]string) (kept map[string]string) {
	for key, value := range annotations {
		if slices.Contains(keptAnnotations, key) {
			kept = labels.Merge(kept, labels.Set{key: value})
		}
	}
	return kept
}

func stripOwner(owner *unstructured.Unstructured) {
	kind, writers := kinds.Of(owner.GroupVersionKind()), owner.GetManagedFields()
	stripMetadata(owner)

	conditionTypes := []string{preflight.ConditionType, convergence.ConditionType, kinds.SpecUpToDate}
	exemptions := map[kinds.Path]any{}
	for _, condition := range kind.Health {
		conditionTypes = append(conditionTypes, condition.Type)
		exemptions[condition.Unless] = condition.Unless.In(owner.Object)
	}
	if kind.Cloner == kinds.ByKubeadm {
		for _, setting := range startup.Settings {
			exemptions[kind.InlineBootstrap.Child(setting)] = kind.InlineBootstrap.Child(setting).In(owner.Object)
		}
	}
	for _, path := range kind.With(kinds.Secret) {
		unstructured.RemoveNestedField(owner.Object, path.Names()...)
	}
	// Convergence and the rules need these, though they may lie in what was just removed.
	for path, value := range exemptions {
		if value != nil {
			_ = unstructured.SetNestedField(owner.Object, value, path.Names()...) // The path led to it.
		}
	}

	status, _ := owner.Object["status"].(map[string]any)
	if status == nil {
		return
	}
	delete(status, "deprecated")
	conditions, _ := status["conditions"].([]any)
	status["conditions"] = slices.DeleteFunc(conditions, func(condition any) bool {
		fields, _ := condition.(map[string]any)
		name, _ := fields["type"].(string)
		return !slices.Contains(conditionTypes, name)
	})
	// The times of the writes to its status tell how long that has been stale.
	var statusWrites []metav1.ManagedFieldsEntry
	for _, entry := range writers {
		if entry.Subresource == "status" && kind.Role == kinds.ControlPlane {
			statusWrites = append(statusWrites, metav1.ManagedFieldsEntry{Manager: entry.Manager, Subresource: entry.Subresource, Time: entry.Time})
		}
	}
	owner.SetManagedFields(statusWrites)
}

// only returns a new slice, which lets go of the memory of the other conditions.
func only(conditions []metav1.Condition, types ...string) (kept []metav1.Condition) {
	for _, condition := range conditions {
		if slices.Contains(types, condition.Type) {
			kept = append(kept, condition)
		}
	}
	return kept
}
