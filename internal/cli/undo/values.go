package undo

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/cli/timeline"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/secrets"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/preflight"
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
	const version kinds.Path = "spec.topology.version"
	if present, earlier := capi.StringAt(p.owner, version), version.In(then); p.keepsVersion && earlier != present {
		p.leftOut = append(p.leftOut, p.versionStays(present, fmt.Sprint(earlier)))
		err = unstructured.SetNestedField(then, present, version.Names()...)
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

// reveal decodes the fields of a revision, with the values for their digests. If
// one cannot be found, it notes that the field is lost, and returns nil.
func (p *planner) reveal(ctx context.Context, field string, fields json.RawMessage) (map[string]any, error) {
	var concealed map[string]any
	if err := utiljson.Unmarshal(fields, &concealed); err != nil {
		return nil, err
	}
	known := secrets.Known{}
	known.Add(p.owner.Object["spec"])
	revealed, missing := known.Reveal("", concealed)
	if missing == nil {
		return revealed.(map[string]any), nil
	}
	unread := p.addClones(ctx, known)
	if revealed, missing = known.Reveal("", concealed); missing == nil {
		return revealed.(map[string]any), nil
	}
	why := "no Machine has that value any more"
	if unread != nil {
		_, why = preflight.Explain(unread)
		why = "the Machines that may still have that value could not be read: " + why
	}
	p.lose(fmt.Sprintf("%s has changed since and cannot be restored: only a digest is kept of %s, and %s", field, text.Few(missing, 3), why))
	return nil, nil
}

// addClones takes in the bootstrap configs and infrastructure machines of each Cluster that uses the object.
func (p *planner) addClones(ctx context.Context, known secrets.Known) error {
	users, unread := usersOf(ctx, p.client, p.owner)
	for _, cluster := range users.clusters {
		var machines clusterv1.MachineList
		unread = cmp.Or(unread, p.client.List(ctx, &machines, client.InNamespace(cluster.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: cluster.Name}))
		for _, machine := range machines.Items {
			for _, ref := range []capi.Ref{machine.Spec.Bootstrap.ConfigRef, machine.Spec.InfrastructureRef} {
				if !ref.IsDefined() {
					continue
				}
				if clone, err := timeline.Get(ctx, p.client, cluster.Namespace, ref); err == nil {
					known.Add(clone.Object["spec"])
				} else if !timeline.IsGone(err) {
					unread = cmp.Or(unread, err)
				}
			}
		}
	}
	return unread
}
