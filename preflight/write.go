package preflight

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// DryRunAnnotation is on the object of each dry run that [Checker.Try] sends. Capiguard's webhooks let such a
// dry run by: they see only live objects, and its sender judges several new ones together. On a real write it means nothing.
const DryRunAnnotation = "capiguard.io/dry-run"

// Write is the creation or update of an object that is no clone: one from a file, or one that a topology renders.
type Write struct {
	Object *unstructured.Unstructured
	// Old makes the write an update: a merge patch that leads from Old to Object.
	Old *unstructured.Unstructured
	// Manager makes the update a server-side apply of Object, under this field manager.
	Manager string
	// Cluster is the one that the object belongs to, or nil.
	Cluster *clusterv1.Cluster
}

// Try dry-runs a write through via, and judges the answer as it would for a
// clone. The finding has no role. Stored is what the API server would store, if it says.
//
// A creation counts as admitted if only its name is taken: that is checked last. A
// refusal by capiguard's own webhooks is Ignored, since it is about clones and not about the object.
func (c *Checker) Try(ctx context.Context, via client.Writer, w Write) (_ Finding, stored *unstructured.Unstructured) {
	ctx, cancel := context.WithTimeout(ctx, c.options.Timeout)
	defer cancel()
	written := clone{Finding: Finding{Kind: w.Object.GetKind()}}
	if !c.inFlight.await(ctx, c.inFlight.ask(Infrastructure)) {
		return written.failed(ctx.Err()), nil
	}
	defer c.inFlight.release()

	sender := *c
	sender.options.IgnoreDenialsFrom = slices.Concat(c.options.IgnoreDenialsFrom, ownWebhooks)
	sender.dryRun = func(ctx context.Context, _ *unstructured.Unstructured, validation string) (err error) {
		stored, err = w.send(ctx, via, validation)
		return withoutQuotedObjects(err)
	}
	finding := sender.probe(ctx, Subject{Owner: w.Old, Cluster: w.Cluster}, written, w.Object)
	return finding, stored
}

// send returns what would be stored, or nil if the API server does not say.
func (w Write) send(ctx context.Context, via client.Writer, validation string) (_ *unstructured.Unstructured, err error) {
	object := w.Object.DeepCopy()
	object.SetAnnotations(labels.Merge(object.GetAnnotations(), labels.Set{DryRunAnnotation: "true"}))
	strict, manager := client.FieldValidation(validation), client.FieldOwner(cmp.Or(w.Manager, "capiguard-check"))
	switch {
	case w.Old == nil:
		if err = via.Create(ctx, object, client.DryRunAll, strict, manager); apierrors.IsAlreadyExists(err) {
			return nil, nil
		}
	case w.Manager == "":
		err = via.Patch(ctx, object, client.MergeFrom(w.Old), client.DryRunAll, strict, manager)
	default:
		text, _ := object.MarshalJSON() // It was decoded from JSON.
		err = via.Patch(ctx, object, client.RawPatch(types.ApplyPatchType, text), client.DryRunAll, strict, manager, client.ForceOwnership)
	}
	// Via may have overruled a refusal. Only the API server's answer has a UID.
	if err != nil || object.GetUID() == "" {
		return nil, err
	}
	if unstructured.RemoveNestedField(object.Object, "metadata", "annotations", DryRunAnnotation); len(object.GetAnnotations()) == 0 {
		object.SetAnnotations(nil)
	}
	return object, nil
}

// ownWebhooks are those of capiguard's that can refuse a write.
var ownWebhooks = []string{
	"clusters.preflight.capiguard.io", "others.preflight.capiguard.io", "owners.preflight.capiguard.io", "templates.preflight.capiguard.io",
}

// quotedObject matches a field error whose value is a long object, in JSON or in Go's syntax.
var quotedObject = regexp.MustCompile(`(?s)Invalid value: &?[\w.]*\{.{100,}\}: `)

// withoutQuotedObjects shortens a refusal. Providers quote all of an immutable
// template, managed fields included, and say only after it what is wrong.
func withoutQuotedObjects(err error) error {
	var answer apierrors.APIStatus
	if !errors.As(err, &answer) {
		return err
	}
	status := new(answer.Status()).DeepCopy()
	if status.Details != nil {
		for i, cause := range status.Details.Causes {
			short := quotedObject.ReplaceAllString(cause.Message, "")
			status.Details.Causes[i].Message, status.Message = short, strings.Replace(status.Message, cause.Message, short, 1)
		}
	}
	status.Message = quotedObject.ReplaceAllString(status.Message, "")
	return &apierrors.StatusError{ErrStatus: *status}
}
