package undo

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/timeline"
)

func (p *planner) checkTemplates(ctx context.Context) error {
	for _, ref := range capi.TemplateRefs(p.restored) {
		template, err := timeline.Get(ctx, p.client, p.owner.GetNamespace(), ref)
		inUse := slices.Contains(capi.TemplateRefs(p.owner), ref)
		switch {
		case timeline.IsGone(err) && !inUse:
			return refuse("%s %s, which revision %d uses, no longer exists; create it again first", ref.Kind, ref.Name, p.Plan.To)
		case apierrors.IsForbidden(err) && !inUse:
			p.warn("you may not read %s %s, so it is not known whether it still exists, or is as it was", ref.Kind, ref.Name)
		case err != nil: // The check of the clones reports it.
		case inUse && p.InPlaceOnly:
		default:
			// An undo in place makes no Machine from a template that stays in use.
			if revision := p.revisionToRestore(template); revision > 0 && (!inUse || p.Rollout()) {
				p.lose(fmt.Sprintf("%s has been edited since, so new machines would differ from those of revision %d. "+
					"To restore it first: kubectl capiguard undo -n %s %s --to-revision=%d",
					capi.Title(template), p.Plan.To, template.GetNamespace(), capi.Short(template), revision))
				continue
			}
			if change := p.changeSinceRevision(template); change != "" {
				p.warn("%s was %s revision %d, so new machines may differ from those of that time", capi.Title(template), change, p.Plan.To)
			}
		}
	}
	return nil
}

// revisionToRestore is the revision that a template had until the owner left the revision that it now goes back to.
// It is 0 unless the template's history shows that its content is another now.
func (p *planner) revisionToRestore(template *unstructured.Unstructured) int64 {
	left, _ := p.history.Entry(p.Plan.To + 1)
	object := timeline.Open(template)
	if object.History == nil || left.Time.IsZero() {
		return 0
	}
	then := revisionBefore(object.History.Revisions, left.Time)
	if then == object.Newest() {
		return 0
	}
	if difference, err := object.History.Between(object.Newest(), then); err == nil && difference.Effect == "" {
		return 0
	}
	return then
}

// revisionBefore is the newest of some revisions, which are newest first, from before a time, or else the oldest.
// An edit in the very second of that time counts as part of the same apply.
func revisionBefore(revisions []history.Entry, t time.Time) int64 {
	for _, entry := range revisions {
		if entry.Time.Before(t) && (!entry.Unobserved || !entry.Time.IsZero()) {
			return entry.Revision
		}
	}
	return revisions[len(revisions)-1].Revision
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
