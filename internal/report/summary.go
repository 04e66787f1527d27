package report

import (
	"fmt"
	"strings"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/text"
)

// summary has the lines that every format gives: what was skipped, what was
// checked, and the plan's totals. Quote makes users' text safe in the format.
func (r *Report) summary(quote func(string) string) []string {
	lines := append(r.skippedSentences(quote), r.checkedSentence())
	if r.Plan != nil {
		lines = append(lines, r.Plan.String())
	}
	return lines
}

func (r *Report) checkedSentence() string {
	checked := len(r.Objects) + r.Hidden
	if checked == 0 {
		return "Nothing was checked."
	}
	verdicts := map[string]int{"Admitted": r.Hidden}
	for _, o := range r.Objects {
		verdicts[o.Verdict]++
	}
	return fmt.Sprintf("Checked %s: %d admitted, %d denied, %d unchecked; %s, %s.", text.Count(checked, "object"),
		verdicts["Admitted"], verdicts["Denied"], verdicts["Unchecked"],
		text.Count(r.Count(finding.Invalid)+r.Count(finding.Error), "error"), text.Count(r.Count(finding.Warning), "warning"))
}

// skipWordings are the sentences of the summary, in their order.
var skipWordings = []struct {
	reason    SkipReason
	noun, why string
	// named is how many names the sentence gives. JSON has them all.
	named int
}{
	{SkippedSilenced, "error", "that capiguard.io/ignore silences", 20},
	{SkippedRight, "check", "for lack of a right", 20},
	{SkippedDryRun, "dry run", "whose refusal proves nothing", 10},
	{SkippedKind, "object", "whose kind is not judged", 50},
	{SkippedClones, "probe", "of an object that clones no machines", 10},
	{SkippedFile, "file", "with no manifest", 10},
	{SkippedExcluded, "file", "that --exclude names", 10},
	{SkippedRemoval, "removed object", "that will not be pruned", 10},
	{SkippedCluster, "cluster", "that the change does not reach", 5},
	{SkippedUnchanged, "cluster", "with no change in the manifests that were read", 5},
}

// skippedSentences has one sentence for each reason that came up.
func (r *Report) skippedSentences(quote func(string) string) (sentences []string) {
	for _, wording := range skipWordings {
		var names []string
		total := 0
		for _, entry := range r.Skipped {
			switch {
			case entry.Reason != wording.reason:
			case entry.Reason == SkippedKind && entry.Count > 1:
				names, total = append(names, fmt.Sprintf("%s (%d)", entry.Name, entry.Count)), total+entry.Count
			default:
				names, total = append(names, entry.Name), total+1
			}
		}
		if more := len(names) - wording.named; more > 0 {
			names = append(names[:wording.named], fmt.Sprintf("and %d more", more))
		}
		separator := ", "
		if wording.reason == SkippedRight || wording.reason == SkippedDryRun {
			separator = "; " // These have commas of their own.
		}
		if total > 0 {
			sentences = append(sentences, fmt.Sprintf("Skipped %s %s: %s", text.Count(total, wording.noun), wording.why, quote(strings.Join(names, separator))))
		}
	}
	return sentences
}
