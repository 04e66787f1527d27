// Package report holds the outcome of kubectl capiguard check, and prints it
// for people, for CI systems and for pull requests.
package report

import (
	"slices"

	"github.com/capiguard/capiguard/internal/finding"
)

// Object is one thing that was checked.
type Object struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Part is the control plane or the pool, if the object is a Cluster with a topology.
	Part     string            `json:"part,omitempty"`
	Cluster  string            `json:"cluster,omitempty"`
	Location *finding.Location `json:"location,omitempty"`
	// Verdict is Admitted, Denied or Unchecked.
	Verdict  string            `json:"verdict"`
	Change   *Change           `json:"change,omitempty"`
	Findings []finding.Finding `json:"findings,omitempty"`
}

// Title names the object in a sentence.
func (o Object) Title() string {
	title := o.Kind + " " + o.Namespace + "/" + o.Name
	if o.Part != "" {
		title += " (" + o.Part + ")"
	}
	return title
}

// Report is the outcome of one run.
type Report struct {
	// Findings are about the input as a whole.
	Findings []finding.Finding `json:"findings,omitempty"`
	Objects  []Object          `json:"objects"`
	// Hidden is the number of sound objects that were dropped from Objects.
	Hidden int `json:"hidden,omitempty"`
	// Skipped is what the run left out. It changes no exit code.
	Skipped []Skipped `json:"skipped,omitempty"`
	// Plan sums up the changes. It is nil for a check of what is live.
	Plan *Totals `json:"plan,omitempty"`
	// Sources are the decoded objects whose values the report may quote.
	Sources []map[string]any `json:"-"`
}

// Count is the number of findings that have a severity.
func (r *Report) Count(severity finding.Severity) int { return len(r.titled(severity)) }

// titled has the findings of some severities, in that order. Each message starts with the title of its object, if it has one.
func (r *Report) titled(severities ...finding.Severity) (findings []finding.Finding) {
	for _, severity := range severities {
		for i, o := range append([]Object{{Findings: r.Findings}}, r.Objects...) {
			for _, f := range o.Findings {
				if i > 0 {
					f.Message = o.Title() + ": " + f.Message
				}
				if f.Severity == severity {
					findings = append(findings, f)
				}
			}
		}
	}
	return findings
}

// KeepProblems drops the objects that are admitted with no finding. The summary goes on counting them.
func (r *Report) KeepProblems() {
	all := len(r.Objects)
	r.Objects = slices.DeleteFunc(r.Objects, func(o Object) bool { return o.Verdict == "Admitted" && len(o.Findings) == 0 })
	r.Hidden += all - len(r.Objects)
}
