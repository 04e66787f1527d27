package webhooks

import (
	"context"
	"fmt"
	"slices"
	"time"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/server/conditions"
	"github.com/capiguard/capiguard/preflight"
)

// maxListTime is for the search for owners that the cache lacks. In a namespace
// so crowded that this is not enough, the cache has caught up by then.
const maxListTime = time.Second

func (g *guard) template(ctx context.Context, r admission.Request) (admission.Response, error) {
	if _, ok := preflight.RoleOf(r.Kind.Kind); !ok {
		return admission.Response{}, fmt.Errorf("the kind %q is not a template for Machines", r.Kind.Kind)
	}
	return g.preflight(ctx, r, g.judgeTemplate, "spec.template")
}

func (g *guard) judgeTemplate(ctx context.Context, w write) (a answer, _ error) {
	namespace, ref := w.Object.GetNamespace(), capi.RefTo(w.Object)
	owners, err := g.Cache.OwnersOf(ctx, namespace, ref)
	if err != nil {
		return a, fmt.Errorf("finding the template's owners: %w", err)
	}
	t := g.newTemplateCheck(w)
	t.try(ctx, owners)
	if len(t.results) == 0 {
		if a, err = g.judgeUnused(ctx, t); err != nil {
			return a, err
		}
	}

	// An owner may have come since the cache last heard.
	if t.sawRefusal && !t.refuses() && t.untried == 0 {
		listing, cancel := context.WithTimeout(ctx, g.Stretch.Of(maxListTime))
		defer cancel()
		if owners, err = g.Live.OwnersOf(listing, namespace, ref); err != nil {
			owners, _ = g.Cache.OwnersOf(ctx, namespace, ref) // It has just answered the same.
		}
		t.try(ctx, owners)
	}
	if len(t.results) == 0 {
		return a, nil
	}
	if t.refuses() && w.Old == nil && !w.dryRun {
		g.tellOwners(ctx, t.results)
	}
	return t.answer()
}

// judgeUnused warns of a template that no owner refers to.
func (g *guard) judgeUnused(ctx context.Context, t *templateCheck) (a answer, _ error) {
	role, _ := preflight.RoleOf(t.Object.GetKind())
	f := g.Checker.Check(ctx, preflight.StandIn(t.Object, role))[0]
	t.sawRefusal = t.sawRefusal || f.Refused()
	// A refusal that is about the made-up owner says nothing about the template.
	if f.Verdict == preflight.Admitted || f.Cause == preflight.AboutStandIn {
		return a, nil
	}
	var classes clusterv1.ClusterClassList
	if err := g.Live.List(ctx, &classes, client.InNamespace(t.Object.GetNamespace())); err != nil {
		return a, fmt.Errorf("listing ClusterClasses: %w", err)
	}
	for i := range classes.Items {
		if slices.Contains(capi.ClassTemplates(&classes.Items[i]), capi.RefTo(t.Object)) {
			return a, nil // The class's patches complete it.
		}
	}
	if f.Verdict == preflight.Denied {
		a.deny(f.String(), "nothing refers to the template yet")
	} else {
		a.warn(f.String())
	}
	return a, nil
}

// tellOwners leaves the denial on the owners. The template will not exist, so
// the controller could say no more than that it is missing.
func (g *guard) tellOwners(ctx context.Context, results []ownerResult) {
	inParallel(len(results), func(i int) {
		for _, f := range results[i].decision.Denied {
			owner := results[i].owner.DeepCopy()
			owner.SetResourceVersion("") // The refusal holds whatever else has changed.
			target := conditions.Target{Kind: owner.GroupVersionKind(), Object: owner, Conditions: capi.Conditions(owner)}
			if err := conditions.Apply(ctx, g.Client, target, f.Refusal()); err != nil {
				log.Log.Error(err, "Could not tell an owner that its template was refused", "namespace", owner.GetNamespace(), "name", owner.GetName())
			}
		}
	})
}
