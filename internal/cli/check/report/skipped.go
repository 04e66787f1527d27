package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/capiguard/capiguard/internal/text"
)

// SkipReason says why something was left out.
type SkipReason string

// The reasons, each with what the name of a Skipped then holds.
const (
	// SkippedRight names what could not be done, and the rule that would allow it.
	SkippedRight SkipReason = "MissingRight"
	// SkippedKind names the kind of an object in the input.
	SkippedKind SkipReason = "KindNotJudged"
	// SkippedFile names a file in a folder.
	SkippedFile SkipReason = "NotAManifest"
	// SkippedRemoval names an object that has left the input and will stay in the cluster.
	SkippedRemoval SkipReason = "NotPruned"
	// SkippedCluster names a Cluster of the input, as NAMESPACE/NAME.
	SkippedCluster SkipReason = "NotReached"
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

// skipWordings are the sentences of the summary, in their order.
var skipWordings = []struct {
	reason    SkipReason
	noun, why string
	// named is how many names the sentence gives. JSON has them all.
	named int
}{
	{SkippedRight, "check", "for lack of a right", 20},
	{SkippedKind, "object", "whose kind is not judged", 50},
	{SkippedFile, "file", "with no Kubernetes object", 10},
	{SkippedRemoval, "removed object", "that will not be pruned", 10},
	{SkippedCluster, "cluster", "that the change does not reach", 5},
}

// skippedSentences has one sentence for each reason that came up.
func (r *Report) skippedSentences() (sentences []string) {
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
		if wording.reason == SkippedRight {
			separator = "; " // A rule has commas of its own.
		}
		if total > 0 {
			sentences = append(sentences, fmt.Sprintf("Skipped %s %s: %s", text.Count(total, wording.noun), wording.why, strings.Join(names, separator)))
		}
	}
	return sentences
}
