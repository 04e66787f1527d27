package check

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
	"github.com/capiguard/capiguard/internal/fields"
	"github.com/capiguard/capiguard/internal/text"
)

// otherVersion pairs the two API versions of Cluster API.
var otherVersion = map[string]string{"v1beta1": "v1beta2", "v1beta2": "v1beta1"}

// renameAdvice gives the name that a field of the other API version has in the object's own, or is "".
// It finds it by what Cluster API's conversion makes of an object that has only that field.
func renameAdvice(ctx context.Context, object *unstructured.Unstructured, dotted string) string {
	kind, path := object.GroupVersionKind(), splitPath(dotted)
	if len(path) < 2 || path[0] != "spec" {
		return ""
	}
	other := kind.GroupKind().WithVersion(otherVersion[kind.Version])
	var specs [2]any
	for i, keepField := range []bool{false, true} {
		sample := capi.New(other)
		sample.Object["spec"] = onlyPath(object.Object["spec"], path[1:], keepField)
		converted, err := convert.To(ctx, sample, kind.Version)
		if err != nil {
			return ""
		}
		specs[i] = converted.Object["spec"]
	}
	var names []string
	for _, value := range differingValues("spec", fields.Node{Value: specs[0]}, fields.Node{Value: specs[1]}) {
		if value.After.Value != nil {
			names = append(names, listItem.ReplaceAllString(value.Field, "[]"))
		}
	}
	if names == nil {
		return ""
	}
	return fmt.Sprintf(". That is its name in %s; %s has %s", other.Version, kind.Version, text.Few(slices.Compact(names), 3))
}

// listItem matches an index or a key in a path.
var listItem = regexp.MustCompile(`\[[^\]]*\]`)

// onlyPath copies the objects and lists that lead along a path, and nothing beside them.
// It leaves the field at the end out unless keepField.
func onlyPath(value any, path []string, keepField bool) any {
	if len(path) == 0 {
		if keepField {
			return value
		}
		return nil
	}
	switch value := value.(type) {
	case map[string]any:
		return map[string]any{path[0]: onlyPath(value[path[0]], path[1:], keepField)}
	case []any:
		if i, err := strconv.Atoi(path[0]); err == nil && i >= 0 && i < len(value) {
			return []any{onlyPath(value[i], path[1:], keepField)}
		}
	}
	return nil
}
