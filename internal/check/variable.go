package check

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/manifest"
	"github.com/capiguard/capiguard/internal/report"
)

// scriptField matches the names of the fields in which ${NAME} is a shell's or systemd's own.
var scriptField = regexp.MustCompile(`^(content|additionalConfig|\w*([cC]ommands?|[sS]cripts?|[uU]serData))$`)

// variable returns the first ${VARIABLE} in a field that is no script, or "".
func (f field) variable() string {
	name := manifest.Variable.FindString(f.text)
	if name == "" || slices.ContainsFunc(f.path, scriptField.MatchString) {
		return ""
	}
	return name
}

// unsubstituted has a finding for each ${VARIABLE} that a complaint is about: it quotes the value, or names its field.
// It has none for an object that is not in the input.
func unsubstituted(in *inputObject, complaint string, named ...string) (findings []finding.Finding) {
	if in == nil {
		return nil
	}
	for _, f := range append(fieldsUnder(in.document.Object, "metadata"), fieldsUnder(in.document.Object, "spec")...) {
		isNamedBy := func(path string) bool { return f.sharedSuffix(path) > 1 }
		if f.variable() != "" && (strings.Contains(complaint, f.text) || mentions(complaint, f.name()) || slices.ContainsFunc(named, isNamedBy)) {
			findings = append(findings, invalidAt(in.locate(f.path...), reasonVariable, f.askToFillIn(", which makes %s invalid")))
		}
	}
	return findings
}

// askToFillIn words a field's variable. The consequence has a verb for the field's path.
func (f field) askToFillIn(consequence string) string {
	consequence = fmt.Sprintf(consequence, strings.Join(f.path, "."))
	return f.variable() + " has not been substituted" + consequence + "; fill it in first, " + manifest.FillInAdvice
}

// variablesOr returns the findings on variables, which are the cause of the others, or else those others.
func variablesOr(variables []finding.Finding, others ...finding.Finding) []finding.Finding {
	if variables != nil {
		return variables
	}
	return others
}

// warnOfVariables adds a warning for each ${VARIABLE} that admission lets through.
func (r *Run) warnOfVariables(out *report.Report, input []*manifest.Document) {
	if out.Count(finding.Invalid) > 0 {
		return // One variable that is refused is enough to show that none was filled in.
	}
	for _, d := range input {
		key := r.keyOf(d.Object)
		if !inClusterAPI(key) || r.ignores(d.Object, reasonVariable) {
			continue
		}
		isIt := func(o report.Object) bool {
			return o.Kind == key.Kind && o.Namespace == key.Namespace && o.Name == key.Name
		}
		for _, f := range fieldsToFillIn(d.Object) {
			at := (&inputObject{document: d}).locate(f.path...)
			message := f.askToFillIn(" in %s, so what was checked is not what will be applied")
			if i := slices.IndexFunc(out.Objects, isIt); i >= 0 {
				out.Objects[i].Findings = append(out.Objects[i].Findings, warningAt(at, reasonVariable, message))
			} else {
				out.Findings = append(out.Findings, warningAt(at, reasonVariable, key.String()+": "+message))
			}
		}
	}
}

// fieldsToFillIn are those of the spec with a variable that is not meant for the machine.
func fieldsToFillIn(object *unstructured.Unstructured) []field {
	fields := fieldsUnder(object, "spec")
	// Templates for Flatcar run envsubst over kubeadm's configuration on the machine.
	runsEnvsubst := slices.ContainsFunc(fields, func(f field) bool { return strings.Contains(f.text, "envsubst") })
	isKubeadms := func(step string) bool { return strings.HasSuffix(step, "Configuration") || step == "patches" }
	return slices.DeleteFunc(fields, func(f field) bool {
		// A class's patch or variable can hold a script under any name, so text with spaces passes for one. $${NAME} is Flux's escape.
		return f.variable() == "" || strings.ContainsFunc(manifest.Variable.ReplaceAllString(f.text, ""), unicode.IsSpace) ||
			strings.Contains(f.text, "$"+f.variable()) || runsEnvsubst && slices.ContainsFunc(f.path, isKubeadms)
	})
}
