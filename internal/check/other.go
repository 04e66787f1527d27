package check

import (
	"context"
	"slices"
	"strings"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/plan"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/preflight"
)

// objectJob checks an object of the input that is no owner. Unused is set for a template that nothing refers to.
func (n *namespace) objectJob(in *inputObject, unused bool) job {
	return func(ctx context.Context) []*row {
		if in.answer.Cause == preflight.KindNotInstalled && !inClusterAPIGroup(in) && unused {
			n.skip(report.SkippedKind, in.GetKind()) // Its kind only sounds like a provider's.
			return nil
		}
		r := newRow(in.Unstructured, in)
		r.after, r.Change = in.after, changeOf(in.versions)
		if in.GroupVersionKind() == capi.Cluster {
			r.Cluster = in.GetName()
		}
		if plan.IsMachinePool(in.Unstructured) && in.before != nil && kinds.MachinePool.Replicas.In(in.after.Object) != nil {
			r.Change = withScale(r.Change, in.versions)
		}
		n.planPoolRollout(ctx, r.Change, in)
		if unused {
			n.noteUnusedTemplate(ctx, r, in)
		} else if in.answer.Verdict != preflight.Admitted {
			r.worsen(preflight.Unchecked)
		}
		// The rendering reports the variables, under a reason of their own.
		if !strings.Contains(in.answer.Detail, "(webhook default.cluster.cluster.x-k8s.io)") || !n.hasInvalidVariables(ctx, in) {
			n.noteAnswer(ctx, r, in.versions, in.after)
		}
		if kind := in.GroupVersionKind(); kind == capi.MachinePool || kinds.Of(kind) != nil {
			n.skip(report.SkippedClones, capi.Title(in.Unstructured))
		}
		// The lines of its owners tell of a new cluster.
		r.minor = !unused && (!r.Change.Matters() || r.Change.Effect == report.Create && n.comesWithCluster(in))
		return []*row{r}
	}
}

// changeOf is what an apply does to an object that has no Machines. It is nil if that is nothing, or not known.
func changeOf(v versions) *report.Change {
	if v.isNew() {
		return &report.Change{Effect: report.Create}
	} else if v.before == nil {
		return nil
	}
	values := changedValues(v.before, v.after)
	if v.after.GroupVersionKind() == capi.Cluster {
		// Each part of a topology has a line of its own.
		values = slices.DeleteFunc(values, func(value report.Value) bool { return strings.HasPrefix(value.Field, "spec.topology.") })
	}
	if len(values) == 0 {
		return nil
	}
	return &report.Change{Effect: report.InPlace, Fields: fieldsOf(values), Values: values, EstimatedBecause: v.estimatedBecause()}
}

func (n *namespace) comesWithCluster(in *inputObject) bool {
	ref := capi.RefTo(in.Unstructured)
	return kinds.IsTemplate(ref.Kind) || ref == capi.ClusterRef(ref.Name) || ref == classRef(ref.Name) || n.infrastructure.Has(ref)
}

// noteUnusedTemplate probes a template that no owner refers to. As at
// admission, a denial is only a warning: nothing would clone it.
func (n *namespace) noteUnusedTemplate(ctx context.Context, r *row, in *inputObject) {
	role, _ := preflight.RoleOf(in.GetKind())
	f := n.probe(ctx, preflight.StandIn(in.after, role))[0]
	if r.Verdict = string(f.Verdict); f.Verdict == preflight.Admitted {
		return
	}
	for _, found := range findingsOf(f, nil, in) {
		if found.Severity == finding.Error || f.Cause == preflight.AboutStandIn {
			found.Severity, found.Message = finding.Warning, "nothing refers to it yet, but "+found.Message
		}
		r.add(found)
	}
}
