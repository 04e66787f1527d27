package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/preflight"
)

// ownerJob checks an owner that is in the input, or live, or both.
func (n *namespace) ownerJob(in *inputObject, live *unstructured.Unstructured) job {
	return func(ctx context.Context) []*row {
		owner := live
		if in != nil {
			owner = in.after
		}
		r := newRow(owner, in)
		subject := preflight.Subject{Owner: owner, Cluster: n.after.ClusterOf(owner)}
		if subject.Cluster != nil {
			r.Cluster = subject.Cluster.Name
		}
		for _, ref := range capi.TemplateRefs(owner) {
			if template := n.input[ref]; template != nil {
				subject.Templates = append(subject.Templates, cmp.Or(template.after, template.Unstructured))
			}
		}
		var result preflight.Result
		if in != nil {
			result = n.probe(ctx, subject)
		} else if owner, result = n.Prober.CheckStored(ctx, subject); owner == nil {
			return nil // It was deleted a moment ago.
		}
		n.noteClones(ctx, r, owner, result)
		r.noteExcuse(n.excuseOfOwner(ctx, in, live, subject, result), cloneDenials...)
		if in == nil {
			return []*row{r}
		}
		r.after = owner
		n.noteAnswer(ctx, r, in.versions, owner)
		n.preview(ctx, r, in.Unstructured, in.versions, subject.Cluster)
		if r.Change.Rolls() {
			r.Change.Values = slices.Concat(r.Change.Values,
				n.swappedValues(ctx, capi.InfrastructureRef(live), capi.InfrastructureRef(owner)), n.swappedValues(ctx, capi.BootstrapRef(live), capi.BootstrapRef(owner)))
		}
		return []*row{r}
	}
}

// swappedValues compares a live template with the one that takes its place. If either cannot be read, the plan has just their names.
func (n *namespace) swappedValues(ctx context.Context, from, to capi.Ref) []report.Value {
	if from == to || from.Name == "" || to.Name == "" {
		return nil
	}
	if in := n.input[to]; in != nil && in.after != nil {
		like := capi.New(in.GroupVersionKind().GroupVersion().WithKind(from.Kind))
		like.SetNamespace(n.name)
		like.SetName(from.Name)
		old, _ := n.stored(ctx, like)
		return templateValues(old, in.after)
	}
	old, errOld := capi.GetRef(ctx, n.Client, n.name, from)
	next, errNext := capi.GetRef(ctx, n.Client, n.name, to)
	if errOld != nil || errNext != nil {
		return nil
	}
	return templateValues(old, next)
}

// noteClones turns a result into an owner's verdict and findings.
func (n *namespace) noteClones(ctx context.Context, r *row, owner *unstructured.Unstructured, result preflight.Result) {
	r.Verdict = string(result.Verdict())
	for _, f := range result.Distinct() {
		switch template := n.input[f.Template]; {
		case f.Verdict == preflight.Admitted:
		case f.Cause == preflight.TemplateNotFound && n.encrypted.Has(graph.KeyAt(n.name, f.Template)):
		case f.Cause == preflight.TemplateNotFound, f.Cause == preflight.KindNotInstalled && f.Template.Name != "" && template == nil:
			r.worsen(preflight.Denied)
			r.add(n.missing(ctx, r.source, owner, f)...)
		default:
			r.add(findingsOf(f, r.source, template)...)
		}
	}
}

// findingsOf words a clone that is not admitted. Owner and template are nil unless they are in the input.
func findingsOf(f preflight.Finding, owner, template *inputObject) []finding.Finding {
	if variables := append(unsubstituted(template, f.Detail, f.Fields), unsubstituted(owner, f.Detail, f.Fields)...); variables != nil {
		return variables
	}
	found := finding.Finding{Severity: finding.Unchecked, Reason: finding.Reason(f.Cause), Message: f.String(), Location: blame(f, owner, template)}
	if f.Verdict == preflight.Denied {
		found.Severity, found.Reason = finding.Error, finding.Reason(preflight.Result{f}.Condition(nil).Reason)
	}
	return []finding.Finding{found}
}

// missing words a reference that is found neither in the input nor live.
func (n *namespace) missing(ctx context.Context, in *inputObject, owner *unstructured.Unstructured, f preflight.Finding) []finding.Finding {
	if variables := unsubstituted(in, f.Template.Name, nil); variables != nil {
		return variables
	}
	found := finding.Finding{Severity: finding.Error, Reason: preflight.ReasonTemplateNotFound, Location: locateRef(in, f)}
	found.Message = fmt.Sprintf("%s %s does not exist", f.Template.Kind, f.Template.Name)
	if in != nil {
		found.Message = f.Template.Kind + " " + f.Template.Name + " is neither in the input nor in the cluster"
	}
	condition := preflight.Result{f}.Condition(meta.FindStatusCondition(capi.Conditions(owner), preflight.ConditionType))
	if condition.Reason == preflight.ReasonTemplateRefused {
		found.Reason, found.Message = finding.Reason(condition.Reason), condition.Message
		return []finding.Finding{found}
	}
	if f.Cause == preflight.KindNotInstalled {
		found.Message += " (" + f.Detail + ")"
	}
	found.Message += suggestion(n.nearest(ctx, f.Template))
	return []finding.Finding{found}
}
