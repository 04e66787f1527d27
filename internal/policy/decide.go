package policy

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/preflight"
)

// Findings are what is known about the clones of one owner, after a write and before it.
type Findings struct {
	After preflight.Result
	// Excuse is that of the write.
	Excuse string
	// Before probes some of the clones as they are without the write. It is nil
	// for a new owner, and is called only if the decision depends on it.
	Before func([]preflight.Role) preflight.Result
	// Published is the stored owner's MachinesAdmissible, or nil if that is not [capi.Current].
	Published *metav1.Condition
}

// Check gives the verdicts on a subject's clones. It is the caller's, since this package makes no API call.
type Check func(preflight.Subject) preflight.Result

// probing returns a [Findings.Before] that has check probe a subject.
func probing(check Check, before preflight.Subject) func([]preflight.Role) preflight.Result {
	return func(roles []preflight.Role) preflight.Result {
		before.Roles = roles
		return check(before)
	}
}

// Decide says what the verdicts on one owner's clones do to the write. Before is that owner without the write, or nil.
// A creation is compared with nothing: a faulty template is no repair of a missing one.
func (w Write) Decide(after preflight.Result, before *preflight.Subject, check Check) Decision {
	findings := Findings{After: after, Excuse: w.Excuse()}
	if w.Old != nil && before != nil {
		findings.Published, findings.Before = capi.Current(before.Owner, preflight.ConditionType), probing(check, *before)
	}
	return Decide(findings)
}

// Decision is what the findings on one owner do to a write.
type Decision struct {
	Denied preflight.Result
	// Excuse is why the write is allowed in spite of Denied, or "".
	Excuse string
}

// Refuses reports whether the write must fail.
func (d Decision) Refuses() bool { return len(d.Denied) > 0 && d.Excuse == "" }

// Decide refuses a write only for a denial that it brings in: a repair may take several steps.
func Decide(f Findings) Decision {
	denied := f.After.With(preflight.Denied)
	if len(denied) == 0 {
		return Decision{}
	}
	if f.Excuse != "" || f.Before == nil {
		return Decision{denied, f.Excuse}
	}
	roles := make([]preflight.Role, len(denied))
	for i, finding := range denied {
		roles[i] = finding.Role
	}
	// Verdicts are compared, never words: the API server reports only the first denier.
	before, excuse := f.Before(roles), "it was not admitted before this change either"
	for _, role := range roles {
		i := slices.IndexFunc(before, func(old preflight.Finding) bool { return old.Role == role })
		switch {
		// A quota is checked last, so a clone that reached it had passed the rest.
		case i < 0, before[i].Verdict == preflight.Admitted, before[i].Cause == preflight.Quota:
			return Decision{Denied: denied}
		case Broken(before[i]):
		case f.Published != nil && f.Published.Status == metav1.ConditionTrue:
			return Decision{Denied: denied}
		default:
			excuse = "this change may be a repair: its machines could not be checked as they were before it (" + before[i].Detail + ")"
		}
	}
	return Decision{denied, excuse}
}

// Broken reports whether a finding proves that Cluster API cannot make the clone.
func Broken(f preflight.Finding) bool {
	return f.Verdict == preflight.Denied || f.Cause == preflight.TemplateNotFound || f.Cause == preflight.KindNotInstalled
}
