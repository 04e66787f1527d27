package graph

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// The kinds of a graph, besides owners and what those refer to.
var (
	ClusterKind     = capi.Cluster.GroupKind()
	ClassKind       = capi.ClusterClass.GroupKind()
	MachineKind     = capi.Machine.GroupKind()
	HealthCheckKind = capi.HealthCheck.GroupKind()
	QuotaKind       = capi.Quota.GroupKind()
	SecretKind      = schema.GroupKind{Kind: "Secret"}
)

// OwnerKinds are all the kinds that make Machines.
func OwnerKinds() []*kinds.Kind { return append(kinds.All(), kinds.MachinePool) }

// OwnerKind is capi.KindOf, and describes a MachinePool too.
func OwnerKind(object *unstructured.Unstructured) *kinds.Kind {
	if object.GroupVersionKind() == kinds.MachinePool.GroupVersionKind {
		return kinds.MachinePool
	}
	return capi.KindOf(object)
}

// IsControlPlane also holds for a control plane that has no Machines.
func IsControlPlane(kind schema.GroupKind) bool { return kinds.ControlPlaneOf(kind) != nil }

// VersionField is where a control plane asks for its version of Kubernetes. A kind that we do not know has it where the contract says.
func VersionField(controlPlane schema.GroupKind) kinds.Path {
	if kind := kinds.ControlPlaneOf(controlPlane); kind != nil {
		return kind.KubernetesVersion
	}
	return "spec.version"
}

// The fields of a Cluster.
const (
	ControlPlaneRef   kinds.Path = "spec.controlPlaneRef"
	InfrastructureRef kinds.Path = "spec.infrastructureRef"
	Topology          kinds.Path = "spec.topology"
	TopologyVersion   kinds.Path = "spec.topology.version"
	classRef          kinds.Path = "spec.topology.classRef"
)

// ValueAt is a field's value. It is zero if the object is nil, the path is empty, or the field is missing or of another type.
func ValueAt[T any](object *unstructured.Unstructured, path kinds.Path) (value T) {
	if object != nil && path != "" {
		value, _ = path.In(object.Object).(T)
	}
	return value
}

// ItemsAt are the objects in a list, each at its own index.
func ItemsAt(object *unstructured.Unstructured, path kinds.Path) (items []*unstructured.Unstructured) {
	for _, item := range ValueAt[[]any](object, path) {
		fields, _ := item.(map[string]any)
		items = append(items, &unstructured.Unstructured{Object: fields})
	}
	return items
}
