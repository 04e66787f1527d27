package capi

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// CarryOver makes in a copy of target the changes that lead from before to after.
func CarryOver(before, after, target *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	from, errFrom := json.Marshal(before.Object)
	to, errTo := json.Marshal(after.Object)
	text, errText := json.Marshal(target.Object)
	changes, errChanges := jsonpatch.CreateMergePatch(from, to)
	merged, errMerged := jsonpatch.MergePatch(text, changes)
	result := &unstructured.Unstructured{}
	return result, errors.Join(errFrom, errTo, errText, errChanges, errMerged, utiljson.Unmarshal(merged, &result.Object))
}

// HeldFields are the fields that a field manager holds. An entry that cannot be read holds none.
func HeldFields(entry metav1.ManagedFieldsEntry) *fieldpath.Set {
	fields := fieldpath.NewSet()
	if entry.FieldsV1 == nil || fields.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())) != nil {
		return fieldpath.NewSet()
	}
	return fields
}

// Holds reports whether a field manager holds the field that names lead to, or anything below it.
func Holds(entry metav1.ManagedFieldsEntry, names ...string) bool {
	fields, held := HeldFields(entry), false
	for _, name := range names {
		step := fieldpath.FieldNameElement(name)
		fields, held = fields.WithPrefix(step), fields.Members.Has(step)
	}
	return held || !fields.Empty()
}

// LastSpecWrite is when an object was created or its spec last written, by the API server's clock. It can be too
// late, since a manager has one time for all its fields. A write that only removes a field leaves no time behind.
// Writes through the subresources in except do not count.
func LastSpecWrite(object metav1.Object, except ...string) time.Time {
	latest := object.GetCreationTimestamp().Time
	for _, entry := range object.GetManagedFields() {
		counts := entry.Subresource != "status" && !slices.Contains(except, entry.Subresource)
		if counts && entry.Time != nil && entry.Time.After(latest) && Holds(entry, "spec") {
			latest = entry.Time.Time
		}
	}
	return latest
}
