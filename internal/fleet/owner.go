package fleet

import (
	"encoding/json"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/preflight"
)

// Owner is an owner of any kind, packed for the cache. Decoded, even a stripped
// one takes several times the memory. One that comes from the cache must not be changed.
type Owner struct {
	metav1.TypeMeta
	// ObjectMeta says only which object this is and in which state, with the annotations that Strip keeps.
	metav1.ObjectMeta
	// Cluster is empty for a control plane that has not been adopted yet.
	Cluster   string
	Templates []capi.Ref
	// Admissible is its condition MachinesAdmissible, or nil.
	Admissible *metav1.Condition
	// IsPart is for an object that another owner controls, such as a MachineDeployment's MachineSet. Little is kept of it.
	// No selector can leave these out: one whose owner was deleted with --cascade=orphan keeps that owner's label.
	IsPart bool
	// makesNoMachines is for an object that has the kind of an owner and is none: see capi.KindOf.
	makesNoMachines bool
	// stripped is the JSON of what Untyped returns.
	stripped []byte
}

// NewOwner takes an owner apart. The argument is of no use afterwards.
func NewOwner(object *unstructured.Unstructured) *Owner {
	o := &Owner{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: object.GetNamespace(), Name: object.GetName(), UID: object.GetUID(),
			ResourceVersion: object.GetResourceVersion(), Generation: object.GetGeneration(), DeletionTimestamp: object.GetDeletionTimestamp(),
			Annotations: cachedAnnotationsOf(object.GetAnnotations()),
		},
		Cluster: capi.ClusterName(object), Templates: capi.TemplateRefs(object), makesNoMachines: capi.KindOf(object) == nil,
		Admissible: meta.FindStatusCondition(capi.Conditions(object), preflight.ConditionType).DeepCopy(),
	}
	o.SetGroupVersionKind(object.GroupVersionKind())
	if o.IsPart = kinds.Of(object.GroupVersionKind()).IsPart(object.GetOwnerReferences()); o.IsPart {
		delete(object.Object, "spec")
		delete(object.Object, "status")
		object.SetLabels(nil)
	}
	stripOwner(object)
	o.stripped, _ = json.Marshal(object.Object) // It was decoded from JSON.
	return o
}

// Key names the owner.
func (o *Owner) Key() graph.Key {
	return graph.Key{GroupKind: o.GroupVersionKind().GroupKind(), Namespace: o.Namespace, Name: o.Name}
}

// Untyped is enough of the owner to clone its templates and, of a control plane, to judge its convergence.
func (o *Owner) Untyped() *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	_ = utiljson.Unmarshal(o.stripped, &object.Object) // NewOwner encoded it.
	return object
}

// DeepCopyObject implements runtime.Object.
func (o *Owner) DeepCopyObject() runtime.Object {
	copied := *o
	o.DeepCopyInto(&copied.ObjectMeta)
	copied.Templates, copied.Admissible = slices.Clone(o.Templates), o.Admissible.DeepCopy()
	return &copied
}
