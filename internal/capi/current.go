package capi

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Current returns an object's condition if that is about its present spec, or else nil.
func Current(object *unstructured.Unstructured, conditionType string) *metav1.Condition {
	return CurrentOf(object, Conditions(object), conditionType)
}

// CurrentOf is Current for an object whose conditions are at hand.
func CurrentOf(object metav1.Object, conditions []metav1.Condition, conditionType string) *metav1.Condition {
	return IfCurrent(object, meta.FindStatusCondition(conditions, conditionType))
}

// IfCurrent is the one rule for a stale condition. It returns nil for one that is about an earlier spec of object, and for nil.
func IfCurrent(object metav1.Object, condition *metav1.Condition) *metav1.Condition {
	if condition == nil || condition.ObservedGeneration != object.GetGeneration() {
		return nil
	}
	return condition
}

// SameSpec reports whether a verdict on one reading of an object holds for another.
func SameSpec(a, b metav1.Object) bool {
	return a.GetUID() == b.GetUID() && a.GetGeneration() == b.GetGeneration()
}
