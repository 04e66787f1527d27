package check

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/capiguard/capiguard/internal/cli/check/report"
)

var (
	variable = regexp.MustCompile(`\$\{[A-Za-z_]\w*[^}]*\}`)
	// inScript matches the fields in which ${NAME} is a shell's or systemd's own.
	inScript = regexp.MustCompile(`^(content|additionalConfig|userData|\w+Commands)$`)
)

// unsubstituted returns a finding for each ${VARIABLE} in g that a complaint
// is about: it quotes the value, or names its field.
func unsubstituted(g *inputObject, complaint string, named []string) (findings []report.Finding) {
	for _, f := range slices.Concat(g.fieldsUnder("metadata"), g.fieldsUnder("spec")) {
		value, _ := f.value.(string)
		name := variable.FindString(value)
		if name == "" || slices.ContainsFunc(f.path, inScript.MatchString) {
			continue
		}
		if strings.Contains(complaint, value) || f.mentionedIn(complaint) || slices.ContainsFunc(named, func(path string) bool { return f.sharedSuffix(path) > 1 }) {
			findings = append(findings, report.Finding{
				Severity: report.Invalid, Reason: "UnsubstitutedVariable", Location: g.locate(f.path...),
				Message: fmt.Sprintf("%s has not been substituted, which makes %s invalid; fill it in first, with clusterctl generate or envsubst", name, strings.Join(f.path, ".")),
			})
		}
	}
	return findings
}
