package policy

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
)

// Current returns an object's condition if that is about its present spec, or else nil.
func Current(object *unstructured.Unstructured, conditionType string) *metav1.Condition {
	condition := meta.FindStatusCondition(capi.Conditions(object), conditionType)
	if condition == nil || condition.ObservedGeneration != object.GetGeneration() {
		return nil
	}
	return condition
}

// SameSpec reports whether a verdict on one reading of an object holds for another.
func SameSpec(a, b metav1.Object) bool {
	return a.GetUID() == b.GetUID() && a.GetGeneration() == b.GetGeneration()
}
