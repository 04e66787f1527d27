package report

import (
	"slices"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/text"
)

// The words of --fail-on that are no reason.
const (
	OnRollout = "rollout"
	OnDelete  = "delete"
	OnWarning = "warning"
)

// FailOn makes errors of the changes and findings that words name. Each is one of the constants above, or a reason.
func (r *Report) FailOn(words []string) {
	promote := func(findings []finding.Finding) {
		for i, f := range findings {
			isWarning := f.Severity == finding.Warning
			at := slices.IndexFunc(words, func(word string) bool { return word == string(f.Reason) || isWarning && word == OnWarning })
			if at >= 0 && (isWarning || f.Severity == finding.Unchecked) {
				findings[i].Severity, findings[i].Message = finding.Error, f.Message+" (--fail-on="+words[at]+" is set)"
			}
		}
	}
	promote(r.Findings)
	for i := range r.Objects {
		o := &r.Objects[i]
		promote(o.Findings)
		fail := func(word string, reason finding.Reason, what string) {
			if what != "" && slices.Contains(words, word) {
				message := "this change " + what + ", and --fail-on=" + word + " is set"
				o.Findings = append(o.Findings, finding.Finding{Severity: finding.Error, Reason: reason, Message: message, Location: o.Location})
			}
		}
		fail(OnRollout, "Rollout", o.replacement())
		fail(OnDelete, "Delete", o.loss())
	}
}

// replacement says how the change to an object replaces its Machines, or is "".
func (o Object) replacement() string {
	switch c := o.Change; {
	case c.Rolls():
		return "starts a rollout"
	case c.Replaces():
		return "replaces all its Machines"
	case c != nil && c.IsSuccessor:
		return "creates it and deletes another pool of its cluster"
	default:
		return ""
	}
}

// loss says what the change to an object deletes, or is "". A template is no loss: TemplateInUse guards one that is needed.
func (o Object) loss() string {
	switch c := o.Change; {
	case c == nil, kinds.IsTemplate(o.Kind):
		return ""
	case c.Deletes():
		return "deletes it"
	case c.Counts.Delete > 0 && c.Scale != nil: // Without a scale-down, it is the surplus of a rollout.
		return "deletes " + text.Count(c.Counts.Delete, "Machine")
	case c.Scale != nil && c.Scale.To == 0:
		return "leaves it no Machine"
	default:
		return ""
	}
}
