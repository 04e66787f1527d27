package check

import (
	"context"
	"errors"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
)

// applied is what applying file would make of live, which may be nil. An apply
// removes only what an earlier one set: defaults and others' fields stay.
func applied(ctx context.Context, file, live *unstructured.Unstructured) *unstructured.Unstructured {
	if live == nil {
		return file.DeepCopy()
	}
	held, version := heldByAppliers(file, live)
	merged, err := appliedByClient(ctx, file, live)
	if held != nil || err != nil {
		merged = appliedByServer(ctx, file, live, held, version)
	}
	merged.SetUID(live.GetUID())
	merged.SetOwnerReferences(live.GetOwnerReferences())
	merged.Object["status"] = live.Object["status"]
	return merged
}

// appliedByClient merges as kubectl and Argo CD do by default. It fails if live was never applied that way.
func appliedByClient(ctx context.Context, file, live *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	last := &unstructured.Unstructured{}
	if err := last.UnmarshalJSON([]byte(live.GetAnnotations()[corev1.LastAppliedConfigAnnotation])); err != nil {
		return nil, err
	}
	if converted, err := convert.To(ctx, last, file.GroupVersionKind().Version); err == nil {
		last = converted
	}
	original, errOriginal := asWritten(last).MarshalJSON()
	modified, errModified := file.MarshalJSON()
	current, errCurrent := asWritten(live).MarshalJSON()
	patch, errPatch := jsonmergepatch.CreateThreeWayJSONMergePatch(original, modified, current)
	text, errText := jsonpatch.MergePatch(current, patch)
	merged := &unstructured.Unstructured{}
	return merged, errors.Join(errOriginal, errModified, errCurrent, errPatch, errText, merged.UnmarshalJSON(text))
}

// heldByAppliers returns the fields that go when a file no longer has them, and the version that they are spelt in.
func heldByAppliers(file, live *unstructured.Unstructured) (held []gjson.Result, version string) {
	version = live.GroupVersionKind().Version
	for _, entry := range live.GetManagedFields() {
		// Helm 3 patches, but removes what its last release had, as an apply does.
		applies := entry.Operation == metav1.ManagedFieldsOperationApply && entry.Manager != capi.TopologyManager || entry.Manager == "helm"
		if capi.TopologyOwned(file) && file.GetKind() != capi.Cluster.Kind {
			applies = entry.Manager == capi.TopologyManager
		}
		if fields := capi.ManagedFields(entry); applies && fields.Get("f:spec").Exists() {
			held, version = append(held, fields), schema.FromAPIVersionAndKind(entry.APIVersion, "").Version
		}
	}
	return held, version
}

func appliedByServer(ctx context.Context, file, live *unstructured.Unstructured, held []gjson.Result, version string) *unstructured.Unstructured {
	from, errFrom := convert.To(ctx, live, version)
	to, errTo := convert.To(ctx, file, version)
	if errFrom != nil || errTo != nil {
		from, to = live, file
	}
	merged := to.DeepCopy()
	keepOthers(merged.Object, asWritten(from).Object, held)
	if back, err := convert.To(ctx, merged, live.GroupVersionKind().Version); err == nil {
		return back
	}
	return merged
}

// keepOthers adds to file the members of live that no applier holds.
func keepOthers(file, live map[string]any, held []gjson.Result) {
	for name, value := range live {
		var below []gjson.Result
		for _, tree := range held {
			if subtree := tree.Get(gjson.Escape("f:" + name)); subtree.Exists() {
				below = append(below, subtree)
			}
		}
		old, isObject := value.(map[string]any)
		atomic := slices.ContainsFunc(below, func(tree gjson.Result) bool { return tree.Raw == "{}" })
		switch written, inFile := file[name]; {
		case isObject && !atomic:
			members, ok := written.(map[string]any)
			if !inFile {
				members, ok = map[string]any{}, true
			}
			if ok {
				if keepOthers(members, old, below); len(members) > 0 {
					file[name] = members
				}
			}
		case !inFile && below == nil:
			file[name] = runtime.DeepCopyJSONValue(value)
		}
	}
}
