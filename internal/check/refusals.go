package check

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/preflight"
)

// noteClones turns the probe of an owner's clones into its verdict and findings.
func (c *checker) noteClones(ctx context.Context, r *row, owner *unstructured.Unstructured, result preflight.Result) {
	r.Verdict = string(result.Verdict())
	for _, f := range result.Distinct() {
		key := graph.KeyAt(r.Namespace, f.Template)
		switch template := c.input[key]; {
		case f.Verdict == preflight.Admitted, f.Cause == preflight.TemplateNotFound && c.encrypted.Has(key):
		case f.Cause == preflight.TemplateNotFound, f.Cause == preflight.KindNotInstalled && key.Name != "" && template == nil:
			r.worsen(preflight.Denied)
			r.add(variablesOr(unsubstituted(r.source, key.Name), c.notFound(ctx, r.source, owner, f))...)
		default:
			r.add(cloneFindings(f, r.source, template, blame(f, r.source, template))...)
		}
	}
}

// cloneFindings words a clone that is not admitted. Owner and template are nil unless they are in the input.
func cloneFindings(f preflight.Finding, owner, template *inputObject, at *finding.Location) []finding.Finding {
	if f.Verdict == preflight.Admitted {
		return nil
	}
	found := uncheckedAt(at, finding.Reason(f.Cause), f.String())
	if f.Verdict == preflight.Denied {
		found = errorAt(at, finding.Reason(preflight.Result{f}.Condition(nil).Reason), f.String())
	}
	return variablesOr(append(unsubstituted(template, f.Detail, f.Fields...), unsubstituted(owner, f.Detail, f.Fields...)...), found)
}

// notFound words a reference that is found neither in the input nor live. In is nil unless the owner is in the input.
func (c *checker) notFound(ctx context.Context, in *inputObject, owner *unstructured.Unstructured, f preflight.Finding) finding.Finding {
	condition := preflight.Result{f}.Condition(meta.FindStatusCondition(capi.Conditions(owner), preflight.ConditionType))
	if condition.Reason == preflight.ReasonTemplateRefused {
		return errorAt(in.locateRef(f.Template), preflight.ReasonTemplateRefused, condition.Message)
	}
	key := graph.KeyAt(owner.GetNamespace(), f.Template)
	message := key.String() + " does not exist"
	if in != nil {
		message = key.String() + " is neither in the input nor in the cluster"
	}
	if f.Cause == preflight.KindNotInstalled {
		message += " (" + f.Detail + ")"
	}
	if name := c.nearest(ctx, key); name != "" {
		message += "; did you mean " + name + "?"
	}
	return errorAt(in.locateRef(f.Template), preflight.ReasonTemplateNotFound, message)
}

// nearest is the template, in the input or live, that a reference most likely meant, or "".
func (c *checker) nearest(ctx context.Context, missing graph.Key) string {
	lowerKind := func(key graph.Key) string { return strings.ToLower(key.GroupKind.String()) }
	var names, ofSimilarKind []string
	for key := range c.input {
		switch {
		case key.Namespace != missing.Namespace:
		case key.GroupKind == missing.GroupKind:
			names = append(names, key.Name)
		case key.Name == missing.Name && (key.Kind == missing.Kind || levenshtein.ComputeDistance(lowerKind(key), lowerKind(missing)) <= 3):
			ofSimilarKind = append(ofSimilarKind, key.GroupKind.String()+" "+key.Name)
		}
	}
	if ofSimilarKind != nil {
		return slices.Min(ofSimilarKind)
	}
	if kind, err := capi.ContractKind(ctx, c.Client, missing.GroupKind); err == nil {
		live := capi.MetadataList(kind)
		_ = c.Client.List(ctx, live, client.InNamespace(missing.Namespace)) // A suggestion is a courtesy.
		for _, item := range live.Items {
			names = append(names, item.Name)
		}
	}
	return text.Nearest(missing.Name, slices.Values(names))
}

// noteAnswer adds to a row what the dry run of its object showed. Silencer is the object whose annotation can silence Rejected.
func (c *checker) noteAnswer(ctx context.Context, r *row, silencer metav1.Object) {
	answer, what := r.answer, "it"
	if r.isRendered {
		what = "its " + r.key.Kind
	}
	switch {
	case answer.Verdict == preflight.Admitted, c.ignores(silencer, rules.Rejected):
	case answer.Cause == preflight.NoRights:
		c.skip(report.SkippedRight, "dry runs of the input: "+answer.Detail)
	case answer.Cause == preflight.AboutCaller, answer.Cause == preflight.Ignored:
		c.skip(report.SkippedDryRun, r.Title()+": "+answer.Detail)
	case answer.Cause == preflight.KindNotInstalled && kinds.IsMachineTemplate(r.key.Kind): // The probe of its clone says so.
	case answer.Verdict == preflight.Unchecked:
		r.add(uncheckedAt(r.Location, finding.Reason(answer.Cause), "the dry run of "+what+" gave no verdict: "+answer.Detail))
	default:
		refusals := r.refusals(ctx, "the API server would refuse "+what+": ")
		r.add(variablesOr(unsubstituted(r.source, answer.Detail, answer.Fields...), refusals...)...)
	}
}

// unknownField matches the words in which the API server refuses a field that the schema lacks.
var unknownField = regexp.MustCompile(`unknown field "([^"]+)"`)

// refusals has a finding for each unknown field that the refusal of the row's object names, or else one for all of it.
func (r *row) refusals(ctx context.Context, prefix string) (findings []finding.Finding) {
	if !r.isRendered && r.answer.Cause == preflight.BySchema {
		for _, match := range unknownField.FindAllStringSubmatch(r.answer.Detail, -1) {
			words, path := match[0], match[1]
			advice := renameAdvice(ctx, r.source.document.Object, path)
			findings = append(findings, errorAt(r.source.locate(splitPath(path)...), rules.Rejected, prefix+words+advice))
		}
	}
	if findings != nil {
		return findings
	}
	message, differing := prefix+r.answer.Detail, r.differingBelowRefusal()
	if differing != nil {
		message += "; what differs: " + strings.Join(differing, ", ")
	}
	var at *finding.Location
	switch {
	case r.isRendered:
		at = r.locateInEntry(r.answer)
	case differing != nil && r.answer.Fields != nil:
		at = r.source.locate(splitPath(differing[0])...)
	default:
		at = locateDenied(r.answer, cloneSource{r.source, "spec", "spec"}, cloneSource{r.source, "metadata", "metadata"})
	}
	return []finding.Finding{errorAt(cmp.Or(at, r.Location), rules.Rejected, message)}
}

// differingBelowRefusal names the fields that change, if the refusal names only something above them, or no field at all.
func (v *versions) differingBelowRefusal() []string {
	if v.before == nil {
		return nil
	}
	return fieldsOf(slices.DeleteFunc(differingSpecs(v.before, v.after), func(value report.Value) bool {
		return v.answer.Fields != nil && !slices.ContainsFunc(v.answer.Fields, func(named string) bool {
			return strings.HasPrefix(value.Field, named[max(strings.Index(named, "spec"), 0):]+".")
		})
	}))
}
