package capi

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/kinds"
)

// Ref names an object in the namespace of the one that refers to it.
type Ref = clusterv1.ContractVersionedObjectReference

// RefTo is the reference that names object.
func RefTo(object *unstructured.Unstructured) Ref {
	return Ref{APIGroup: object.GroupVersionKind().Group, Kind: object.GetKind(), Name: object.GetName()}
}

// ClusterRef is the reference that names a Cluster.
func ClusterRef(name string) Ref { return Ref{APIGroup: Cluster.Group, Kind: Cluster.Kind, Name: name} }

// RefAt is the reference in a field of an untyped object, in either contract's form. It is zero if there is none.
func RefAt(object *unstructured.Unstructured, path kinds.Path) Ref {
	fields, _ := path.In(object.Object).(map[string]any)
	return RefIn(fields)
}

// RefIn reads a decoded reference, which has either an apiGroup or an apiVersion.
func RefIn(fields map[string]any) Ref {
	part := func(name string) string {
		value, _ := fields[name].(string)
		return value
	}
	group := cmp.Or(part("apiGroup"), schema.FromAPIVersionAndKind(part("apiVersion"), "").Group)
	return Ref{APIGroup: group, Kind: part("kind"), Name: part("name")}
}

// StringAt is a string field of an untyped object, or "".
func StringAt(object *unstructured.Unstructured, path kinds.Path) string {
	value, _ := path.In(object.Object).(string)
	return value
}

// KindOf describes an owner. It is nil for any other object, such as a
// MachineDeployment's MachineSet, or a control plane that has no machines.
func KindOf(object *unstructured.Unstructured) *kinds.Kind {
	kind := kinds.Of(object.GroupVersionKind())
	if kind == nil || kind.InfrastructureRefIn(object.Object) == "" || kind.PartOf != nil && kind.IsPart(object.GetOwnerReferences()) {
		return nil
	}
	return kind
}

// fieldsOf is KindOf, but gives an object that is no owner a kind with no fields.
func fieldsOf(object *unstructured.Unstructured) *kinds.Kind {
	return cmp.Or(KindOf(object), &kinds.Kind{})
}

// InfrastructureRef names an owner's infrastructure template.
func InfrastructureRef(owner *unstructured.Unstructured) Ref {
	return RefAt(owner, fieldsOf(owner).InfrastructureRefIn(owner.Object))
}

// BootstrapRef names an owner's bootstrap template. It is zero for an owner
// that has its bootstrap configuration inline, or in a ready-made Secret.
func BootstrapRef(owner *unstructured.Unstructured) Ref {
	return RefAt(owner, fieldsOf(owner).BootstrapRef)
}

// TemplateRefs are the templates that an owner refers to.
func TemplateRefs(owner *unstructured.Unstructured) []Ref {
	return slices.DeleteFunc([]Ref{InfrastructureRef(owner), BootstrapRef(owner)}, func(ref Ref) bool { return ref.Name == "" })
}

// KubernetesVersion is the version that an owner asks for, or "".
func KubernetesVersion(owner *unstructured.Unstructured) string {
	return StringAt(owner, fieldsOf(owner).KubernetesVersion)
}

// ClusterName is the Cluster that an owner says it belongs to. A control plane
// says so in an owner reference, once Cluster API has adopted it. Until then only a topology's says so, in a label.
func ClusterName(owner *unstructured.Unstructured) string {
	if path := fieldsOf(owner).ClusterName; path != "" {
		return StringAt(owner, path)
	}
	for _, ref := range owner.GetOwnerReferences() {
		if ref.Kind == Cluster.Kind {
			return ref.Name
		}
	}
	if TopologyOwned(owner) {
		return owner.GetLabels()[clusterv1.ClusterNameLabel]
	}
	return ""
}

// OwnerPaused reports whether an owner itself is paused.
func OwnerPaused(owner *unstructured.Unstructured) bool {
	return fieldsOf(owner).Paused.In(owner.Object) == true || HasPausedAnnotation(owner)
}

// PausedObject names what keeps Cluster API from acting on an owner: the owner
// itself, or its Cluster, which may be nil. It is "" if neither is paused.
func PausedObject(owner *unstructured.Unstructured, cluster *clusterv1.Cluster) string {
	switch {
	case ClusterPaused(cluster):
		return Cluster.Kind + " " + cluster.Name
	case OwnerPaused(owner):
		return Title(owner)
	default:
		return ""
	}
}

// Conditions are those in an untyped object's status.
func Conditions(object *unstructured.Unstructured) []metav1.Condition {
	var status struct {
		Conditions []metav1.Condition `json:"conditions"`
	}
	fields, _ := object.Object["status"].(map[string]any)
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &status) // The schema has checked them.
	return status.Conditions
}

// SameVersion reports whether a Machine has the version that its owner asks for. Some
// control planes add their own build, as in v1.34.3+k0s.0, to a version that has none.
func SameVersion(ofMachine, ofOwner string) bool {
	return ofMachine == ofOwner || strings.HasPrefix(ofMachine, ofOwner+"+")
}

// RequireOwnerIfOfThatKind says why an object that has the kind of an owner is none. It is nil for any other object.
func RequireOwnerIfOfThatKind(object *unstructured.Unstructured) error {
	switch kind := kinds.Of(object.GroupVersionKind()); {
	case kind == nil || KindOf(object) != nil:
		return nil
	case kind.PartOf != nil:
		return fmt.Errorf("%s belongs to a %s: name that one", Short(object), kind.PartOf.Kind)
	default:
		return fmt.Errorf("%s has no machines, so there is nothing to probe, record or count: name its Cluster", Short(object))
	}
}
