package undo

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
)

func (p *planner) checkTemplates(ctx context.Context) error {
	for _, ref := range capi.TemplateRefs(p.restored) {
		template, err := p.template(ctx, ref)
		inUse := slices.Contains(capi.TemplateRefs(p.owner), ref)
		switch {
		case (apierrors.IsNotFound(err) || meta.IsNoMatchError(err)) && !inUse:
			return refuse("%s %s, which revision %d uses, no longer exists; create it again first", ref.Kind, ref.Name, p.Plan.To)
		case err != nil: // The check of the clones reports it.
		case inUse && p.InPlaceOnly:
		default:
			if change := p.changeSinceRevision(template); change != "" {
				p.warn("%s was %s revision %d, so new machines may differ from those of that time", capi.Title(template), change, p.Plan.To)
			}
		}
	}
	return nil
}

// template reads in any version, since the one that Cluster API uses is known
// only to a caller who may read CRDs.
func (p *planner) template(ctx context.Context, ref capi.Ref) (*unstructured.Unstructured, error) {
	mapping, err := p.client.RESTMapper().RESTMapping(ref.GroupKind())
	if err != nil {
		return nil, err
	}
	template := capi.New(mapping.GroupVersionKind)
	return template, p.client.Get(ctx, client.ObjectKey{Namespace: p.owner.GetNamespace(), Name: ref.Name}, template)
}

// applyWindow is how long after its owner a template of the same file may arrive.
const applyWindow = time.Minute

// changeSinceRevision says how a template differs from what the revision knew, as in
// "edited after", or returns "". Templates have no history, so it goes by their
// times, which are whole seconds.
func (p *planner) changeSinceRevision(template *unstructured.Unstructured) string {
	revision, _ := p.history.Entry(p.Plan.To)
	next, _ := p.history.Entry(p.Plan.To + 1)
	created := template.GetCreationTimestamp().Time
	switch {
	case revision.Time.IsZero():
		if !next.Time.IsZero() && created.After(next.Time) {
			return "recreated after"
		}
	case created.After(revision.Time) && (created.Sub(revision.Time) > applyWindow || !next.Time.IsZero() && !created.Before(next.Time)):
		return "recreated after"
	}
	written := created
	for _, entry := range template.GetManagedFields() {
		if entry.Time != nil && entry.Time.After(written) && capi.Holds(entry, "spec") {
			written = entry.Time.Time
		}
	}
	switch {
	case template.GetGeneration() <= 1:
		return ""
	// An edit that only removes a field leaves no time behind.
	case !revision.Time.IsZero() && (!written.Before(revision.Time) || written.Equal(created)):
		return "edited after"
	case !written.Before(p.earliestTimeOfRevision()) || written.Equal(created):
		return "edited, perhaps after"
	default:
		return ""
	}
}

// earliestTimeOfRevision is the revision's own time if the server saw it being
// made. Otherwise it is that of the last one that it did see, or of the owner's creation.
func (p *planner) earliestTimeOfRevision() time.Time {
	for _, entry := range p.history.Revisions {
		if entry.Revision <= p.Plan.To && !entry.Unobserved && !entry.Time.IsZero() {
			return entry.Time
		}
	}
	return p.owner.GetCreationTimestamp().Time
}
