package check

import (
	"context"
	"slices"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/manifest"
	"github.com/capiguard/capiguard/internal/report"
)

// Input checks input that has no problems: all of it or, if it has a base, what
// the change reaches. With prune, an object that only the base has counts as deleted.
func (r *Run) Input(ctx context.Context, whole *manifest.Input, prune bool) *report.Report {
	var leftOut report.Report
	var notRendered []finding.Finding
	in := whole
	if whole.Base != nil {
		in, notRendered = r.narrow(ctx, whole, prune, &leftOut), r.notRendered(ctx, whole, prune)
		if prune {
			notRendered = append(notRendered, r.deletedDefinitions(whole)...)
		}
	}
	out := r.Files(ctx, in)
	out.Sources = slices.Concat(out.Sources, decoded(in.Documents), decoded(in.Deleted))
	r.warnOfVariables(out, in.Documents)
	if i := slices.IndexFunc(out.Findings, func(f finding.Finding) bool { return f.Reason == ReasonNothingToCheck }); i >= 0 {
		if notRendered != nil {
			out.Findings = slices.Delete(out.Findings, i, i+1) // The paths are right, and the findings below say what is missing.
		} else if tool := toolOfInput(whole); tool != manifest.UnknownTool {
			out.Findings[i].Message += ". " + howToRender(tool)
		}
	}
	out.Findings = slices.Concat(out.Findings, notRendered, leftOut.Findings)
	for _, skipped := range leftOut.Skipped {
		if skipped.Reason == report.SkippedCluster && len(notRendered)+len(whole.Unrendered)+len(whole.Outside) > 0 {
			skipped.Reason = report.SkippedUnchanged
		}
		out.Skip(skipped.Reason, skipped.Name)
	}
	return out
}
