package undo

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/timeline"
)

// checkTemplates notes the templates that are not as the revision knew them.
func (p *planner) checkTemplates(ctx context.Context) {
	for _, ref := range capi.TemplateRefs(p.Restored) {
		template, err := timeline.Get(ctx, p.client, p.Object.GetNamespace(), ref)
		inUse := slices.Contains(capi.TemplateRefs(p.Object), ref)
		switch {
		case slices.Contains(p.broughtBack, graph.KeyAt(p.Object.GetNamespace(), ref)):
		case apierrors.IsForbidden(err) && !inUse:
			p.warn("you may not read %s %s, so it is not known whether it still exists, or is as it was", ref.Kind, ref.Name)
		// The check of the clones reports any other error.
		case err != nil, inUse && p.options.InPlaceOnly:
		default:
			// An undo in place makes no Machine from a template that stays in use.
			if revision := p.revisionToRestore(timeline.Open(template)); revision > 0 && (!inUse || p.Rollout()) {
				p.lose("%s has been edited since, so new machines would differ from those of revision %d. "+
					"To restore it first: %s --to-revision=%d", capi.Title(template), p.To, command(template), revision)
			} else if change := p.changeSinceRevision(template); change != "" {
				p.warn("%s was %s revision %d, so new machines may differ from those of that time", capi.Title(template), change, p.To)
			}
		}
	}
}

// command undoes another object, once it has a flag that says how far.
func command(object *unstructured.Unstructured) string {
	return "kubectl capiguard undo -n " + object.GetNamespace() + " " + capi.Short(object)
}

// entries are the revision to restore, and the one that replaced it.
func (p *planner) entries() (target, next history.Entry) {
	return p.history.Revisions[len(p.undone)], p.undone[len(p.undone)-1]
}

// revisionToRestore is the revision that a template had until the owner left the revision that it now goes back to.
// It is 0 unless the template's history shows that its content is another now.
func (p *planner) revisionToRestore(template *timeline.Object) int64 {
	_, next := p.entries()
	if template.History == nil || next.Time.IsZero() {
		return 0
	}
	then := revisionBefore(template.History.Revisions, next.Time)
	if difference, err := template.History.Between(template.Newest(), then); err == nil && difference.Effect == "" {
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
	target, next := p.entries()
	created, written := template.GetCreationTimestamp().Time, capi.LastSpecWrite(template)
	// An edit that only removes a field leaves no time behind.
	editedSince := func(t time.Time) bool {
		return template.GetGeneration() > 1 && (!written.Before(t) || written.Equal(created))
	}
	hasTime, nextHasTime := !target.Time.IsZero(), !next.Time.IsZero()
	switch {
	case !hasTime && nextHasTime && created.After(next.Time),
		hasTime && created.After(target.Time) && (created.Sub(target.Time) > applyWindow || nextHasTime && !created.Before(next.Time)):
		return "recreated after"
	case hasTime && editedSince(target.Time):
		return "edited after"
	case editedSince(p.earliestTimeOfRevision()):
		return "edited, perhaps after"
	default:
		return ""
	}
}

// earliestTimeOfRevision is the revision's own time if the server saw it being
// made. Otherwise it is that of the last one that it did see, or of the owner's creation.
func (p *planner) earliestTimeOfRevision() time.Time {
	for _, entry := range p.history.Revisions[len(p.undone):] {
		if !entry.Unobserved && !entry.Time.IsZero() {
			return entry.Time
		}
	}
	return p.Object.GetCreationTimestamp().Time
}
