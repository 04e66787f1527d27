package check

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/cli/check/report"
	"github.com/capiguard/capiguard/internal/text"
)

// secretPath matches the paths whose values a plan must not show, since it ends up in a pull request's
// comments: file content, scripts, a class's patches, and whatever is named like a credential.
var secretPath = regexp.MustCompile(`(?i)\.(content|data|additionalConfig|jsonPatches)\b|commands?\b|script|(user|custom)Data|` +
	`passw(or)?d(\b|_)|token|secrets?(\]|_|-|$)|credential|(private|api|access|secret|license)[-_]?key`)

// maxValue keeps a long value on one line.
const maxValue = 80

// differingValues lists the leaves in which two decoded values differ. An item of a
// list goes by its name if the list's items have names, and by its index otherwise.
func differingValues(path string, from, to any) (values []report.Value) {
	if reflect.DeepEqual(from, to) {
		return nil
	}
	before, isBranchBefore := childrenOf(path, from)
	after, isBranchAfter := childrenOf(path, to)
	if !isBranchBefore || !isBranchAfter {
		return []report.Value{{Field: path, From: shown(path, from), To: shown(path, to)}}
	}
	for _, child := range sets.List(sets.KeySet(before).Union(sets.KeySet(after))) {
		if name, isNamed := strings.CutSuffix(child, ".name"); isNamed && strings.HasSuffix(name, "]") && (from == nil || to == nil) && len(before)+len(after) > 1 {
			continue // The path has it already.
		}
		values = append(values, differingValues(child, before[child], after[child])...)
	}
	_, wasList := from.([]any)
	if _, isList := to.([]any); values == nil && wasList && isList {
		return []report.Value{{Field: path, From: "(one order)", To: "(another)"}}
	}
	return values
}

var plainName = regexp.MustCompile(`^\w+$`)

// childrenOf returns what is directly below an object or a list, by path. Nil has nothing below it.
func childrenOf(path string, value any) (children map[string]any, isBranch bool) {
	children = map[string]any{}
	switch value := value.(type) {
	case nil:
	case map[string]any:
		for name, member := range value {
			if plainName.MatchString(name) && !strings.HasSuffix(path, ".labels") && !strings.HasSuffix(path, ".annotations") {
				children[path+"."+name] = member
			} else {
				children[path+"["+name+"]"] = member
			}
		}
	case []any:
		for i, item := range value {
			members, _ := item.(map[string]any)
			name, _ := members["name"].(string)
			key := path + "[" + name + "]"
			if _, taken := children[key]; taken || name == "" {
				key = fmt.Sprintf("%s[%s%d]", path, strings.TrimPrefix(name+" ", " "), i)
			}
			children[key] = item
		}
	default:
		return nil, false
	}
	return children, true
}

func shown(path string, value any) string {
	if value == nil {
		return ""
	}
	encoded, _ := json.Marshal(value) // It was decoded from JSON.
	_, isBranch := childrenOf(path, value)
	if isBranch || secretPath.MatchString(path) || strings.Contains(string(encoded), `\n`) {
		return report.Hidden
	}
	return text.Clip(string(encoded), maxValue)
}

// changedValues are the labels, annotations and fields of the spec in which two objects differ.
func changedValues(before, after *unstructured.Unstructured) []report.Value {
	metadata := func(object *unstructured.Unstructured) any {
		written := asWritten(object)
		for _, key := range []string{corev1.LastAppliedConfigAnnotation, history.Annotation, history.RevisionAnnotation, history.BootstrapAnnotation} {
			unstructured.RemoveNestedField(written.Object, "metadata", "annotations", key)
		}
		unstructured.RemoveNestedField(written.Object, "metadata", "namespace")
		return written.Object["metadata"]
	}
	return append(differingValues("spec", before.Object["spec"], after.Object["spec"]), differingValues("metadata", metadata(before), metadata(after))...)
}

// fieldsOf names the first few values.
func fieldsOf(values []report.Value) (fields []string) {
	const most = 5
	for i, value := range values {
		if i == most {
			return append(fields, fmt.Sprintf("and %d more", len(values)-i))
		}
		fields = append(fields, value.Field)
	}
	return fields
}

// sameContent reports whether two objects have equal labels, annotations and specs.
func sameContent(a, b *unstructured.Unstructured) bool {
	return maps.Equal(a.GetLabels(), b.GetLabels()) && maps.Equal(a.GetAnnotations(), b.GetAnnotations()) && reflect.DeepEqual(a.Object["spec"], b.Object["spec"])
}

// specDiffers compares an object that has not been through admission with a stored one. It
// does not count the defaults that a webhook has put inside the lists of stored.
func specDiffers(object, stored *unstructured.Unstructured) bool {
	spec, _ := object.Object["spec"].(map[string]any)
	storedSpec, _ := stored.Object["spec"].(map[string]any)
	return !holds(storedSpec, spec) || lacksMember(spec, storedSpec)
}

// holds reports whether stored has every value of written. It may have more:
// defaults. It may lack a zero value, which a typed webhook drops.
func holds(stored, written any) bool {
	switch written := written.(type) {
	case map[string]any:
		members, _ := stored.(map[string]any)
		for name, value := range written {
			if !holds(members[name], value) {
				return false
			}
		}
		return true
	case []any:
		items, _ := stored.([]any)
		return slices.EqualFunc(items, written, holds)
	default:
		return stored == written || stored == nil && reflect.ValueOf(written).IsZero()
	}
}

func lacksMember(object, stored map[string]any) bool {
	for name, value := range stored {
		members, _ := object[name].(map[string]any)
		if below, isObject := value.(map[string]any); isObject && lacksMember(members, below) || !isObject && object[name] == nil {
			return true
		}
	}
	return false
}
