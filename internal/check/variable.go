package check

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/manifest"
	"github.com/capiguard/capiguard/internal/report"
)

const reasonVariable = "UnsubstitutedVariable"

// scriptField matches the names of the fields in which ${NAME} is a shell's or systemd's own.
var scriptField = regexp.MustCompile(`^(content|additionalConfig|\w*([cC]ommands?|[sS]cripts?|[uU]serData))$`)

// variableIn returns the first ${VARIABLE} in a field that is no script, or "".
func variableIn(f field) string {
	value, _ := f.value.(string)
	name := manifest.Variable.FindString(value)
	if name == "" || slices.ContainsFunc(f.path, scriptField.MatchString) {
		return ""
	}
	return name
}

// unsubstituted returns a finding for each ${VARIABLE} in an object that a complaint
// is about: it quotes the value, or names its field.
func unsubstituted(in *inputObject, complaint string, named []string) (findings []finding.Finding) {
	for _, f := range slices.Concat(in.fieldsUnder("metadata"), in.fieldsUnder("spec")) {
		name := variableIn(f)
		if name == "" {
			continue
		}
		if strings.Contains(complaint, f.value.(string)) || f.mentionedIn(complaint) || slices.ContainsFunc(named, func(path string) bool { return f.sharedSuffix(path) > 1 }) {
			findings = append(findings, finding.Finding{
				Severity: finding.Invalid, Reason: reasonVariable, Location: in.locate(f.path...),
				Message: fmt.Sprintf("%s has not been substituted, which makes %s invalid; fill it in first, %s", name, strings.Join(f.path, "."), manifest.FillInAdvice),
			})
		}
	}
	return findings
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
		for _, warning := range variableWarnings(&inputObject{document: d}) {
			if i := slices.IndexFunc(out.Objects, func(o report.Object) bool {
				return o.Kind == key.Kind && o.Namespace == key.Namespace && o.Name == key.Name
			}); i >= 0 {
				out.Objects[i].Findings = append(out.Objects[i].Findings, warning)
			} else {
				warning.Message = key.Kind + " " + key.Name + ": " + warning.Message
				out.Findings = append(out.Findings, warning)
			}
		}
	}
}

func variableWarnings(in *inputObject) (findings []finding.Finding) {
	fields := in.fieldsUnder("spec")
	// Templates for Flatcar run envsubst over kubeadm's configuration on the machine.
	filledOnMachine := slices.ContainsFunc(fields, func(f field) bool {
		value, _ := f.value.(string)
		return strings.Contains(value, "envsubst")
	})
	for _, f := range fields {
		name := variableIn(f)
		if name == "" {
			continue
		}
		// A class's patch or variable can hold a script under any name, so text with spaces passes for one. $${NAME} is Flux's escape.
		value := f.value.(string)
		if strings.ContainsFunc(manifest.Variable.ReplaceAllString(value, ""), unicode.IsSpace) || strings.Contains(value, "$"+name) ||
			filledOnMachine && slices.ContainsFunc(f.path, func(step string) bool { return strings.HasSuffix(step, "Configuration") || step == "patches" }) {
			continue
		}
		findings = append(findings, finding.Finding{
			Severity: finding.Warning, Reason: reasonVariable, Location: in.locate(f.path...),
			Message: fmt.Sprintf("%s has not been substituted in %s, so what was checked is not what will be applied; fill it in first, %s", name, strings.Join(f.path, "."), manifest.FillInAdvice),
		})
	}
	return findings
}
