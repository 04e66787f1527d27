package apply

import (
	"errors"
	"maps"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/policy"
)

// AsBefore is the update that live gets from whoever has applied it so far. File is in the API version of live.
// Base is the manifest before the change, or nil.
func AsBefore(file, live, base *unstructured.Unstructured) Update {
	applier := applierOf(file, live)
	u := Update{file: withMarks(file, live, applier), live: Content(live)}
	if policy.AppliedByFlux(live) {
		if u.SkippedBecause = policy.WhyFluxSkips(file, live); u.SkippedBecause != "" {
			u.Estimate = u.live
			return u
		}
	}
	switch {
	case applier.Operation == metav1.ManagedFieldsOperationApply:
		return u.serverSide(applier, live)
	case !isHelm(applier):
		u.Estimate = clientSide(u.file, u.live)
	case base != nil:
		// Helm patches a custom resource with what differs between two releases, and so leaves drift alone.
		u.Estimate, _ = capi.CarryOver(withMarks(base, live, applier), u.file, u.live) // All three were decoded from JSON.
	default:
		u.Estimate = estimate(u.file, u.live, capi.HeldFields(applier), fieldpath.NewSet())
	}
	return u
}

// serverSide completes an update that is a server-side apply.
func (u Update) serverSide(applier metav1.ManagedFieldsEntry, live *unstructured.Unstructured) Update {
	// Managed fields in another API version have other paths.
	u.manager, u.isUnsure = applier.Manager, applier.APIVersion != live.GetAPIVersion()
	takesOver := applier.Manager == policy.FluxManager && !policy.FluxMerges(u.file) && !policy.FluxMerges(live)
	own, others := capi.HeldFields(applier), fieldpath.NewSet()
	for _, entry := range live.GetManagedFields() {
		switch {
		case entry.Subresource == "status", entry.Manager == applier.Manager && entry.Operation == applier.Operation:
		case takesOver && entry.Subresource == "" && (strings.HasPrefix(entry.Manager, "kubectl") || entry.Manager == "before-first-apply"):
			// Flux first makes these fields its own. No dry run can follow on such a write, so the estimate is sent as a patch.
			own, u.manager = own.Union(capi.HeldFields(entry)), ""
		default:
			others = others.Union(capi.HeldFields(entry))
		}
	}
	u.Estimate = estimate(u.file, u.live, own, others)
	// To drop an owner reference, even in a dry run, can take the right to delete.
	u.file.SetOwnerReferences(live.GetOwnerReferences())
	return u
}

// Applier is the entry of the field manager that applies a live object. It is empty if there is none.
func Applier(live *unstructured.Unstructured) metav1.ManagedFieldsEntry {
	return applierOf(Content(live), live)
}

// applierOf picks the field manager that is most likely to apply file. It is empty if there is none.
func applierOf(file, live *unstructured.Unstructured) (applier metav1.ManagedFieldsEntry) {
	var clientSide metav1.ManagedFieldsEntry
	most := 0
	for _, entry := range live.GetManagedFields() {
		if entry.Subresource != "" || entry.Manager == capi.TopologyManager {
			continue
		}
		applies := entry.Operation == metav1.ManagedFieldsOperationApply
		if applies && entry.Manager == policy.FluxManager {
			return entry // Flux takes back what others apply.
		}
		// A tool that sets a field or two, such as the replicas, holds little of the file.
		score := countHeld(file.Object, capi.HeldFields(entry))
		if applies || isHelm(entry) {
			score *= 2 // Whoever only created the object still holds all that has not changed since.
		} else if holdsLastApplied(entry) {
			clientSide = entry
		}
		if score > 0 && score >= most {
			applier, most = entry, score
		}
	}
	// "kubectl apply --server-side" first gives its manager all that was applied client-side, and then applies again,
	// which drops this annotation. If that is still held, the second step has failed: the manager had only a part of the object.
	if holdsLastApplied(applier) && file.GetAnnotations()[corev1.LastAppliedConfigAnnotation] == "" && applier.Manager != "kubectl" &&
		applier.Operation == metav1.ManagedFieldsOperationApply {
		return clientSide
	}
	// A client-side apply holds only the fields that it has changed.
	if applier.Time.Before(clientSide.Time) {
		return clientSide
	}
	return applier
}

func holdsLastApplied(entry metav1.ManagedFieldsEntry) bool {
	return capi.Holds(entry, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
}

// countHeld counts the members of a decoded object, at any depth outside lists, that are among some fields.
func countHeld(object map[string]any, held *fieldpath.Set) (count int) {
	for name, value := range object {
		step := fieldpath.FieldNameElement(name)
		below := held.WithPrefix(step)
		if members, isObject := value.(map[string]any); isObject && !below.Empty() {
			count += countHeld(members, below)
		} else if held.Members.Has(step) || !below.Empty() {
			count++
		}
	}
	return count
}

// isHelm also knows a program that has Helm as a library, by the annotation that it has written.
func isHelm(entry metav1.ManagedFieldsEntry) bool {
	return entry.Manager == "helm" || entry.Manager == "helm-controller" ||
		capi.Holds(entry, "metadata", "annotations", policy.HelmReleaseAnnotation)
}

// withMarks is a manifest as its applier sends it: with the labels and annotations that the applier has put on live.
func withMarks(file, live *unstructured.Unstructured, applier metav1.ManagedFieldsEntry) *unstructured.Unstructured {
	byHelm := isHelm(applier) || policy.HelmRelease(live) != ""
	marks := func(all map[string]string) labels.Set {
		maps.DeleteFunc(all, func(key, _ string) bool {
			isHelms := byHelm && (key == "app.kubernetes.io/managed-by" || strings.HasPrefix(key, "meta.helm.sh/"))
			// Argo CD 2 tracks by this label, but charts set it too.
			isArgoCDs := key == "app.kubernetes.io/instance" && strings.HasPrefix(applier.Manager, "argocd")
			return !isHelms && !isArgoCDs && !policy.IsTrackingKey(key)
		})
		return all
	}
	sent := Sendable(file, live.GetNamespace())
	if added := marks(live.GetLabels()); len(added) > 0 {
		sent.SetLabels(labels.Merge(sent.GetLabels(), added))
	}
	if added := marks(live.GetAnnotations()); len(added) > 0 {
		sent.SetAnnotations(labels.Merge(sent.GetAnnotations(), added))
	}
	return sent
}

// clientSide makes the three-way patch of kubectl and Argo CD. It removes what the last apply had and file lacks.
func clientSide(file, live *unstructured.Unstructured) *unstructured.Unstructured {
	last := &unstructured.Unstructured{}
	recorded := live.GetAnnotations()[corev1.LastAppliedConfigAnnotation]
	if last.UnmarshalJSON([]byte(recorded)) != nil {
		last = capi.New(file.GroupVersionKind())
	} else {
		// As in kubectl, the file has this annotation too. So it never asks to remove all annotations.
		file = file.DeepCopy()
		file.SetAnnotations(labels.Merge(file.GetAnnotations(), labels.Set{corev1.LastAppliedConfigAnnotation: recorded}))
	}
	original, errOriginal := Content(last).MarshalJSON()
	modified, errModified := file.MarshalJSON()
	current, errCurrent := live.MarshalJSON()
	patch, errPatch := jsonmergepatch.CreateThreeWayJSONMergePatch(original, modified, current)
	text, errText := jsonpatch.MergePatch(current, patch)
	merged := &unstructured.Unstructured{}
	if errors.Join(errOriginal, errModified, errCurrent, errPatch, errText, merged.UnmarshalJSON(text)) != nil {
		return file
	}
	return merged
}
