package preflight

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Write is the creation or update of an object that is no clone: one from a file, or one that a topology renders.
type Write struct {
	Object *unstructured.Unstructured
	// Old makes the write an update: a merge patch that leads from Old to Object.
	Old *unstructured.Unstructured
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
	if !c.inFlight.ask(Infrastructure).await(ctx) {
		return written.failed(ctx.Err()), nil
	}
	defer c.inFlight.release()

	sender := *c
	sender.options.IgnoreDenialsFrom = slices.Concat(c.options.IgnoreDenialsFrom, ownWebhooks)
	sender.dryRun = func(ctx context.Context, object *unstructured.Unstructured, validation string) (err error) {
		answer, strict := object.DeepCopy(), client.FieldValidation(validation)
		if w.Old != nil {
			err = via.Patch(ctx, answer, client.MergeFrom(w.Old), client.DryRunAll, strict)
		} else if err = via.Create(ctx, answer, client.DryRunAll, strict); apierrors.IsAlreadyExists(err) {
			return nil
		}
		if err == nil {
			stored = answer
		}
		return withoutQuotedObjects(err)
	}
	finding := sender.probe(ctx, Subject{Owner: w.Old, Cluster: w.Cluster}, written, w.Object)
	return finding, stored
}

// ownWebhooks are those of capiguard's that can refuse a write.
var ownWebhooks = []string{"clusters.preflight.capiguard.io", "others.preflight.capiguard.io", "owners.preflight.capiguard.io", "templates.preflight.capiguard.io"}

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
