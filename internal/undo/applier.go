package undo

import (
	"context"
	"encoding/json"
	"errors"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/secrets"
)

// holdsDefiningField tells who applies a whole object from a tool that applies a few
// fields, such as the replicas. That tool's next apply would remove what we gave it.
// It goes by a field's own name, since its path depends on the API version of the file.
func holdsDefiningField(entry metav1.ManagedFieldsEntry, object *unstructured.Unstructured) bool {
	defining := []kinds.Path{"spec.topology.class", "spec.topology.classRef"}
	if kind := capi.KindOf(object); kind != nil {
		defining = []kinds.Path{kind.ClusterName, kind.InfrastructureRefIn(object.Object), kind.InlineBootstrap}
	} else if object.GroupVersionKind() != capi.Cluster {
		return capi.Holds(entry, "spec")
	}
	holds := false
	capi.HeldFields(entry).WithPrefix(fieldpath.FieldNameElement("spec")).Iterate(func(held fieldpath.Path) {
		for _, field := range defining {
			names := field.Names()
			holds = holds || slices.ContainsFunc(held, fieldpath.FieldNameElement(names[len(names)-1]).Equals)
		}
	})
	return holds
}

// applierOf returns the entry of the user or tool that last applied the object server-side, or nil.
func applierOf(object *unstructured.Unstructured) *metav1.ManagedFieldsEntry {
	// The API server sorts them by time.
	for _, entry := range slices.Backward(object.GetManagedFields()) {
		isApplier := entry.Operation == metav1.ManagedFieldsOperationApply && entry.Manager != capi.TopologyManager
		if isApplier && holdsDefiningField(entry, object) && !isController(object, entry.Manager) {
			return &entry
		}
	}
	return nil
}

// applier is the entry of whoever applies the object to write. It is empty for a live one that nobody applies server-side.
func (p *Plan) applier() (entry metav1.ManagedFieldsEntry) {
	if entries := p.Before.GetManagedFields(); p.Creates && len(entries) > 0 {
		return entries[0] // A tombstone has no other.
	}
	return ptr.Deref(applierOf(p.Before), entry)
}

const maxNewLastApplied = 32 << 10

func lastApplied(object *unstructured.Unstructured) string {
	return object.GetAnnotations()[corev1.LastAppliedConfigAnnotation]
}

// isApplied reports whether a member of the spec comes from the user's file.
func isApplied(object *unstructured.Unstructured, member string) bool {
	var file struct{ Spec map[string]json.RawMessage }
	_ = json.Unmarshal([]byte(lastApplied(object)), &file) // An object that is applied server-side has none.
	applier := applierOf(object)
	return file.Spec[member] != nil || applier != nil && capi.Holds(*applier, "spec", member)
}

// updateLastApplied adds the undo to what kubectl believes it applied last, in
// the version of the user's file. kubectl removes, or takes over server-side,
// only the fields that are listed there.
func updateLastApplied(ctx context.Context, before, after *unstructured.Unstructured) error {
	last := capi.New(before.GroupVersionKind())
	if text := lastApplied(before); text != "" && last.UnmarshalJSON([]byte(text)) != nil {
		return nil //nolint:nilerr // kubectl cannot read it either, and that must not close the way back.
	}
	applied, _ := withoutKeptSections(after)
	from, to, err := inVersion(ctx, last.GetAPIVersion(), before, applied)
	if err != nil {
		return nil //nolint:nilerr // The file was in a version that is no longer served, and cannot be applied again.
	}
	last, err = capi.CarryOver(from, to, last)
	if err != nil {
		return err
	}
	text, err := last.MarshalJSON()
	_, concealed := secrets.Conceal(kindAndSpec(last))
	// An annotation that kubectl has not made is not worth a secret, or much of the room for annotations.
	if lastApplied(before) != "" || len(text) <= maxNewLastApplied && len(concealed) == 0 {
		annotate(after, corev1.LastAppliedConfigAnnotation, string(text))
	}
	return err
}

func inVersion(ctx context.Context, version string, before, after *unstructured.Unstructured) (_, _ *unstructured.Unstructured, _ error) {
	from, errFrom := convert.To(ctx, before, path.Base(version))
	to, errTo := convert.To(ctx, after, path.Base(version))
	return from, to, errors.Join(errFrom, errTo)
}
