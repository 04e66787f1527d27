package check

import (
	"cmp"
	"context"
	"errors"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/typed"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
)

// applied returns an object as it is stored after file is applied to live. With Replace, file takes the place of live.
func (n *namespace) applied(ctx context.Context, file, live *unstructured.Unstructured) *unstructured.Unstructured {
	if n.Replace && live != nil && n.input[capi.RefTo(file)] != nil {
		return withIdentityOf(live, file.DeepCopy())
	}
	return applied(ctx, file, live)
}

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
	return withIdentityOf(live, merged)
}

// withIdentityOf gives merged what no write to live changes.
func withIdentityOf(live, merged *unstructured.Unstructured) *unstructured.Unstructured {
	merged.SetUID(live.GetUID())
	merged.SetCreationTimestamp(live.GetCreationTimestamp())
	merged.SetDeletionTimestamp(live.GetDeletionTimestamp())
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
	// As in kubectl, the file has this annotation too. So it never asks to remove all annotations.
	file = file.DeepCopy()
	file.SetAnnotations(labels.Merge(file.GetAnnotations(), labels.Set{corev1.LastAppliedConfigAnnotation: live.GetAnnotations()[corev1.LastAppliedConfigAnnotation]}))
	modified, errModified := file.MarshalJSON()
	current, errCurrent := asWritten(live).MarshalJSON()
	patch, errPatch := jsonmergepatch.CreateThreeWayJSONMergePatch(original, modified, current)
	text, errText := jsonpatch.MergePatch(current, patch)
	merged := &unstructured.Unstructured{}
	return merged, errors.Join(errOriginal, errModified, errCurrent, errPatch, errText, merged.UnmarshalJSON(text))
}

// heldByAppliers returns the fields that go when a file no longer has them, or
// nil if no manager applies the spec, and the API version of those fields.
func heldByAppliers(file, live *unstructured.Unstructured) (held *fieldpath.Set, version string) {
	version = live.GroupVersionKind().Version
	for _, entry := range live.GetManagedFields() {
		// Helm 3 patches, but removes what its last release had, as an apply does.
		applies := entry.Operation == metav1.ManagedFieldsOperationApply && entry.Manager != capi.TopologyManager || entry.Manager == "helm"
		if capi.TopologyOwned(file) && file.GetKind() != capi.Cluster.Kind {
			applies = entry.Manager == capi.TopologyManager
		}
		if applies && capi.Holds(entry, "spec") {
			held = cmp.Or(held, fieldpath.NewSet()).Union(capi.HeldFields(entry))
			version = schema.FromAPIVersionAndKind(entry.APIVersion, "").Version
		}
	}
	return held, version
}

// appliedByServer lays file over what is left of live without the held fields. It takes every list as atomic.
func appliedByServer(ctx context.Context, file, live *unstructured.Unstructured, held *fieldpath.Set, version string) *unstructured.Unstructured {
	from, errFrom := convert.To(ctx, live, version)
	to, errTo := convert.To(ctx, file, version)
	if errFrom != nil || errTo != nil {
		from, to = live, file
	}
	// The deduced type takes any JSON, so neither parsing nor merging can fail.
	kept, _ := typed.DeducedParseableType.FromUnstructured(asWritten(from).Object)
	written, _ := typed.DeducedParseableType.FromUnstructured(to.Object)
	if held != nil {
		kept = kept.RemoveItems(held.Leaves())
	}
	both, _ := kept.Merge(written)
	merged := (&unstructured.Unstructured{Object: both.AsValue().Unstructured().(map[string]any)}).DeepCopy()
	dropNulls(merged.Object)
	dropEmptied(merged.Object, from.Object, to.Object)
	if back, err := convert.To(ctx, merged, live.GroupVersionKind().Version); err == nil {
		return back
	}
	return merged
}

// dropEmptied removes each map that has lost its last field and that the file does not have, as a server-side
// apply does. Cluster API's schemas refuse most empty maps.
func dropEmptied(merged, live, file map[string]any) {
	for name, value := range merged {
		member, isMap := value.(map[string]any)
		before, _ := live[name].(map[string]any)
		written, isWritten := file[name].(map[string]any)
		if !isMap || len(before) == 0 {
			continue
		}
		if dropEmptied(member, before, written); len(member) == 0 && !isWritten {
			delete(merged, name)
		}
	}
}
