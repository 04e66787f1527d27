// Package secrets puts digests in place of the values in a spec that may be
// secret, and finds the values again in other objects.
package secrets

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

const prefix = "digest:"

// Conceal returns a copy of decoded JSON in which each value that may be a secret is a digest.
func Conceal(value any) any { return conceal("", value, false) }

// conceal takes the name of the member that holds value, and whether a name above it suggests a secret.
func conceal(name string, value any, secret bool) any {
	switch value := value.(type) {
	case map[string]any:
		return concealObject(name, value, secret)
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = conceal(name, item, secret)
		}
		return items
	case string:
		// A user's own text must never be taken for a digest.
		if secret && !tellsNothing(value) || strings.HasPrefix(value, prefix) || looksSecret(name, value) {
			return digest(value)
		}
	case int64, float64:
		if secret {
			return digest(value)
		}
	}
	return value
}

func concealObject(name string, object map[string]any, secret bool) map[string]any {
	if isReference(name, object) {
		secret = false
	}
	itemName, _ := object["name"].(string)
	target, isPatch := object["path"].(string)
	isPatch = isPatch && name == "jsonPatches"

	members := make(map[string]any, len(object))
	for key, member := range object {
		switch {
		case isPatch && key == "value":
			members[key] = conceal(path.Base(target), member, writesSecret(target))
		case isPatch && key == "valueFrom":
			members[key] = concealPatchSource(target, member)
		// Labels are public in every object that has them, and a schema's own words are no values.
		case name == "labels", key == "type", key == "description":
			members[key] = conceal(key, member, false)
		case key == "value", key == "schema":
			members[key] = conceal(key, member, secret || suggestsSecret(itemName))
		default:
			members[key] = conceal(key, member, secret || suggestsSecret(key))
		}
	}
	return members
}

// concealPatchSource keeps a patch's template readable, though it has several lines, unless it may write a secret.
func concealPatchSource(target string, source any) any {
	members, _ := source.(map[string]any)
	template, isTemplate := members["template"].(string)
	if !isTemplate {
		return Conceal(source)
	}
	members = maps.Clone(members)
	if writesSecret(target) || templateHoldsSecret(template) || strings.HasPrefix(template, prefix) {
		members["template"] = digest(template)
	}
	return members
}

func digest(value any) string {
	text, _ := json.Marshal(value) // It was decoded from JSON.
	return fmt.Sprintf("%s%.16x", prefix, sha256.Sum256(text))
}

// Known are values by their digests.
type Known map[string]any

// Add takes in every text and number of decoded JSON.
func (k Known) Add(value any) {
	switch value := value.(type) {
	case map[string]any:
		for _, member := range value {
			k.Add(member)
		}
	case []any:
		for _, item := range value {
			k.Add(item)
		}
	case string, int64, float64:
		k[digest(value)] = value
	}
}

// Reveal undoes [Conceal] in a copy of value, which lies at the path at. Missing are the paths of the digests that are not known.
func (k Known) Reveal(at string, value any) (revealed any, missing []string) {
	switch value := value.(type) {
	case map[string]any:
		members := make(map[string]any, len(value))
		for _, name := range slices.Sorted(maps.Keys(value)) {
			member, below := k.Reveal(strings.TrimPrefix(at+"."+name, "."), value[name])
			members[name], missing = member, append(missing, below...)
		}
		return members, missing
	case []any:
		items := make([]any, len(value))
		for i := range value {
			item, below := k.Reveal(fmt.Sprintf("%s[%d]", at, i), value[i])
			items[i], missing = item, append(missing, below...)
		}
		return items, missing
	case string:
		if known, found := k[value]; found {
			return known, nil
		} else if strings.HasPrefix(value, prefix) {
			return value, []string{at}
		}
	}
	return value, nil
}
