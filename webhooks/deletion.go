package webhooks

import (
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/policy"
)

// deletionTime is short of the 1 s for which the API server holds a deletion for us.
const deletionTime = 800 * time.Millisecond

// deletion has a tombstone kept, and warns of a template that is in use. It has no way to refuse.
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
			a.warn("this deletion is not recorded, so no undo can take it back: " + explained(err))
		}
	}
	if capi.IsController(r.UserInfo.Username) || !kinds.IsTemplate(object.GetKind()) {
		return a.response(r), nil
	}
	w := policy.Write{Object: object, ServerMode: g.Mode}
	if w.NamespaceLabels, err = namespaceLabels(ctx, g.Cache, r.Namespace); err != nil || w.Setting().Mode == policy.Off {
		return a.response(r), err
	}
	for _, f := range g.confirmedFindings(ctx, &a, object, nil, nil) {
		a.warn(f.String())
	}
	return a.response(r), nil
}
