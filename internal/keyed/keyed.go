// Package keyed rewrites decoded JSON so that a merge patch between two values
// is exact, and holds only the items of a list that differ.
//
// A list whose items each have a key becomes an object with a member "[KEY]"
// for each. An item names the one before it in "$after". An object that a merge
// patch or this scheme would misread becomes {"$json": TEXT}.
package keyed

import (
	"encoding/json"
	"strings"

	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// After is the member that keeps a list's order.
	After   = "$after"
	wrapped = "$json"
)

// keys are the members by which Cluster API's lists name their items, in the order in which to try them.
var keys = []string{"name", "class", "path"}

// Encode returns the keyed form of a value, which it leaves as it is.
func Encode(value any) any {
	switch value := value.(type) {
	case map[string]any:
		if needsWrapping(value) {
			text, _ := json.Marshal(value) // It was decoded from JSON.
			return map[string]any{wrapped: string(text)}
		}
		members := make(map[string]any, len(value))
		for name, member := range value {
			members[name] = Encode(member)
		}
		return members
	case []any:
		return encodeList(value)
	default:
		return value
	}
}

// needsWrapping finds a null, which in a merge patch means "remove", and a name that looks like one of ours.
func needsWrapping(object map[string]any) bool {
	for name, member := range object {
		if member == nil || IsItem(name) || name == After || name == wrapped {
			return true
		}
	}
	return false
}

func encodeList(list []any) any {
	items := make([]any, len(list))
	for i, item := range list {
		items[i] = Encode(item)
	}
	names := namesOf(items)
	if names == nil {
		return items
	}
	members := make(map[string]any, len(items))
	for i, item := range items {
		members[names[i]] = item
		if i > 0 {
			item.(map[string]any)[After] = names[i-1]
		}
	}
	return members
}

// namesOf is nil unless one key tells all items apart.
func namesOf(items []any) []string {
	for _, key := range keys {
		var names []string
		for _, item := range items {
			members, _ := item.(map[string]any)
			if name, ok := members[key].(string); ok {
				names = append(names, "["+name+"]")
			}
		}
		if len(sets.New(names...)) == len(items) {
			return names
		}
	}
	return nil
}

// IsItem reports whether a member's name is that of a list's item.
func IsItem(name string) bool { return strings.HasPrefix(name, "[") }

// KeyOf returns the member that gives an item its name, or "".
func KeyOf(name string, item map[string]any) string {
	for _, key := range keys {
		if text, isText := item[key].(string); isText && name == "["+text+"]" {
			return key
		}
	}
	return ""
}

// Decode undoes [Encode]. It takes any value.
func Decode(value any) any {
	switch value := value.(type) {
	case map[string]any:
		if text, ok := value[wrapped].(string); ok {
			var object map[string]any
			_ = utiljson.Unmarshal([]byte(text), &object) // Only an edit by hand can have broken it.
			return object
		}
		if order := Order(value); order != nil {
			items := make([]any, len(order))
			for i, name := range order {
				items[i] = Decode(value[name])
			}
			return items
		}
		members := make(map[string]any, len(value))
		for name, member := range value {
			if name != After {
				members[name] = Decode(member)
			}
		}
		return members
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = Decode(item)
		}
		return items
	default:
		return value
	}
}

// Order names the items of a keyed list, first to last. It is nil for any other object.
func Order(list map[string]any) (order []string) {
	next, left := map[string]string{}, sets.New[string]()
	for name, item := range list {
		if IsItem(name) {
			members, _ := item.(map[string]any)
			before, _ := members[After].(string)
			next[before] = max(next[before], name)
			left.Insert(name)
		}
	}
	for name := next[""]; left.Has(name); name = next[name] {
		order = append(order, name)
		left.Delete(name)
	}
	// A damaged chain loses the order, but no item.
	return append(order, sets.List(left)...)
}

// IsWrapped reports whether an object stands for another that is kept as text.
func IsWrapped(object map[string]any) bool { return object[wrapped] != nil }
