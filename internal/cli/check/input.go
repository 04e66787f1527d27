package check

import (
	"context"

	"github.com/capiguard/capiguard/internal/cli/check/manifest"
	"github.com/capiguard/capiguard/internal/cli/check/report"
)

// Input checks input that has no problems: all of it or, if it has a base, what
// the change reaches. With prune, an object that only the base has counts as deleted.
func (r *Run) Input(ctx context.Context, in *manifest.Input, prune bool) *report.Report {
	var leftOut report.Report
	if in.Base != nil {
		in = r.narrow(ctx, in, prune, &leftOut)
	}
	out := r.Files(ctx, in)
	r.warnOfVariables(out, in.Documents)
	out.Findings = append(out.Findings, leftOut.Findings...)
	for _, skipped := range leftOut.Skipped {
		out.Skip(skipped.Reason, skipped.Name)
	}
	return out
}
