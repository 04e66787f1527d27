package check

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/apply"
	"github.com/capiguard/capiguard/internal/fields"
	"github.com/capiguard/capiguard/internal/report"
)

// differingSpecs is differingValues for the specs of two objects.
func differingSpecs(from, to *unstructured.Unstructured) []report.Value {
	return differingValues("spec", fields.At(from.Object, "spec"), fields.At(to.Object, "spec"))
}

// differingValues is [fields.Diff] for a plan.
func differingValues(path string, from, to fields.Node) (values []report.Value) {
	for _, c := range fields.Diff(path, from, to) {
		before, after := report.Side{Value: c.From.Value, Class: c.From.Class()}, report.Side{Value: c.To.Value, Class: c.To.Class()}
		if c.Reordered {
			before, after = report.Side{Value: report.Note("(one order)")}, report.Side{Value: report.Note("(another)")}
		}
		values = append(values, report.Value{Field: c.Field, Before: before, After: after})
	}
	return values
}

// changedValues are the labels, annotations and fields of the spec in which two objects differ.
func changedValues(before, after *unstructured.Unstructured) []report.Value {
	metadata := func(object *unstructured.Unstructured) fields.Node {
		written := apply.Content(object)
		for _, key := range []string{
			corev1.LastAppliedConfigAnnotation, "cluster.x-k8s.io/conversion-data",
			history.Annotation, history.RevisionAnnotation, history.BootstrapAnnotation,
		} {
			unstructured.RemoveNestedField(written.Object, "metadata", "annotations", key)
		}
		unstructured.RemoveNestedField(written.Object, "metadata", "namespace")
		return fields.At(written.Object, "metadata")
	}
	return append(differingSpecs(before, after), differingValues("metadata", metadata(before), metadata(after))...)
}

// fieldsOf names the first few values.
func fieldsOf(values []report.Value) (names []string) {
	const most = 5
	for i, value := range values {
		if i == most {
			return append(names, fmt.Sprintf("and %d more", len(values)-i))
		}
		names = append(names, value.Field)
	}
	return names
}
