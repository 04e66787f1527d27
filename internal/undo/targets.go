package undo

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/timeline"
)

// bringBackTargets plans, in First, the return of the deleted templates and classes that the object used until a time and will again.
func (p *planner) bringBackTargets(ctx context.Context, until time.Time) error {
	for _, key := range p.newTargets() {
		target, err := p.archive.Find(ctx, key)
		switch {
		case timeline.IsGone(err) && p.archive.Forbidden != "":
			return refuse("%s, which revision %d of %s uses, no longer exists, and you may not read %s", key, p.To, p.name, p.archive.Forbidden)
		case timeline.IsGone(err):
			return refuse("%s, which revision %d of %s uses, no longer exists; create it again first", key, p.To, p.name)
		case err != nil, target.Earlier == nil && target.Deleted == nil:
			continue // The checks of the result report an error.
		}
		then := target.StateAround(until)
		if then.Object == nil && target.IsGone() {
			return refuse("%s, which revision %d of %s uses, was %s, and its content of that time is not kept", key, p.To, p.name, target.Deleted)
		} else if then.Object == nil || then.Deleted == nil {
			continue
		}
		users, _ := usersOf(ctx, p.client, p.Object) // Without them, a secret is named as not found.
		step, err := bringBack(ctx, p.archive, target, then, p.options, append(users.clusters, p.clusters...))
		if errors.As(err, new(Refusal)) {
			return refuse("%s, which revision %d of %s uses, cannot be restored: %v", key, p.To, p.name, err)
		} else if err != nil {
			return err
		}
		p.broughtBack = append(p.broughtBack, key)
		if len(step.Changes) == 0 {
			continue
		}
		if err := step.bringBackTargets(ctx, until); err != nil {
			return err
		}
		step.finish(step.name)
		p.First = append(p.First, step.Steps()...)
	}
	return nil
}

// bringBackMissing plans, in First, the return of any other deleted template that some owners use. They make no Machine without all.
func (p *planner) bringBackMissing(ctx context.Context, owners ...*unstructured.Unstructured) {
	for _, owner := range owners {
		for _, ref := range capi.TemplateRefs(owner) {
			key := graph.KeyAt(owner.GetNamespace(), ref)
			template := p.archive.Deleted(key)
			if template == nil || template.History == nil || key == graph.KeyOf(p.Object) || slices.Contains(p.broughtBack, key) ||
				!isGone(ctx, p.client, key) {
				continue
			}
			step, err := bringBack(ctx, p.archive, template, template.Last(), p.options, nil)
			if p.broughtBack = append(p.broughtBack, key); err != nil {
				p.warn("%s, which %s uses, stays missing: %v", key, capi.Short(owner), err)
				continue
			}
			step.finish(step.name)
			p.First = append(p.First, &step.Plan)
		}
	}
}

// newTargets are the objects that the undo makes this one refer to, but for a Cluster and what a topology makes.
func (p *planner) newTargets() []graph.Key {
	if capi.TopologyOwned(p.Object) && p.kind.GroupVersionKind != capi.Cluster {
		return nil
	}
	return slices.DeleteFunc(graph.Targets(p.Restored), func(key graph.Key) bool {
		return key.GroupKind == graph.ClusterKind || !p.Creates && slices.Contains(graph.Targets(p.Object), key)
	})
}

// isGone is false for what the caller may not read.
func isGone(ctx context.Context, c client.Client, key graph.Key) bool {
	_, err := timeline.Get(ctx, c, key.Namespace, key.Ref())
	return timeline.IsGone(err)
}
