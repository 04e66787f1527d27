package policy_test

import (
	"cmp"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/preflight"
)

func TestDecide(t *testing.T) {
	finding := func(role preflight.Role, verdict preflight.Verdict, cause preflight.Cause, detail string) preflight.Finding {
		return preflight.Finding{Role: role, Verdict: verdict, Cause: cause, Detail: detail}
	}
	were := func(findings ...preflight.Finding) func([]preflight.Role) preflight.Result {
		return func([]preflight.Role) preflight.Result { return findings }
	}
	unneeded := func([]preflight.Role) preflight.Result { panic("the old clones were probed for nothing") }
	var (
		admitted      = finding(preflight.Infrastructure, preflight.Admitted, "", "")
		denied        = finding(preflight.Infrastructure, preflight.Denied, preflight.ByWebhook, "slow")
		otherwise     = finding(preflight.Infrastructure, preflight.Denied, preflight.ByPolicy, "old key")
		overQuota     = finding(preflight.Infrastructure, preflight.Unchecked, preflight.Quota, "full")
		late          = finding(preflight.Infrastructure, preflight.Unchecked, preflight.Timeout, "late")
		missing       = finding(preflight.Infrastructure, preflight.Unchecked, preflight.TemplateNotFound, "")
		machine       = finding(preflight.Machine, preflight.Admitted, "", "")
		machineDenied = finding(preflight.Machine, preflight.Denied, preflight.ByPolicy, "unbilled")
		bad           = preflight.Result{denied}
	)
	const (
		allowed, refused = "allowed", "refused"
		noWorse          = "it was not admitted before this change either"
		doubt            = "this change may be a repair: its machines could not be checked as they were before it (late)"
	)

	for _, test := range []struct {
		name     string
		findings policy.Findings
		// want is allowed, refused, or the excuse.
		want string
	}{
		{"admitted clones pass", policy.Findings{After: preflight.Result{admitted, machine}, Before: unneeded}, allowed},
		{"a doubt passes", policy.Findings{After: preflight.Result{late, missing}, Before: unneeded}, allowed},
		{"an excuse is not mentioned unless it is needed", policy.Findings{After: preflight.Result{admitted}, Excuse: "it is paused"}, allowed},
		{"a new owner with a denied clone is refused", policy.Findings{After: preflight.Result{denied, machine}}, refused},
		{"a missing template does not save the other clones", policy.Findings{After: preflight.Result{missing, machineDenied}}, refused},
		{"an update that breaks a clone is refused", policy.Findings{After: bad, Before: were(admitted)}, refused},
		{"so is one that adds a denied clone", policy.Findings{After: bad, Before: were()}, refused},
		{"an excuse spares the refusal", policy.Findings{After: bad, Excuse: "it is paused", Before: unneeded}, "it is paused"},
		{"a clone that was denied before, in whatever words, is allowed", policy.Findings{After: bad, Before: were(otherwise)}, noWorse},
		{"the way back from a missing template is open", policy.Findings{After: bad, Before: were(missing)}, noWorse},
		{"a clone that only a quota stopped was sound", policy.Findings{After: bad, Before: were(overQuota)}, refused},
		{"one broken clone is no licence to break another",
			policy.Findings{After: preflight.Result{denied, machineDenied}, Before: were(denied, machine)}, refused},
		{"an old clone that timed out is called what it is", policy.Findings{After: bad, Before: were(late)}, doubt},
		{"the owner's condition settles that doubt",
			policy.Findings{After: bad, Before: were(late), Published: &metav1.Condition{Status: "True"}}, refused},
		{"but does not outweigh a fresh denial", policy.Findings{After: bad, Before: were(denied), Published: &metav1.Condition{Status: "True"}},
			noWorse},
		{"a topology that could not be rendered made no machines",
			policy.Findings{After: bad, Before: policy.Unrendered(preflight.ErrPatchFailed)}, noWorse},
		{"one that we failed to render may have", policy.Findings{After: bad, Before: policy.Unrendered(errors.New("late"))}, doubt},
	} {
		t.Run(test.name, func(t *testing.T) {
			decision := policy.Decide(test.findings)
			assert.Equal(t, test.want, cmp.Or(decision.Excuse, map[bool]string{true: refused, false: allowed}[decision.Refuses()]))
		})
	}
}
