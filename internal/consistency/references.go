package consistency

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// reference is a field that names another object.
type reference struct {
	field  kinds.Path
	target Key
}

// Targets are the objects that one refers to, each once. A Machine's are its Cluster and its controller.
func Targets(object *unstructured.Unstructured) (targets []Key) {
	for _, ref := range references(object) {
		if !slices.Contains(targets, ref.target) {
			targets = append(targets, ref.target)
		}
	}
	return targets
}

func references(object *unstructured.Unstructured) (refs []reference) {
	switch kind, owner := KeyOf(object).GroupKind, ownerKind(object); {
	case owner != nil:
		refs = append(templateRefs(object), clusterRef(object, owner.ClusterName))
	case kind == clusterKind:
		class := Key{classKind, cmp.Or(valueAt[string](object, classRef.Child("namespace")), object.GetNamespace()), valueAt[string](object, classRef.Child("name"))}
		refs = []reference{refAt(object, controlPlaneRef), refAt(object, infrastructureRef), {classRef.Child("name"), class}}
	case kind == classKind:
		refs = classRefs(object)
	case kind == healthCheckKind:
		refs = []reference{clusterRef(object, "spec.clusterName")}
	case kind == machineKind:
		refs = []reference{clusterRef(object, "spec.clusterName")}
		if controller := metav1.GetControllerOf(object); controller != nil {
			controllerKind := schema.FromAPIVersionAndKind(controller.APIVersion, controller.Kind).GroupKind()
			refs = append(refs, reference{"metadata.ownerReferences", Key{controllerKind, object.GetNamespace(), controller.Name}})
		}
	}
	return defined(refs)
}

// templateRefs are an owner's references to what describes its Machines.
func templateRefs(owner *unstructured.Unstructured) []reference {
	kind := ownerKind(owner)
	return defined([]reference{refAt(owner, kind.InfrastructureRefIn(owner.Object)), refAt(owner, kind.BootstrapRef)})
}

func classRefs(class *unstructured.Unstructured) []reference {
	refs := []reference{
		refAt(class, "spec.infrastructure.templateRef"),
		refAt(class, "spec.controlPlane.templateRef"),
		refAt(class, "spec.controlPlane.machineInfrastructure.templateRef"),
	}
	for _, pools := range []kinds.Path{"spec.workers.machineDeployments", "spec.workers.machinePools"} {
		for _, pool := range itemsAt(class, pools) {
			for _, path := range []kinds.Path{"infrastructure.templateRef", "bootstrap.templateRef"} {
				target := refAt(pool, path).target
				target.Namespace = class.GetNamespace()
				refs = append(refs, reference{pools, target})
			}
		}
	}
	return refs
}

// refAt takes nil.
func refAt(object *unstructured.Unstructured, path kinds.Path) reference {
	ref := capi.RefIn(valueAt[map[string]any](object, path))
	return reference{path.Child("name"), Key{ref.GroupKind(), valueAt[string](object, "metadata.namespace"), ref.Name}}
}

func clusterRef(object *unstructured.Unstructured, path kinds.Path) reference {
	return reference{path, Key{clusterKind, object.GetNamespace(), valueAt[string](object, path)}}
}

func defined(refs []reference) []reference {
	return slices.DeleteFunc(refs, func(ref reference) bool { return ref.target.Name == "" || ref.target.Kind == "" })
}
