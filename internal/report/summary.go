package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/text"
)

// summary has the lines that end a report: what was skipped, what rolls, and the totals. Quote makes users' text safe in the format.
func (r *Report) summary(quote func(string) string) []string {
	lines := r.skippedSentences(quote)
	if offline := r.offlineSentence(quote); offline != "" {
		lines = append(lines, offline)
	}
	return slices.Concat(lines, r.Plan.rolloutLines(quote), r.totals())
}

func (r *Report) totals() []string {
	if r.Plan == nil {
		return []string{r.checkedSentence()}
	}
	return []string{r.checkedSentence(), r.Plan.String()}
}

// offlineSentence is "" for a run that had a management cluster.
func (r *Report) offlineSentence(quote func(string) string) string {
	const most = 8
	var names []string
	for _, entry := range r.Skipped {
		if entry.Reason == SkippedOffline {
			names = append(names, entry.Name)
		}
	}
	if more := len(names) - most; more > 0 {
		names = append(names[:most], fmt.Sprintf("and %d more", more))
	} else if names == nil {
		return ""
	}
	return "Offline, so not tried: " + quote(strings.Join(names, "; "))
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
	{SkippedStartup, "case", "in which it is not judged whether nodes would start", 10},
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
		if wording.reason == SkippedRight || wording.reason == SkippedDryRun || wording.reason == SkippedStartup {
			separator = "; " // These have commas of their own.
		}
		if total > 0 {
			list := quote(strings.Join(names, separator))
			sentences = append(sentences, fmt.Sprintf("Skipped %s %s: %s", text.Count(total, wording.noun), wording.why, list))
		}
	}
	return sentences
}

// SkipReason says why something was left out.
type SkipReason string

// The reasons, each with what the name of a Skipped then holds.
const (
	// SkippedRight names what could not be done, and the rule that would allow it.
	SkippedRight SkipReason = "MissingRight"
	// SkippedDryRun names an object whose dry run was refused in a way that proves nothing, with the refusal.
	SkippedDryRun SkipReason = "RefusalIgnored"
	// SkippedStartup names a version or a kind of bootstrap configuration that the rule WillNotStart does not cover.
	SkippedStartup SkipReason = "StartupNotJudged"
	// SkippedKind names the kind of an object in the input.
	SkippedKind SkipReason = "KindNotJudged"
	// SkippedClones names a control plane with no machines, or a MachinePool. Neither clones anything.
	SkippedClones SkipReason = "NothingToProbe"
	// SkippedFile names a file in a folder.
	SkippedFile SkipReason = "NotAManifest"
	// SkippedRemoval names an object that has left the input and will stay in the cluster.
	SkippedRemoval SkipReason = "NotPruned"
	// SkippedCluster names a Cluster of the input, as NAMESPACE/NAME.
	SkippedCluster SkipReason = "NotReached"
	// SkippedUnchanged is SkippedCluster where a part of the change was not rendered, and so may reach the Cluster.
	SkippedUnchanged SkipReason = "ManifestsUnchanged"
	// SkippedSilenced names a ClusterDeleted, Protected or Downgrade error that an annotation silences, and its object.
	SkippedSilenced SkipReason = "Silenced"
	// SkippedOffline names something that only a management cluster could judge.
	SkippedOffline SkipReason = "Offline"
	// SkippedExcluded names a file that --exclude matches.
	SkippedExcluded SkipReason = "Excluded"
)

// Skipped is something that a run left out.
type Skipped struct {
	Reason SkipReason `json:"reason"`
	Name   string     `json:"name"`
	// Count is how often it came up: for a kind, the number of objects.
	Count int `json:"count"`
}

// Skip notes something that was left out. It keeps the list sorted, and counts repeats.
func (r *Report) Skip(reason SkipReason, name string) {
	entry := Skipped{Reason: reason, Name: name}
	i, found := slices.BinarySearchFunc(r.Skipped, entry, func(a, b Skipped) int {
		return cmp.Or(cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Name, b.Name))
	})
	if !found {
		r.Skipped = slices.Insert(r.Skipped, i, entry)
	}
	r.Skipped[i].Count++
}
