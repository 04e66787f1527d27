package undo

import (
	"encoding/json"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/kinds"
)

// with returns a copy of an object with some changes made.
func with(object *unstructured.Unstructured, changes ...history.Change) *unstructured.Unstructured {
	object = object.DeepCopy()
	for _, change := range changes {
		_ = change.Apply(object.Object) // Each has a path, and a value that we have encoded.
	}
	return object
}

func annotate(object *unstructured.Unstructured, key, value string) {
	object.SetAnnotations(labels.Merge(object.GetAnnotations(), labels.Set{key: value}))
}

// objectAt returns a field that is an object, and adds it if need be.
func objectAt(object map[string]any, path kinds.Path) map[string]any {
	for _, name := range path.Names() {
		if _, ok := object[name].(map[string]any); !ok {
			object[name] = map[string]any{}
		}
		object = object[name].(map[string]any)
	}
	return object
}

// itemWith returns the item of a list whose key has a value, or nil.
func itemWith(list any, key string, value any) map[string]any {
	items, _ := list.([]any)
	for _, item := range items {
		if item, _ := item.(map[string]any); item[key] == value {
			return item
		}
	}
	return nil
}

func valueAt(object map[string]any, path ...string) json.RawMessage {
	value, _, _ := unstructured.NestedFieldNoCopy(object, path...)
	return encode(value)
}

// encode gives nil for a field that is not set.
func encode(decoded any) (text json.RawMessage) {
	if decoded != nil {
		text, _ = json.Marshal(decoded)
	}
	return text
}

func unquoted(text json.RawMessage) string { return strings.Trim(string(text), `"`) }
