package consistency

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// The kinds that the rules read, besides owners and what those refer to.
var (
	clusterKind     = capi.Cluster.GroupKind()
	classKind       = capi.ClusterClass.GroupKind()
	machineKind     = capi.Machine.GroupKind()
	healthCheckKind = capi.HealthCheck.GroupKind()
	quotaKind       = capi.Quota.GroupKind()
	secretKind      = schema.GroupKind{Kind: "Secret"}
)

// These two make Machines, so the rules must know their fields, even though no webhook probes or records them.
var (
	machineSet = &kinds.Kind{
		GroupVersionKind: capi.MachineSet, Role: kinds.Workers, Cloner: kinds.ByMachineSet, MachineLabel: clusterv1.MachineSetNameLabel,
		ClusterName: "spec.clusterName", Replicas: "spec.replicas", Selector: "spec.selector", KubernetesVersion: "spec.template.spec.version",
		MachineTemplate: "spec.template", InfrastructureRef: "spec.template.spec.infrastructureRef", BootstrapRef: "spec.template.spec.bootstrap.configRef",
	}
	machinePool = &kinds.Kind{
		GroupVersionKind: capi.MachinePool, Role: kinds.Workers, MachineLabel: clusterv1.MachinePoolNameLabel,
		ClusterName: "spec.clusterName", Replicas: "spec.replicas", KubernetesVersion: "spec.template.spec.version",
		MachineTemplate: "spec.template", InfrastructureRef: "spec.template.spec.infrastructureRef", BootstrapRef: "spec.template.spec.bootstrap.configRef",
	}
)

// ownerKinds are all the kinds that make Machines.
func ownerKinds() []*kinds.Kind {
	all := kinds.All()
	for _, kind := range []*kinds.Kind{machinePool, machineSet} {
		if kinds.Preferred(kind.GroupKind()) == nil {
			all = append(all, kind)
		}
	}
	return all
}

// ownerKind describes an owner. It is nil for any other object, and for a MachineSet that a MachineDeployment controls.
func ownerKind(object *unstructured.Unstructured) *kinds.Kind {
	switch kind := object.GroupVersionKind(); {
	case kind == machinePool.GroupVersionKind:
		return machinePool
	case kind == machineSet.GroupVersionKind && len(ownerNames(object, kinds.MachineDeployment.Kind)) > 0:
		return nil
	case kind == machineSet.GroupVersionKind:
		return machineSet
	default:
		return kinds.Of(kind)
	}
}

// ownerNames are the names in an object's owner references to one kind, in their order.
func ownerNames(object *unstructured.Unstructured, kind string) (names []string) {
	for _, ref := range object.GetOwnerReferences() {
		if ref.Kind == kind {
			names = append(names, ref.Name)
		}
	}
	return names
}

func isTemplate(kind schema.GroupKind) bool {
	return strings.HasSuffix(kind.Kind, clusterv1.TemplateSuffix)
}

// isControlPlane holds for the control planes of every provider: they share one group.
func isControlPlane(kind schema.GroupKind) bool {
	return kind.Group == controlplanev1.GroupVersion.Group && !isTemplate(kind)
}

// The paths that the contract fixes for every control plane, and those of a Cluster.
const (
	controlPlaneVersion kinds.Path = "spec.version"
	controlPlaneRef     kinds.Path = "spec.controlPlaneRef"
	infrastructureRef   kinds.Path = "spec.infrastructureRef"
	topology            kinds.Path = "spec.topology"
	topologyVersion     kinds.Path = "spec.topology.version"
	classRef            kinds.Path = "spec.topology.classRef"
)

// valueAt is a field's value. It is zero if the object is nil, the path is empty, or the field is missing or of another type.
func valueAt[T any](object *unstructured.Unstructured, path kinds.Path) (value T) {
	if object != nil && path != "" {
		value, _ = path.In(object.Object).(T)
	}
	return value
}

// itemsAt are the objects in a list, each at its own index.
func itemsAt(object *unstructured.Unstructured, path kinds.Path) (items []*unstructured.Unstructured) {
	for _, item := range valueAt[[]any](object, path) {
		fields, _ := item.(map[string]any)
		items = append(items, &unstructured.Unstructured{Object: fields})
	}
	return items
}

// titles names the first few objects. A thousand owners can share one template.
func titles(objects []*unstructured.Unstructured) string {
	const most = 3
	var names []string
	for _, object := range objects[:min(len(objects), most)] {
		names = append(names, KeyOf(object).String())
	}
	if len(objects) > most {
		names = slices.Concat(names, []string{"others"})
	}
	return sentenceList(names)
}

// sentenceList joins words as "a, b and c".
func sentenceList(words []string) string {
	if len(words) < 2 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:len(words)-1], ", ") + " and " + words[len(words)-1]
}
