package status

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/timeline"
)

// bootstrapCulprit finds the change to an owner's bootstrap configuration since which its Machines get no Node, or nil.
func (j *clusterJudge) bootstrapCulprit(ctx context.Context, owner *unstructured.Unstructured, failingSince time.Time) (
	culprit *timeline.Revision, field string,
) {
	var revisions []*timeline.Revision
	if capi.TopologyOwned(owner) && j.cluster != nil {
		revisions = j.revisionsWithCauses(ctx, owner)
	} else {
		for _, suspect := range j.suspects(ctx, owner) {
			if suspect.GetUID() == owner.GetUID() || capi.RefTo(suspect.Unstructured) == capi.BootstrapRef(owner) {
				own, _ := suspect.Revisions() // One with no history has no revision to blame.
				revisions = append(revisions, own...)
			}
		}
	}
	culprit, field = untriedBootstrapChange(revisions, j.machines[graph.KeyOf(owner)], failingSince)
	if culprit == nil || culprit.Manager != capi.TopologyManager {
		return culprit, field
	}
	// The topology controller would put its own change back.
	if culprit = culprit.CausedBy; culprit == nil || culprit.Lost || len(culprit.Changes) == 0 {
		return nil, ""
	}
	return culprit, culprit.Changes[0].Field()
}

// revisionsWithCauses are those of an owner that a topology made, each with the change that led to it.
func (j *clusterJudge) revisionsWithCauses(ctx context.Context, owner *unstructured.Unstructured) []*timeline.Revision {
	var cluster *timeline.Cluster
	archive, err := j.archiveOf(ctx, j.Namespace)
	if err == nil {
		cluster, err = archive.Gather(ctx, timeline.Open(j.object))
	}
	if err != nil {
		j.cannotSee("which revision changed the bootstrap configuration: " + explain(err))
		return nil
	}
	all, _ := cluster.Revisions() // An object with no history has no revision to blame.
	return slices.DeleteFunc(all, func(r *timeline.Revision) bool { return r.Object.GetUID() != owner.GetUID() })
}

// untriedBootstrapChange is the latest change to a bootstrap configuration among the revisions of an owner and of its bootstrap
// template. It is nil if a Machine has got a Node with that change, or if the change came after the failures and so may be their cure.
func untriedBootstrapChange(revisions []*timeline.Revision, machines []clusterv1.Machine, failingSince time.Time) (
	newest *timeline.Revision, field string,
) {
	for _, r := range revisions {
		if changed := bootstrapField(r); changed != "" && (newest == nil || !r.Time.Before(newest.Time)) {
			newest, field = r, changed
		}
	}
	// A revision's time is by our server's clock, and a Machine's is cut to the second.
	const clockSkew = 2 * time.Second
	if newest == nil || newest.Lost || newest.Time.After(failingSince.Add(clockSkew)) {
		return nil, ""
	}
	for _, machine := range machines {
		if machine.Status.NodeRef.IsDefined() && machine.CreationTimestamp.After(newest.Time) {
			return nil, ""
		}
	}
	return newest, field
}

// bootstrapField is the first field of a bootstrap configuration that a revision of an owner or of a bootstrap template changed, or "".
func bootstrapField(r *timeline.Revision) string {
	if r.Effect == history.Initial {
		return ""
	}
	paths := []kinds.Path{"spec.template.spec"}
	if kind := r.Object.Kind(); kind.IsOwner() {
		paths = []kinds.Path{kind.BootstrapRef, kind.InlineBootstrap}
	}
	for _, path := range paths {
		for _, change := range r.Changes {
			if path.Covers(change.Path) {
				return change.Field()
			}
		}
		for _, field := range r.Unkept {
			if path.Covers(kinds.Path(field).Names()) {
				return field
			}
		}
	}
	return ""
}
