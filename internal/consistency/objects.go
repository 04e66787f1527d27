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

// machinePool makes Machines, so the rules must know its fields, even though it clones nothing.
var machinePool = &kinds.Kind{
	GroupVersionKind: capi.MachinePool, Role: kinds.Workers, MachineLabel: clusterv1.MachinePoolNameLabel,
	ClusterName: "spec.clusterName", Replicas: "spec.replicas", KubernetesVersion: "spec.template.spec.version",
	MachineTemplate: "spec.template", InfrastructureRef: "spec.template.spec.infrastructureRef", BootstrapRef: "spec.template.spec.bootstrap.configRef",
}

// ownerKinds are all the kinds that make Machines.
func ownerKinds() []*kinds.Kind { return append(kinds.All(), machinePool) }

// ownerKind is capi.KindOf, and describes a MachinePool too.
func ownerKind(object *unstructured.Unstructured) *kinds.Kind {
	if object.GroupVersionKind() == machinePool.GroupVersionKind {
		return machinePool
	}
	return capi.KindOf(object)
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
