package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/report"
)

const (
	notPreviewed          = "the change was not previewed"
	reasonReplicasDropped = "ReplicasDropped"
)

// preview says what applying an owner does to its Machines. Written is the owner as it is sent.
func (n *namespace) preview(ctx context.Context, r *row, written *unstructured.Unstructured, v versions, cluster *clusterv1.Cluster) {
	switch {
	case v.isNew():
		r.Change = &report.Change{Effect: report.Create, Counts: report.Counts{Create: int(replicasOf(v.after))}}
	case v.before != nil:
		n.previewUpdate(ctx, r, v.before, v.after)
	}
	if r.Change == nil {
		return
	}
	r.Change.Estimated, r.Change.SkippedBecause = v.isEstimate, v.skippedBecause
	r.Change.PausedBy = pausedBy(r.Change, v.after, cluster)
	if scale := r.Change.Scale; scale != nil && capi.KindOf(written).Replicas.In(written.Object) == nil &&
		!n.ignores(v.after, reasonReplicasDropped) && (r.rendered == nil || !n.ignores(cluster, reasonReplicasDropped)) {
		r.add(finding.Finding{
			Severity: finding.Warning, Reason: reasonReplicasDropped, Location: r.Location,
			Message: fmt.Sprintf("replicas is no longer set, so Cluster API's default takes it from %d to %d. Set replicas, or the autoscaler's annotations for the least and the most", scale.From, scale.To),
		})
	}
}

func (n *namespace) previewUpdate(ctx context.Context, r *row, live, next *unstructured.Unstructured) {
	difference, err := capi.Compare(live, next)
	if err != nil {
		r.leftUnchecked(err, notPreviewed)
		return
	}
	kind := capi.KindOf(next)
	change := &report.Change{Effect: cmp.Or(report.Effect(difference.Effect), report.None)}
	for _, changed := range difference.Changes {
		change.Fields = append(change.Fields, changed.Field())
	}
	change.Fields = append(change.Fields, difference.AlsoChanged...)
	if from, to := replicasOf(live), replicasOf(next); from != to {
		change.Scale = &report.Scale{From: from, To: to}
	}
	if difference.Effect == history.Rollout || kind.Differ(live.Object, next.Object, kinds.RollsSome) {
		if count, err := n.outOfDate(ctx, live, next, difference); err != nil {
			r.leftUnchecked(err, "its Machines were not counted")
		} else if count > 0 || difference.Effect == history.Rollout {
			change.Effect, change.Machines = report.Rollout, &count
		}
	}
	if change.Effect != report.None {
		change.Values = slices.DeleteFunc(differingSpecs(live, next), func(value report.Value) bool {
			return value.Field == string(kind.Replicas) || value.After.Value == rotatedName
		})
	}
	change.Counts = countsOf(change, kind, machineCount(live))
	r.Change = change
}

// countsOf says what becomes of the Machines that an owner has. A scale-down takes those that are out of date first.
func countsOf(change *report.Change, kind *kinds.Kind, machines int) (counts report.Counts) {
	if scale := change.Scale; scale != nil && scale.To > scale.From {
		counts.Create = int(scale.To - scale.From)
	} else if scale != nil {
		counts.Delete = max(machines-int(scale.To), 0)
	}
	if change.Rolls() {
		counts.Replace = max(ptr.Deref(change.Machines, machines)-counts.Delete, 0)
	}
	reachesMachines := func(field string) bool {
		path := splitPath(field)
		return kind.MachineTemplate.Covers(path) && !kind.Has(path, kinds.Rolls|kinds.NewMachinesOnly)
	}
	if slices.ContainsFunc(change.Fields, reachesMachines) {
		counts.InPlace = max(machines-counts.Delete-counts.Replace, 0)
	}
	return counts
}

// pausedBy names the object whose pause holds a change to an owner back, or is "". The Cluster may be nil.
func pausedBy(change *report.Change, owner *unstructured.Unstructured, cluster *clusterv1.Cluster) string {
	// An owner's own field holds back only a rollout. The annotation and the Cluster's field stop its controller.
	if change.Rolls() || change.Matters() && (capi.ClusterPaused(cluster) || capi.HasPausedAnnotation(owner)) {
		return capi.PausedObject(owner, cluster)
	}
	return ""
}

func replicasOf(owner *unstructured.Unstructured) int64 {
	replicas, _ := capi.KindOf(owner).Replicas.In(owner.Object).(int64)
	return replicas
}

// machineCount is what a live owner reports. The contract has every owner do so.
func machineCount(owner *unstructured.Unstructured) int {
	count, _, _ := unstructured.NestedInt64(owner.Object, "status", "replicas")
	return int(count)
}

// templateValues are what differs between the template that an owner has and the one that it gets. Either may be nil.
func templateValues(from, to *unstructured.Unstructured) (values []report.Value) {
	if from == nil || to == nil || from.GetKind() != to.GetKind() {
		return nil
	}
	for _, part := range []kinds.Path{"spec", "metadata"} {
		path := kinds.Path("spec.template").Child(part)
		values = append(values, differingValues(string(part), nodeAt(from, path), nodeAt(to, path))...)
	}
	for i := range values {
		values[i].Kind = to.GetKind()
	}
	return values
}

func (r *row) leftUnchecked(err error, consequence string) {
	found := uncheckedBy(err, consequence)
	found.Location = r.Location
	r.Findings = append(r.Findings, found) // The verdict is about the clones, and stands.
}
