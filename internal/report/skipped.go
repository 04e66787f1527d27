package report

import (
	"cmp"
	"slices"
)

// SkipReason says why something was left out.
type SkipReason string

// The reasons, each with what the name of a Skipped then holds.
const (
	// SkippedRight names what could not be done, and the rule that would allow it.
	SkippedRight SkipReason = "MissingRight"
	// SkippedDryRun names an object whose dry run was refused in a way that proves nothing, with the refusal.
	SkippedDryRun SkipReason = "RefusalIgnored"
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
	// SkippedSilenced names a ClusterDeleted or Downgrade error that an annotation silences, and its object.
	SkippedSilenced SkipReason = "Silenced"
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
