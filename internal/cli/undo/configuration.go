package undo

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
)

// configuration is what a manager would apply to turn before into after: all
// that it holds now, lest that be removed, and all that changes. The library
// for this needs the schema, which a caller may not be allowed to read.
func configuration(manager metav1.ManagedFieldsEntry, before, after *unstructured.Unstructured) *unstructured.Unstructured {
	applied := &unstructured.Unstructured{Object: selectMembers(capi.ManagedFields(manager).Map(), before.Object, after.DeepCopy().Object)}
	applied.SetGroupVersionKind(before.GroupVersionKind())
	applied.SetNamespace(before.GetNamespace())
	applied.SetName(before.GetName())
	applied.SetResourceVersion(before.GetResourceVersion())
	return applied
}

// held is one level of a managed fields tree. Its keys start with f: for a
// member of an object, and with k: or v: for an item of a list.
type held = map[string]gjson.Result

func selectMembers(fields held, before, after map[string]any) map[string]any {
	selected := map[string]any{}
	for name, value := range after {
		tree, holds := fields["f:"+name]
		if !holds && reflect.DeepEqual(before[name], value) {
			continue
		}
		below := tree.Map()
		switch value := value.(type) {
		case map[string]any:
			// An object that is held with nothing below it is atomic.
			if old, _ := before[name].(map[string]any); !holds || len(below) > 0 {
				if members := selectMembers(below, old, value); len(members) > 0 {
					selected[name] = members
				}
				continue
			}
		case []any:
			if old, _ := before[name].([]any); len(below) > 0 {
				selected[name] = selectItems(below, old, value)
				continue
			}
		}
		selected[name] = value
	}
	return selected
}

func selectItems(items held, before, after []any) []any {
	var selected []any
	for _, item := range after {
		keep := !slices.ContainsFunc(before, func(old any) bool { return reflect.DeepEqual(old, item) })
		for key, tree := range items {
			if value, isSet := strings.CutPrefix(key, "v:"); isSet && value == jsonOf(item) {
				keep = true
			} else if identity, isMap := strings.CutPrefix(key, "k:"); isMap && identifies(identity, item) {
				var old map[string]any
				if i := slices.IndexFunc(before, func(old any) bool { return identifies(identity, old) }); i >= 0 {
					old = before[i].(map[string]any)
				}
				keep, item = true, selectMembers(tree.Map(), old, item.(map[string]any))
				break
			}
		}
		if keep {
			selected = append(selected, item)
		}
	}
	return selected
}

// identifies reports whether an item has the key fields in identity, a JSON object.
func identifies(identity string, item any) bool {
	members, isObject := item.(map[string]any)
	for name, value := range gjson.Parse(identity).Map() {
		if value.Raw != jsonOf(members[name]) {
			return false
		}
	}
	return isObject
}

func jsonOf(value any) string {
	text, _ := json.Marshal(value) // It was decoded from JSON.
	return string(text)
}
