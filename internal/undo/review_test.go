package undo

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/internal/rules"
)

func TestAReviewRefusesOnlyAnErrorThatTheUndoBringsIn(t *testing.T) {
	reportOf := func(f finding.Finding) *report.Report {
		return &report.Report{Objects: []report.Object{{Kind: "Cluster", Name: "shop", Findings: []finding.Finding{f}}}}
	}
	downgrade := finding.Finding{Severity: finding.Error, Reason: rules.Downgrade}
	rejected := finding.Finding{Severity: finding.Error, Reason: rules.Rejected}
	for _, test := range []struct {
		name             string
		present, planned finding.Finding
		options          Options
		refusal          string
	}{
		{name: "a new error is refused", planned: downgrade, refusal: "would not work (--force goes ahead anyway)"},
		{name: "force is not offered for what the API server rejects", planned: rejected, refusal: "would not work:"},
		{name: "an error that is there already only warns", present: downgrade, planned: downgrade},
		{name: "an error with an excuse only warns", planned: finding.Finding{Severity: finding.Error, Excuse: "it is paused"}},
		{name: "force goes ahead", planned: downgrade, options: Options{Force: true}},
		{name: "a downgrade can be allowed", planned: downgrade, options: Options{AllowDowngrade: true}},
		{name: "that allows nothing else", planned: rejected, options: Options{AllowDowngrade: true}, refusal: "would not work"},
	} {
		t.Run(test.name, func(t *testing.T) {
			r, err := review(nil, reportOf(test.present), reportOf(test.planned), test.options)
			if test.refusal != "" {
				assert.ErrorContains(t, err, test.refusal)
				return
			}
			require.NoError(t, err)
			assert.Len(t, r.Warnings, 1)
		})
	}
}
