package graph

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Reference is a field that names another object.
type Reference struct {
	Field  kinds.Path
	Target Key
}

// Targets are the objects that one refers to, each once. A Machine's are its Cluster and its controller.
func Targets(object *unstructured.Unstructured) (targets []Key) {
	for _, ref := range References(object) {
		if !slices.Contains(targets, ref.Target) {
			targets = append(targets, ref.Target)
		}
	}
	return targets
}

// References are the fields in which an object names another.
func References(object *unstructured.Unstructured) (refs []Reference) {
	switch kind, owner := KeyOf(object).GroupKind, OwnerKind(object); {
	case owner != nil:
		refs = append(TemplateRefs(object), clusterRef(object, owner.ClusterName))
	case kind == ClusterKind:
		namespace := cmp.Or(ValueAt[string](object, classRef.Child("namespace")), object.GetNamespace())
		class := Key{ClassKind, namespace, ValueAt[string](object, classRef.Child("name"))}
		refs = []Reference{ReferenceAt(object, ControlPlaneRef), ReferenceAt(object, InfrastructureRef), {classRef.Child("name"), class}}
	case kind == ClassKind:
		refs = classRefs(object)
	case kind == HealthCheckKind:
		refs = []Reference{clusterRef(object, "spec.clusterName")}
	case kind == MachineKind:
		refs = []Reference{clusterRef(object, "spec.clusterName"), {"metadata.ownerReferences", ControllerOf(object)}}
	}
	return Defined(refs)
}

// ControllerOf is zero for an object that has none. It ignores the UID, since Cluster API gives a control plane its Machines by name.
func ControllerOf(object metav1.Object) Key {
	ref := metav1.GetControllerOfNoCopy(object)
	if ref == nil {
		return Key{}
	}
	return Key{schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind(), object.GetNamespace(), ref.Name}
}

// TemplateRefs are an owner's references to what describes its Machines.
func TemplateRefs(owner *unstructured.Unstructured) []Reference {
	kind := OwnerKind(owner)
	return Defined([]Reference{ReferenceAt(owner, kind.InfrastructureRefIn(owner.Object)), ReferenceAt(owner, kind.BootstrapRef)})
}

func classRefs(class *unstructured.Unstructured) []Reference {
	refs := []Reference{
		ReferenceAt(class, "spec.infrastructure.templateRef"),
		ReferenceAt(class, "spec.controlPlane.templateRef"),
		ReferenceAt(class, "spec.controlPlane.machineInfrastructure.templateRef"),
	}
	for _, pools := range []kinds.Path{"spec.workers.machineDeployments", "spec.workers.machinePools"} {
		for _, pool := range ItemsAt(class, pools) {
			for _, path := range []kinds.Path{"infrastructure.templateRef", "bootstrap.templateRef"} {
				target := ReferenceAt(pool, path).Target
				target.Namespace = class.GetNamespace()
				refs = append(refs, Reference{pools, target})
			}
		}
	}
	return refs
}

// ReferenceAt returns the reference at path, or an empty one if object is nil.
func ReferenceAt(object *unstructured.Unstructured, path kinds.Path) Reference {
	ref := capi.RefIn(ValueAt[map[string]any](object, path))
	return Reference{path.Child("name"), Key{ref.GroupKind(), ValueAt[string](object, "metadata.namespace"), ref.Name}}
}

func clusterRef(object *unstructured.Unstructured, path kinds.Path) Reference {
	return Reference{path, Key{ClusterKind, object.GetNamespace(), ValueAt[string](object, path)}}
}

// Defined leaves out the references that name nothing.
func Defined(refs []Reference) []Reference {
	return slices.DeleteFunc(refs, func(ref Reference) bool { return ref.Target.Name == "" || ref.Target.Kind == "" })
}
