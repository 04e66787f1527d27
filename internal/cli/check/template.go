package check

import (
	"context"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/cli/check/report"
	"github.com/capiguard/capiguard/preflight"
)

// templateJob checks a template that no owner refers to. As at admission, a
// denial is only a warning: nothing would clone it.
func (n *namespace) templateJob(in *inputObject) job {
	return func(ctx context.Context) []report.Object {
		role, _ := preflight.RoleOf(in.GetKind())
		f := n.probe(ctx, preflight.StandIn(n.stored(ctx, in).after, role))[0]
		if f.Cause == preflight.KindNotInstalled && !inClusterAPIGroup(in) {
			return nil // Its kind only sounds like a provider's.
		}
		o := describe(in.Unstructured, in)
		if o.Verdict = string(f.Verdict); f.Verdict != preflight.Admitted {
			o.Findings = findingsOf(f, nil, in)
		}
		for i, finding := range o.Findings {
			if finding.Severity == report.Error || f.Cause == preflight.AboutStandIn {
				o.Findings[i].Severity, o.Findings[i].Message = report.Warning, "nothing refers to it yet, but "+finding.Message
			}
		}
		return []report.Object{o}
	}
}

// warnOfEditedTemplates finds the templates that an owner goes on using while the input changes them.
func (n *namespace) warnOfEditedTemplates(ctx context.Context, o *report.Object, live, owner *unstructured.Unstructured) {
	if o.Change != nil && o.Change.Effect == string(history.Rollout) {
		return // The new Machines get the edit.
	}
	for _, ref := range capi.TemplateRefs(owner) {
		in := n.input[ref]
		if in == nil || !slices.Contains(capi.TemplateRefs(live), ref) {
			continue
		}
		if t := n.stored(ctx, in); t.before != nil && specOf(t.after).differsFrom(specOf(t.before)) {
			o.Findings = append(o.Findings, report.Finding{
				Severity: report.Warning, Reason: "TemplateEdited", Location: in.location(),
				Message: capi.Title(in.Unstructured) + " is edited in place: existing Machines never get the change, and its provider may refuse it. Give it a new name to roll it out",
			})
		}
	}
}

// machineSpec is what a template gives a clone, and only when that is made.
type machineSpec map[string]any

func specOf(template *unstructured.Unstructured) machineSpec {
	spec, _, _ := unstructured.NestedMap(template.Object, "spec", "template")
	return spec
}

// differsFrom does not count the defaults inside the lists of stored.
func (s machineSpec) differsFrom(stored machineSpec) bool {
	return !holds(map[string]any(stored), map[string]any(s)) || lacksMember(s, stored)
}

// holds reports whether stored has every value of written. It may have more:
// defaults. It may lack a zero value, which a typed webhook drops.
func holds(stored, written any) bool {
	switch written := written.(type) {
	case map[string]any:
		members, _ := stored.(map[string]any)
		for name, value := range written {
			if !holds(members[name], value) {
				return false
			}
		}
		return true
	case []any:
		items, _ := stored.([]any)
		return slices.EqualFunc(items, written, holds)
	default:
		return stored == written || stored == nil && reflect.ValueOf(written).IsZero()
	}
}

func lacksMember(object, stored map[string]any) bool {
	for name, value := range stored {
		members, _ := object[name].(map[string]any)
		if below, isObject := value.(map[string]any); isObject && lacksMember(members, below) || !isObject && object[name] == nil {
			return true
		}
	}
	return false
}
