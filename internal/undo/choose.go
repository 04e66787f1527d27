package undo

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

const (
	notRestored = " has changed since and cannot be restored: "
	notKept     = notRestored + "its values are not kept"
	notInPlace  = " stays as it is, because of --in-place-only"
)

// choose works out the changes that lead back to the revision.
func (p *planner) choose(ctx context.Context) (err error) {
	if p.Object.GetDeletionTimestamp() != nil {
		return refuse("%s is being deleted", p.name)
	}
	if p.options.To == 0 && len(p.history.Revisions) == 1 {
		return refuse("%s has no earlier revision: only %d is kept", p.name, p.From)
	}
	if err := Kept(p.history, p.To); err != nil {
		return err
	}
	p.undone = p.history.Revisions[:p.From-p.To]
	for _, entry := range p.undone {
		if entry.PriorAPIVersion != "" {
			return refuse("revision %d was recorded in %s, whose fields differ; see it with history --revision, and restore it by hand",
				p.To, entry.PriorAPIVersion)
		}
	}
	p.difference, err = p.history.Between(p.From, p.To)
	switch {
	case errors.Is(err, history.ErrLost):
		return refuse("%v", err)
	case err != nil:
		return err
	case p.kind.IsOwner():
		err = p.chooseInOwner(ctx)
	case p.kind.Content.Reconciled:
		err = p.chooseInReconciled(ctx)
	case len(p.difference.Changes) > 0:
		p.chooseContent(ctx)
	}
	p.restore()
	return err
}

func (p *Plan) restore() {
	p.Restored, p.After = with(p.Object, p.Changes...), with(p.Object, p.Changes...)
}

func (p *planner) chooseInOwner(ctx context.Context) error {
	changes, bootstrap := p.revealedChanges(ctx), ""
	for _, field := range p.difference.AlsoChanged {
		switch path := kinds.Path(field); {
		case p.kind.Has(path.Names(), kinds.Secret):
			bootstrap = cmp.Or(bootstrap, field)
		case p.options.InPlaceOnly && (path == p.kind.RolloutAfter || p.kind.Rolls(path.Names(), p.Object.Object)):
			p.leftOut = append(p.leftOut, field+notInPlace)
		default:
			p.lose("%s"+notKept, field)
		}
	}
	switch {
	case bootstrap == "":
	case !capi.TopologyOwned(p.Object):
		changes = append(changes, p.bootstrapChanges(ctx, bootstrap)...)
	case p.options.InPlaceOnly:
		p.leftOut = append(p.leftOut, bootstrap+notInPlace)
	default:
		return p.refuseThroughTopology(bootstrap + " " + comesFromClass)
	}
	for _, change := range changes {
		switch {
		case p.options.InPlaceOnly && change.Effect == history.Rollout:
			p.leftOut = append(p.leftOut, change.Field()+notInPlace)
		case p.kind.KubernetesVersion.Covers(change.Path) && p.keepVersion(ctx, p.kind.KubernetesVersion, unquoted(change.To)):
		default:
			p.Changes = append(p.Changes, change)
		}
	}
	return nil
}

// revealedChanges are those to an owner's own fields, with their secrets. One whose secret cannot be found is left out.
func (p *planner) revealedChanges(ctx context.Context) (changes []history.Change) {
	for _, change := range p.difference.Changes {
		to, lost := p.reveal(ctx, change.Field(), change.To)
		if change.From != nil {
			change.From = valueAt(p.Object.Object, change.Path...)
		}
		change.To = encode(to)
		if lost != "" {
			p.lose("%s%s", change.Field(), lost)
		} else if !bytes.Equal(change.From, change.To) {
			changes = append(changes, change)
		}
	}
	return changes
}

// bootstrapChanges restore an owner's inline bootstrap configuration whole, or not at all: half of one can break a control plane.
func (p *planner) bootstrapChanges(ctx context.Context, field string) []history.Change {
	recorded, err := p.history.BootstrapAt(p.To)
	revealed, lost := p.reveal(ctx, "", recorded)
	if err != nil {
		lost = notKept
	}
	rolled := func(e history.Entry) bool {
		return e.Effect == history.Rollout && slices.Contains(e.AlsoChanged, field)
	}
	// Values that are lost do not matter if --in-place-only would leave them out anyway.
	if lost != "" && p.options.InPlaceOnly && slices.ContainsFunc(p.undone, rolled) {
		p.leftOut = append(p.leftOut, field+notInPlace)
		return nil
	} else if lost != "" {
		p.lose("%s%s", field, lost)
		return nil
	}
	then, _ := revealed.(map[string]any)
	if p.kind.Cloner == kinds.ByKubeadm {
		for _, added := range keepPermanentSections(p.Object.Object, then) {
			p.warn("%s keeps %s: %v, which is the default: Cluster API does not let that section be removed", p.name, added, added.In(then))
		}
	}
	changes := replacements(p.Object.Object, then, p.kind.With(kinds.Secret)...)
	difference, _ := capi.Compare(p.Object, with(p.Object, changes...)) // Both were decoded from JSON.
	for i := range changes {
		changes[i].Effect = difference.Effect
	}
	return changes
}

// chooseContent takes all that is tracked of a Cluster, a class or a template back, or none of it.
func (p *planner) chooseContent(ctx context.Context) {
	recorded, _ := p.history.At(p.To) // The difference has been read from it.
	revealed, lost := p.reveal(ctx, "", recorded)
	if lost != "" {
		p.lose("%s%s", p.kind.Content.Path, lost)
		return
	}
	then, _ := revealed.(map[string]any)
	for _, scaled := range p.kind.Content.Scaled {
		keepReplicas(scaled, p.Object.Object, then)
	}
	if earlier, isSet := graph.TopologyVersion.In(then).(string); isSet && p.keepVersion(ctx, graph.TopologyVersion, earlier) {
		objectAt(then, graph.Topology)["version"] = capi.StringAt(p.Object, graph.TopologyVersion)
	}
	p.Changes = replacements(p.Object.Object, then, p.kind.Content.Path)
}

// keepReplicas gives a part of an earlier topology the replicas that it has now. A pool that is gone has its own.
func keepReplicas(path kinds.Path, now, then map[string]any) {
	if replicas := path.Child("replicas").In(now); replicas != nil {
		objectAt(then, path)["replicas"] = replicas
	}
	pools, _ := path.In(then).([]any)
	for _, pool := range pools {
		pool, _ := pool.(map[string]any)
		if live := itemWith(path.In(now), "name", pool["name"]); live["replicas"] != nil {
			pool["replicas"] = live["replicas"]
		} else if live != nil {
			delete(pool, "replicas")
		}
	}
}

// replacements put whole fields back as they were then.
func replacements(now, then map[string]any, paths ...kinds.Path) (changes []history.Change) {
	for _, path := range paths {
		if from, to := encode(path.In(now)), encode(path.In(then)); !bytes.Equal(from, to) {
			changes = append(changes, history.Change{Path: path.Names(), From: from, To: to})
		}
	}
	return changes
}
