package undo

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	utiljson "k8s.io/apimachinery/pkg/util/json"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/cli/timeline"
	"github.com/capiguard/capiguard/internal/secrets"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/preflight"
)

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
