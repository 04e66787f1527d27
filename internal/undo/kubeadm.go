package undo

import (
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/kinds"
)

// permanentSections are the parts of a KubeadmControlPlane that Cluster API's webhook lets a write add, but not remove.
// The schema refuses an empty one, so each has a field that says only what would hold without it. Children come before their parent.
var permanentSections = []struct {
	section, field kinds.Path
	value          any
}{
	// Cluster API fills in these defaults before it compares a Machine, so they replace none.
	{"spec.kubeadmConfigSpec.initConfiguration", "nodeRegistration.imagePullPolicy", "IfNotPresent"},
	{"spec.kubeadmConfigSpec.joinConfiguration", "nodeRegistration.imagePullPolicy", "IfNotPresent"},
	// This is kubeadm's default. Cluster API has none in this section, so it replaces a Machine that was made without it.
	{"spec.kubeadmConfigSpec.clusterConfiguration", "certificateValidityPeriodDays", int64(365)},
	{"spec.kubeadmConfigSpec", "format", "cloud-config"},
}

// keepPermanentSections adds to then, with only a default in it, each permanent section that only now has. It returns the added fields.
func keepPermanentSections(now, then map[string]any) (added []kinds.Path) {
	for _, permanent := range permanentSections {
		earlier, _ := permanent.section.In(then).(map[string]any)
		if len(earlier) > 0 || permanent.section.In(now) == nil {
			continue
		}
		field := permanent.section.Child(permanent.field)
		if unstructured.SetNestedField(then, permanent.value, field.Names()...) == nil {
			added = append(added, field)
		}
	}
	return added
}

// withoutKeptSections returns a copy of an object without the sections that hold only what keepPermanentSections adds, and their paths.
// No applier may take those for its own: its next apply of a file that lacks one would try to remove it, and be refused.
func withoutKeptSections(object *unstructured.Unstructured) (_ *unstructured.Unstructured, kept []kinds.Path) {
	object = object.DeepCopy()
	for _, permanent := range permanentSections {
		onlyDefault := map[string]any{}
		_ = unstructured.SetNestedField(onlyDefault, permanent.value, permanent.field.Names()...) // The map is empty.
		section, exists := permanent.section.In(object.Object).(map[string]any)
		if reflect.DeepEqual(section, onlyDefault) || exists && len(section) == 0 && kept != nil {
			unstructured.RemoveNestedField(object.Object, permanent.section.Names()...)
			kept = append(kept, permanent.section)
		}
	}
	return object, kept
}
