package undo

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/secrets"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/internal/timeline"
	"github.com/capiguard/capiguard/preflight"
)

// reveal decodes the fields of a revision, with the secrets in place of their stand-ins. If
// one cannot be found, it notes that the field is lost, and returns nil.
func (p *planner) reveal(ctx context.Context, field string, fields json.RawMessage) (map[string]any, error) {
	var concealed map[string]any
	if err := utiljson.Unmarshal(fields, &concealed); err != nil {
		return nil, err
	}
	revealed, _ := p.revealValue(ctx, field, "", concealed).(map[string]any)
	return revealed, nil
}

// revealChanges puts the secrets into changes to an owner's own fields, and leaves out each change whose secret cannot be found.
func (p *planner) revealChanges(ctx context.Context, changes []history.Change) (revealed []history.Change) {
	for _, change := range changes {
		var from, to any
		if utiljson.Unmarshal(change.From, &from) == nil {
			from, _ = p.history.Reveal("", from)
			change.From, _ = json.Marshal(from) // It was decoded from JSON.
		}
		if utiljson.Unmarshal(change.To, &to) == nil && to != nil {
			if to = p.revealValue(ctx, change.Field(), change.Field(), to); to == nil {
				continue
			}
			change.To, _ = json.Marshal(to) // As above.
		}
		if !bytes.Equal(change.From, change.To) {
			revealed = append(revealed, change)
		}
	}
	return revealed
}

// revealValue takes the value at a path. It returns nil, and notes that a field is lost, if a secret cannot be found.
func (p *planner) revealValue(ctx context.Context, field, path string, concealed any) any {
	revealed, missing := p.history.Reveal(path, concealed)
	if missing == nil {
		return revealed
	}
	clones, unread := p.clones(ctx)
	if revealed, missing = p.history.Reveal(path, concealed, append(clones, p.owner.Object)...); missing == nil {
		return revealed
	}
	why := "no Machine has that value any more"
	if unread != nil {
		_, why = preflight.Explain(unread)
		why = "the Machines that may still have that value could not be read: " + why
	}
	const format = "%s has changed since and cannot be restored: a history does not keep the secret in %s, and %s"
	p.lose(fmt.Sprintf(format, field, text.Few(missing, 3), why))
	return nil
}

// clones has what may hold an earlier secret, in each Cluster that uses the object: the annotations
// of its Machines, and the specs of their bootstrap configs and infrastructure machines.
func (p *planner) clones(ctx context.Context) (clones []map[string]any, unread error) {
	users, unread := usersOf(ctx, p.client, p.owner)
	for _, cluster := range users.clusters {
		var machines clusterv1.MachineList
		ofCluster := client.MatchingLabels{clusterv1.ClusterNameLabel: cluster.Name}
		unread = cmp.Or(unread, p.client.List(ctx, &machines, client.InNamespace(cluster.Namespace), ofCluster))
		for _, machine := range machines.Items {
			annotated := capi.New(capi.Machine)
			annotated.SetAnnotations(machine.Annotations)
			clones = append(clones, annotated.Object)
			for _, ref := range []capi.Ref{machine.Spec.Bootstrap.ConfigRef, machine.Spec.InfrastructureRef} {
				if !ref.IsDefined() {
					continue
				}
				if clone, err := timeline.Get(ctx, p.client, cluster.Namespace, ref); err == nil {
					// Each value costs a slow hash, and these differ for every Machine.
					unstructured.RemoveNestedField(clone.Object, "spec", "providerID")
					unstructured.RemoveNestedField(clone.Object, "spec", "instanceID")
					clones = append(clones, map[string]any{"kind": clone.GetKind(), "spec": clone.Object["spec"]})
				} else if !timeline.IsGone(err) {
					unread = cmp.Or(unread, err)
				}
			}
		}
	}
	return clones, unread
}

func holdsSecret(object *unstructured.Unstructured) bool {
	_, values := secrets.Conceal(map[string]any{"kind": object.GetKind(), "spec": object.Object["spec"]})
	return len(values) > 0
}
