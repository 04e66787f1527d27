package report

import "slices"

// The words of --fail-on that are no reason.
const (
	OnRollout = "rollout"
	OnDelete  = "delete"
	OnWarning = "warning"
)

// FailOn makes errors of the changes and findings that words name. Each is one of the constants above, or a reason.
func (r *Report) FailOn(words []string) {
	promote := func(findings []Finding) {
		for i, f := range findings {
			if at := slices.IndexFunc(words, func(word string) bool {
				return f.Severity == Warning && word == OnWarning || (f.Severity == Warning || f.Severity == Unchecked) && word == f.Reason
			}); at >= 0 {
				findings[i].Severity, findings[i].Message = Error, f.Message+" (--fail-on="+words[at]+" is set)"
			}
		}
	}
	promote(r.Findings)
	for i := range r.Objects {
		o := &r.Objects[i]
		promote(o.Findings)
		if o.Change.Rolls() && slices.Contains(words, OnRollout) {
			o.Findings = append(o.Findings, Finding{Severity: Error, Reason: "Rollout", Message: "this change starts a rollout, and --fail-on=rollout is set", Location: o.Location})
		}
		if o.Change.Deletes() && slices.Contains(words, OnDelete) {
			o.Findings = append(o.Findings, Finding{Severity: Error, Reason: "Delete", Message: "this change deletes it, and --fail-on=delete is set", Location: o.Location})
		}
	}
}
