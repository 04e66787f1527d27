package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/internal/doctor"
)

func TestDoctorPrintsItsChecksAndExitsByTheWorst(t *testing.T) {
	ok := doctor.Check{Name: "leader", Result: doctor.OK, Detail: "held"}
	unchecked := doctor.Check{Name: "rights", Result: doctor.Unchecked, Detail: "a \x1b[2J b"}
	failed := doctor.Check{
		Name: "provider a", Result: doctor.Failed, Detail: "lacks", Grant: "---\nkind: ClusterRole\n", Command: "kubectl patch",
	}
	for _, test := range []struct {
		name   string
		checks []doctor.Check
		exit   error
		ending string
	}{
		{"all pass", []doctor.Check{ok, ok}, nil, "held\n\nAll 2 checks passed.\n"},
		{"one had nothing to try", []doctor.Check{ok, {Result: doctor.Untried}}, nil, "\n\n1 check passed, and 1 had nothing to try.\n"},
		{"one could not be made", []doctor.Check{ok, unchecked}, exit(exitUnchecked), "\n\nOf 2 checks, 0 failed and 1 could not be made.\n"},
		{"a failure comes with its cures", []doctor.Check{unchecked, failed}, exit(exitRefused), `lacks

For the provider a, apply this:
---
kind: ClusterRole

For the provider a, run this, and make the same change where you install from:
kubectl patch

Of 2 checks, 1 failed and 1 could not be made.
`},
	} {
		t.Run(test.name, func(t *testing.T) {
			var out strings.Builder
			report := &doctor.Report{Checks: test.checks}
			require.NoError(t, (&session{stdout: &out}).printChecks(report))
			assert.True(t, strings.HasSuffix(out.String(), test.ending), out.String())
			assert.NotContains(t, out.String(), "\x1b")
			assert.Equal(t, test.exit, exitOfChecks(report))
		})
	}
}
