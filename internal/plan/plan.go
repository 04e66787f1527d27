// Package plan says what a change does to Machines: which it creates, replaces, changes in place or deletes.
// It goes by an object as it is stored and as it would be, and makes no request.
package plan

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/report"
)

// Creation is the plan for a new object of any kind.
func Creation(object *unstructured.Unstructured) *report.Change {
	return &report.Change{Effect: report.Create, Counts: report.Counts{Create: int(Replicas(object))}}
}

// Deletion is the plan for a live object of any kind that is deleted.
func Deletion(live *unstructured.Unstructured) *report.Change {
	return &report.Change{Effect: report.Delete, Name: live.GetName(), Counts: report.Counts{Delete: size(live)}}
}

// Recreation is the plan for a live object of any kind that is deleted and created again.
func Recreation(before, after *unstructured.Unstructured, why string) *report.Change {
	change := Deletion(before)
	change.RecreatedBecause, change.Counts.Create = why, int(Replicas(after))
	if change.Replaces() {
		change.Range = &report.Range{Highest: max(change.Counts.Create, change.Counts.Delete)}
	}
	return change
}

// Update is the plan for an owner that changes. It calls machines only if some may be replaced.
// If they cannot be counted, it returns the rest of the plan with the error.
func Update(before, after *unstructured.Unstructured, machines func() (Machines, error)) (*report.Change, error) {
	difference, err := capi.Compare(before, after)
	if err != nil {
		return nil, err
	}
	kind := capi.KindOf(after)
	// A history takes 0 for unset here, but the Machines are written to all the same.
	for _, path := range kind.With(kinds.ZeroIsUnset) {
		if from, to := path.In(before.Object), path.In(after.Object); from != to && cmp.Or[any](from, int64(0)) == cmp.Or[any](to, int64(0)) {
			difference.Effect, difference.AlsoChanged = cmp.Or(difference.Effect, history.InPlace), append(difference.AlsoChanged, string(path))
		}
	}
	change := &report.Change{Effect: cmp.Or(report.Effect(difference.Effect), report.None)}
	for _, changed := range difference.Changes {
		change.Fields = append(change.Fields, changed.Field())
	}
	change.Fields = append(change.Fields, difference.AlsoChanged...)

	have, from, to := size(before), Replicas(before), Replicas(after)
	if from != to {
		change.Scale = &report.Scale{From: from, To: to}
	}
	outOfDate := 0
	if change.Rolls() {
		outOfDate = have
	}
	if change.Rolls() || kind.Differ(before.Object, after.Object, kinds.RollsSome) {
		var found Machines
		if found, err = machines(); err == nil {
			have, outOfDate, err = found.countInto(change, before, after, difference)
		}
	}
	change.Counts = countsOf(change, have, outOfDate, int(from), int(to))
	if change.Replaces() {
		change.Range = rangeOf(after, have, outOfDate)
	}
	if reachesMachines(kind, difference) {
		change.Counts.InPlace = max(have-change.Counts.Delete-change.Counts.Replace, 0)
	}
	return change, err
}

// countsOf says what becomes of the Machines that an owner has, as its replicas go from one number to another.
func countsOf(change *report.Change, have, outOfDate, from, to int) (counts report.Counts) {
	if !change.Rolls() {
		if to < from {
			counts.Delete = max(have-to, 0)
		}
		counts.Create = max(to-from, 0)
		return counts
	}
	// Those that are up to date stay. In mid-rollout there are more Machines than replicas, so some go without a successor.
	kept := min(have-outOfDate, to)
	made, gone := to-kept, have-kept
	counts.Replace = min(made, gone)
	counts.Delete = gone - counts.Replace
	// Machines that the owner lacks already are no part of the change.
	counts.Create = min(made-counts.Replace, max(to-from, 0))
	return counts
}

// reachesMachines reports whether a change is handed down to the Machines that stay.
func reachesMachines(kind *kinds.Kind, difference history.Difference) bool {
	return slices.ContainsFunc(changedPaths(difference), func(path []string) bool {
		return kind.MachineTemplate.Covers(path) && !kind.Has(path, kinds.Rolls|kinds.NewMachinesOnly)
	})
}

func changedPaths(difference history.Difference) (paths [][]string) {
	for _, change := range difference.Changes {
		paths = append(paths, change.Path)
	}
	for _, field := range difference.AlsoChanged {
		paths = append(paths, strings.Split(field, "."))
	}
	return paths
}

// Scaling is the plan for a MachinePool whose replicas change. It is nil if they do not.
func Scaling(from, to int64) *report.Change {
	if from == to {
		return nil
	}
	counts := report.Counts{Create: int(max(to-from, 0)), Delete: int(max(from-to, 0))}
	return &report.Change{Effect: report.None, Scale: &report.Scale{From: from, To: to}, Counts: counts}
}

// PausedBy names the object whose pause holds a change to an owner back, or is "". The Cluster may be nil.
func PausedBy(change *report.Change, owner *unstructured.Unstructured, cluster *clusterv1.Cluster) string {
	// An owner's own field holds back only a rollout. The annotation and the Cluster's field stop its controller.
	if change.Rolls() || change.Matters() && (capi.ClusterPaused(cluster) || capi.HasPausedAnnotation(owner)) {
		return capi.PausedObject(owner, cluster)
	}
	return ""
}

// IsMachinePool holds for a MachinePool in any API version.
func IsMachinePool(object *unstructured.Unstructured) bool {
	return object.GroupVersionKind().GroupKind() == kinds.MachinePool.GroupKind()
}

// Replicas are those that an owner or a MachinePool asks for. Any other object has none.
func Replicas(object *unstructured.Unstructured) (replicas int64) {
	if kind := capi.KindOf(object); kind != nil {
		replicas, _ = kind.Replicas.In(object.Object).(int64)
	} else if IsMachinePool(object) {
		replicas, _ = kinds.MachinePool.Replicas.In(object.Object).(int64)
	}
	return replicas
}

// size is the number of Machines that a live owner or MachinePool reports. Any other object has none.
func size(live *unstructured.Unstructured) int {
	reported, _, _ := unstructured.NestedInt64(live.Object, "status", "replicas")
	switch {
	case IsMachinePool(live):
		return int(max(reported, Replicas(live))) // A provider may report a pool's instances late, or never.
	case capi.KindOf(live) != nil:
		return int(reported)
	default:
		return 0
	}
}
