// Package apply finds out what the API server would store if a manifest were applied. It sends a dry run
// as the object's own applier would: kubectl, Argo CD, Helm, Flux or Cluster API's topology controller.
package apply

import (
	"maps"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/preflight"
)

// Update is what an applier would do to a live object. Its objects have only what [Content] keeps.
type Update struct {
	// Estimate is the result, merged here and so without defaults or mutations. It stands in where no dry run can be had.
	Estimate *unstructured.Unstructured
	// SkippedBecause says why the applier leaves the object alone, or is "".
	SkippedBecause string

	file, live *unstructured.Unstructured
	// manager is set for a server-side apply of file. Any other update is a merge patch from live to Estimate.
	manager string
	// isUnsure says that the object may change although Estimate equals it.
	isUnsure bool
}

// DryRun sends a write, as [preflight.Checker.Try] does.
type DryRun func(preflight.Write) (answer preflight.Finding, stored *unstructured.Unstructured)

// Outcome is what a dry run showed.
type Outcome struct {
	Answer preflight.Finding
	// From and To differ in what the update changes.
	From, To *unstructured.Unstructured
	// IsEstimate says that the API server did not give To.
	IsEstimate bool
}

// Replacing is the update that makes live equal to file.
func Replacing(file, live *unstructured.Unstructured) Update {
	return Update{Estimate: Content(file), live: Content(live)}
}

// ChangesNothing reports whether the object is sure to stay as it is.
func (u Update) ChangesNothing() bool {
	return !u.isUnsure && reflect.DeepEqual(u.Estimate.Object, u.live.Object)
}

// Try sends the update, unless it is sure to change nothing.
func (u Update) Try(dryRun DryRun) Outcome {
	if u.ChangesNothing() {
		return Outcome{Answer: preflight.Finding{Verdict: preflight.Admitted}, From: u.live, To: u.live}
	}
	patch := preflight.Write{Object: u.Estimate, Old: u.live}
	write := patch
	if u.manager != "" {
		write.Object, write.Manager = u.file, u.manager
	}
	answer, stored := dryRun(write)
	if stored != nil {
		return Outcome{Answer: answer, From: u.live, To: stored}
	}
	// A server-side apply stops at the first unknown field, as an internal error. The refusal of a patch names them all.
	if u.manager != "" && (answer.Cause == preflight.Failed || answer.Cause == preflight.BySchema) {
		if second, _ := dryRun(patch); strings.Contains(second.Detail, "unknown field") {
			answer = second
		}
	}
	return Outcome{Answer: answer, From: u.live, To: u.Estimate, IsEstimate: true}
}

// Content copies what a manifest decides of an object: its name, labels, annotations and spec.
func Content(object *unstructured.Unstructured) *unstructured.Unstructured {
	content := capi.New(object.GroupVersionKind())
	metadata := map[string]any{}
	for _, field := range []string{"name", "namespace", "labels", "annotations"} {
		metadata[field], _, _ = unstructured.NestedFieldNoCopy(object.Object, "metadata", field)
	}
	content.Object["metadata"], content.Object["spec"] = metadata, object.Object["spec"]
	content = content.DeepCopy()
	dropNulls(content.Object)
	return content
}

// Sendable copies a manifest, without what the API server and the controllers keep.
// Unlike [Content] it has any misspelt field, and the nulls that remove a field of the spec.
func Sendable(file *unstructured.Unstructured, namespace string) *unstructured.Unstructured {
	sent := file.DeepCopy()
	sent.SetNamespace(namespace)
	delete(sent.Object, "status")
	for _, field := range []string{
		"creationTimestamp", "deletionGracePeriodSeconds", "deletionTimestamp", "finalizers", "generateName",
		"generation", "managedFields", "ownerReferences", "resourceVersion", "selfLink", "uid",
	} {
		unstructured.RemoveNestedField(sent.Object, "metadata", field)
	}
	dropNulls(sent.Object["metadata"])
	return sent
}

// dropNulls does as the API server does with "labels:" and nothing after it.
func dropNulls(value any) {
	switch value := value.(type) {
	case map[string]any:
		maps.DeleteFunc(value, func(_ string, member any) bool { dropNulls(member); return member == nil })
	case []any:
		for _, item := range value {
			dropNulls(item)
		}
	}
}
