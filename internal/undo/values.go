package undo

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// bootstrapChanges restore an owner's inline bootstrap configuration whole, or not at all: half of one can break a control plane.
func (p *planner) bootstrapChanges(ctx context.Context, field string) (changes []history.Change, _ error) {
	fields, err := p.history.BootstrapAt(p.Plan.To)
	if errors.Is(err, history.ErrLost) {
		p.lose(field + notKept)
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	then, err := p.reveal(ctx, field, fields)
	if then == nil {
		return nil, err
	}
	if p.kind.Cloner == kinds.ByKubeadm {
		for _, added := range keepPermanentSections(p.owner.Object, then) {
			p.warn("%s keeps %s: %v, which is the default: Cluster API does not let that section be removed",
				capi.Short(p.owner), added, added.In(then))
		}
	}
	restored := p.owner.DeepCopy()
	for _, path := range p.kind.With(kinds.Secret) {
		if change, differs := replacement(path, p.owner.Object, then); differs {
			changes, err = append(changes, change), errors.Join(err, change.Apply(restored.Object))
		}
	}
	before, errBefore := p.owner.MarshalJSON()
	after, errAfter := restored.MarshalJSON()
	difference, errDifference := history.Compare(before, after)
	for i := range changes {
		changes[i].Effect = difference.Effect
	}
	return changes, errors.Join(err, errBefore, errAfter, errDifference)
}

// rolledSince reports whether a later revision changed a field of the inline bootstrap configuration, and replaced Machines.
func (p *planner) rolledSince(field string) bool {
	return slices.ContainsFunc(p.history.Revisions, func(entry history.Entry) bool {
		return entry.Revision > p.Plan.To && entry.Effect == history.Rollout && slices.Contains(entry.AlsoChanged, field)
	})
}

// chooseContent takes all that is tracked of a Cluster, a class or a template back, or none of it.
func (p *planner) chooseContent(ctx context.Context) error {
	path := p.kind.Content.Path
	fields, err := p.history.At(p.Plan.To)
	if err != nil {
		return err
	}
	then, err := p.reveal(ctx, string(path), fields)
	if then == nil {
		return err
	}
	for _, scaled := range p.kind.Content.Scaled {
		keepReplicas(scaled, p.owner.Object, then)
	}
	if earlier, isSet := topologyVersion.In(then).(string); isSet && p.keepVersion(ctx, topologyVersion, earlier) {
		err = unstructured.SetNestedField(then, capi.StringAt(p.owner, topologyVersion), topologyVersion.Names()...)
	}
	if change, differs := replacement(path, p.owner.Object, then); differs {
		p.Changes = []history.Change{change}
	}
	return err
}

// keepReplicas gives a part of an earlier topology the replicas that it has now. A pool that is gone has its own.
func keepReplicas(path kinds.Path, now, then map[string]any) {
	if replicas := path.Child("replicas").In(now); replicas != nil {
		objectAt(then, path)["replicas"] = replicas
	}
	pools, _ := path.In(then).([]any)
	for _, pool := range pools {
		pool, _ := pool.(map[string]any)
		if live := itemWith(path.In(now), "name", pool["name"]); live != nil {
			if delete(pool, "replicas"); live["replicas"] != nil {
				pool["replicas"] = live["replicas"]
			}
		}
	}
}

func replacement(path kinds.Path, now, then map[string]any) (_ history.Change, differs bool) {
	change := history.Change{Path: path.Names(), From: valueAt(now, path.Names()...), To: valueAt(then, path.Names()...)}
	return change, !bytes.Equal(change.From, change.To)
}
