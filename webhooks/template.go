package webhooks

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/labels/format"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/server/conditions"
	"github.com/capiguard/capiguard/preflight"
)

// use is a template as one owner would clone it.
type use struct {
	subject preflight.Subject
	result  preflight.Result
}

func refused(result preflight.Result) bool {
	return slices.ContainsFunc(result, preflight.Finding.Refused)
}

func (g *guard) template(ctx context.Context, r *request) (a answer, err error) {
	role, ok := preflight.RoleOf(r.kind)
	if !ok {
		return a, fmt.Errorf("the kind %q is not a template for Machines", r.kind)
	}
	template, err := g.toJudge(ctx, r, &a, "template")
	if template == nil {
		return a, err
	}
	uses, err := g.usesOf(ctx, g.Cache, template, nil)
	if err != nil {
		return a, err
	}
	alone := sync.OnceValue(func() preflight.Result { return g.Checker.Check(ctx, preflight.StandIn(template, role)) })
	// An owner may have come or gone since the cache last heard.
	if len(uses) == 0 && refused(alone()) || slices.ContainsFunc(uses, func(u use) bool { return refused(u.result) }) {
		if uses, err = g.usesOf(ctx, g.Live, template, uses); err != nil {
			return a, err
		}
	}
	if len(uses) == 0 {
		err = g.reportAlone(ctx, &a, template, alone())
	} else {
		err = g.reportUses(ctx, r, &a, template, uses)
	}
	return a, err
}

// usesOf probes a template for each of its owners, but for those in known.
func (g *guard) usesOf(ctx context.Context, view fleet.View, template *unstructured.Unstructured, known []use) ([]use, error) {
	owners, err := view.OwnersOf(ctx, template.GetNamespace(), capi.RefTo(template))
	if err != nil {
		return nil, fmt.Errorf("finding the template's owners: %w", err)
	}
	var uses []use
	var unknown []preflight.Subject
	for _, owner := range owners {
		if owner.GetDeletionTimestamp() != nil {
			continue
		}
		subject := preflight.UseOf(template, owner)
		if subject.Cluster, err = g.clusterOf(ctx, owner); err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(known, func(u use) bool {
			return u.subject.Owner.GetUID() == owner.GetUID() && u.subject.Owner.GetGeneration() == owner.GetGeneration()
		}); i >= 0 {
			uses = append(uses, use{subject, known[i].result})
		} else {
			unknown = append(unknown, subject)
		}
	}
	for i, result := range g.Checker.CheckAll(ctx, unknown) {
		uses = append(uses, use{unknown[i], result})
	}
	return uses, nil
}

// reportAlone warns of a template that no owner refers to.
func (g *guard) reportAlone(ctx context.Context, a *answer, template *unstructured.Unstructured, result preflight.Result) error {
	// With no owner, a refusal of what stands in for one is no news.
	result = result.Where(func(f preflight.Finding) bool {
		return f.Verdict != preflight.Admitted && f.Cause != preflight.AboutStandIn
	})
	if len(result) == 0 {
		return nil
	}
	var classes clusterv1.ClusterClassList
	if err := g.Live.List(ctx, &classes, client.InNamespace(template.GetNamespace())); err != nil {
		return fmt.Errorf("listing ClusterClasses: %w", err)
	}
	for i := range classes.Items {
		if slices.Contains(capi.ClassTemplates(&classes.Items[i]), capi.RefTo(template)) {
			return nil // The class's patches complete it.
		}
	}
	if result.Verdict() == preflight.Denied {
		a.deny(result.String(), "nothing refers to the template yet")
	} else {
		a.warn(result.String())
	}
	return nil
}

func (g *guard) reportUses(ctx context.Context, r *request, a *answer, template *unstructured.Unstructured, uses []use) error {
	needed, err := g.neededByControlPlane(ctx, r, uses)
	if err != nil {
		return err
	}
	for _, u := range uses {
		var before preflight.Result
		excuse := needed
		if u.result.Verdict() == preflight.Denied && excuse == "" {
			if excuse, err = g.excuse(ctx, r, template, u.subject.Owner); err != nil {
				return err
			}
			if r.update && excuse == "" {
				old, err := r.decode(r.oldObject)
				if err != nil {
					return err
				}
				u.subject.Templates = []*unstructured.Unstructured{old}
				before = g.Checker.Check(ctx, u.subject)
			}
		}
		a.report(capi.Title(u.subject.Owner), before, u.result, excuse, false)
	}
	if a.refusals != nil && !r.update && !r.dryRun {
		g.tellOwners(ctx, uses)
	}
	return nil
}

// neededByControlPlane is the excuse for creating a denied template that a
// running control plane refers to. While its template is missing, Cluster API
// stops reconciling it, and a forced replace has already deleted the old one.
func (g *guard) neededByControlPlane(ctx context.Context, r *request, uses []use) (string, error) {
	if r.update || !slices.ContainsFunc(uses, func(u use) bool { return u.result.Verdict() == preflight.Denied }) {
		return "", nil
	}
	for _, u := range uses {
		if !capi.IsKCP(u.subject.Owner) {
			continue
		}
		var machines clusterv1.MachineList
		if err := g.Live.List(ctx, &machines, client.InNamespace(r.namespace), client.Limit(1),
			client.MatchingLabels{clusterv1.MachineControlPlaneNameLabel: format.MustFormatValue(u.subject.Owner.GetName())}); err != nil {
			return "", fmt.Errorf("listing Machines: %w", err)
		}
		if len(machines.Items) > 0 {
			return capi.Title(u.subject.Owner) + " has Machines, and is not reconciled while the template is missing", nil
		}
	}
	return "", nil
}

// tellOwners leaves the denial on the owners. The template will not exist, so
// the controller could say no more than that it is missing.
func (g *guard) tellOwners(ctx context.Context, uses []use) {
	for _, u := range uses {
		for _, f := range u.result.With(preflight.Denied) {
			owner := u.subject.Owner.DeepCopy()
			owner.SetResourceVersion("") // The refusal holds whatever else has changed.
			target := conditions.Target{Kind: owner.GroupVersionKind(), Object: owner, Conditions: capi.Conditions(owner)}
			if err := conditions.Apply(ctx, g.Client, target, f.Refusal()); err != nil {
				log.Log.Error(err, "Could not tell an owner that its template was refused", "namespace", owner.GetNamespace(), "name", owner.GetName())
			}
		}
	}
}
