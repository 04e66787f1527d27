package webhooks

import (
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/policy"
)

// deletionTime is short of the 1 s for which the API server holds a deletion for us.
const deletionTime = 800 * time.Millisecond

// deletion has a tombstone kept, and warns of a template, a control plane or an infrastructure cluster that is in use.
// It has no way to refuse.
func (g *guard) deletion(ctx context.Context, r admission.Request) (admission.Response, error) {
	var a answer
	object, err := decode(r.OldObject, r.Namespace)
	if err != nil || capi.IsMoved(object) {
		return a.response(r), err
	}
	ctx, cancel := context.WithTimeout(ctx, g.Stretch.Of(deletionTime))
	defer cancel()

	if !isDryRun(r) {
		if err := g.ExpectDeletion(ctx, object, r.UserInfo.Username); err != nil {
			a.warn("the deletion of " + capi.Title(object) + " is not recorded, so no undo can take it back: " + explained(err))
		}
	}
	// No template, control plane or infrastructure is in Cluster API's own group.
	if capi.IsController(r.UserInfo.Username) || r.Kind.Group == capi.Cluster.Group {
		return a.response(r), nil
	}
	w := policy.Write{Object: object, ServerMode: g.Mode}
	if w.NamespaceLabels, err = namespaceLabels(ctx, g.Cache, r.Namespace); err != nil || w.Setting().Mode == policy.Off {
		return a.response(r), err
	}
	for _, f := range g.confirmedFindings(ctx, &a, object, nil, nil) {
		if f.Object == graph.KeyOf(object) { // What the deletion does to the objects around it would only repeat this.
			a.warn(f.String())
		}
	}
	return a.response(r), nil
}
