package consistency

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/text"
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

// ownerKinds are all the kinds that make Machines.
func ownerKinds() []*kinds.Kind { return append(kinds.All(), kinds.MachinePool) }

// ownerKind is capi.KindOf, and describes a MachinePool too.
func ownerKind(object *unstructured.Unstructured) *kinds.Kind {
	if object.GroupVersionKind() == kinds.MachinePool.GroupVersionKind {
		return kinds.MachinePool
	}
	return capi.KindOf(object)
}

// isControlPlane also holds for a control plane that has no Machines.
func isControlPlane(kind schema.GroupKind) bool { return kinds.ControlPlaneOf(kind) != nil }

// versionField is where a control plane asks for its version of Kubernetes. A kind that we do not know has it where the contract says.
func versionField(controlPlane schema.GroupKind) kinds.Path {
	if kind := kinds.ControlPlaneOf(controlPlane); kind != nil {
		return kind.KubernetesVersion
	}
	return "spec.version"
}

// The fields of a Cluster.
const (
	controlPlaneRef   kinds.Path = "spec.controlPlaneRef"
	infrastructureRef kinds.Path = "spec.infrastructureRef"
	topology          kinds.Path = "spec.topology"
	topologyVersion   kinds.Path = "spec.topology.version"
	classRef          kinds.Path = "spec.topology.classRef"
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
	return text.Few(names, most+1)
}
