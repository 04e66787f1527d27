package undo

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/cli/timeline"
)

func (p *planner) checkTemplates(ctx context.Context) error {
	for _, ref := range capi.TemplateRefs(p.restored) {
		template, err := timeline.Get(ctx, p.client, p.owner.GetNamespace(), ref)
		inUse := slices.Contains(capi.TemplateRefs(p.owner), ref)
		switch {
		case timeline.IsGone(err) && !inUse:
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

// applyWindow is how long after its owner a template of the same file may arrive.
const applyWindow = time.Minute

// changeSinceRevision says how a template differs from what the revision knew, as in
// "edited after", or returns "". A template's own history may be younger than the
// revision, so it goes by the API server's times, which are whole seconds.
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
	written := capi.LastSpecWrite(template)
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
