package webhooks

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/preflight"
)

func (g *guard) owner(ctx context.Context, r admission.Request) (admission.Response, error) {
	kind := kinds.Of(schema.GroupVersionKind(r.Kind))
	if kind == nil {
		return admission.Response{}, fmt.Errorf("the kind %q makes no Machines", r.Kind.Kind)
	}
	return g.preflight(ctx, r, g.judgeOwner, kind.With(kinds.Cloned)...)
}

func (g *guard) judgeOwner(ctx context.Context, w write) (a answer, _ error) {
	if capi.KindOf(w.Object) == nil {
		return a, nil
	}
	cluster, err := g.clusterOf(ctx, w.Object)
	if err != nil {
		return a, err
	}
	var before *preflight.Subject
	if w.Old != nil {
		before = &preflight.Subject{Owner: w.Old, Cluster: cluster}
	}
	after := g.Checker.Check(ctx, preflight.Subject{Owner: w.Object, Cluster: cluster})
	decision, err := g.decide(ctx, w.Write, before, after)
	a.report(capi.Title(w.Object), decision, after)
	// On creation the template may be next in the file, and a dry run never sees it.
	for _, f := range after {
		if f.Cause == preflight.TemplateNotFound && w.Old != nil && !w.dryRun {
			a.warn(capi.Title(w.Object) + cannotCreate + f.String())
		}
	}
	return a, err
}
