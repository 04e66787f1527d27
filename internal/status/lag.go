package status

import (
	"cmp"
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/plan"
)

const (
	// longestQueue is how long after a write the topology controller may take to get to a Cluster of a large fleet.
	// From then on nothing is rendered, so a settled fleet costs only a read of each class and its templates.
	longestQueue = 3 * time.Minute
	// usualQueue takes its place where a part cannot be compared with its class.
	usualQueue = 5 * time.Second
)

func (j *clusterJudge) hasTopology() bool {
	return j.cluster != nil && j.cluster.Spec.Topology.IsDefined()
}

// underTopology amends the verdict on an owner or a MachinePool by what its topology has yet to give it.
func (j *clusterJudge) underTopology(ctx context.Context, owner *unstructured.Unstructured, v convergence.Verdict) convergence.Verdict {
	if !j.hasTopology() || !capi.TopologyOwned(owner) {
		return v
	}
	var held convergence.Verdict
	switch {
	case v.Reason == convergence.Converged:
		held = j.heldBack(ctx, owner)
	// Where the Cluster has a row of its own, that tells of the failure.
	case !j.whole && j.failureOutranks(v.Reason):
		held = j.failure
	// An edit that is on its way may be the cure of what holds the owner up.
	case (v.Reason == convergence.Blocked || v.Reason == convergence.RollingOut) && j.failure.Reason == "" && !j.awaitsUpgrade(owner):
		if lag := j.lag(ctx, partOf(owner)); lag.Reason == convergence.RollingOut && !lag.Since.IsZero() {
			held = lag
			held.Cause += "; until then: " + v.Cause
		}
	}
	if held.Reason != "" {
		v.Reason, v.Cause, v.Root, v.Since = held.Reason, held.Cause, held.Root, latest(v.Since, held.Since)
	}
	return v
}

// failureOutranks leaves out the states in which a failure of the topology is stale or beside the point.
func (j *clusterJudge) failureOutranks(reason convergence.Reason) bool {
	standing := []convergence.Reason{convergence.Blocked, convergence.Deleting, convergence.Paused, convergence.ControllerDown}
	return j.failure.Reason == convergence.Blocked && !slices.Contains(standing, reason)
}

// heldBack is zero for an owner that has all that its topology means to give it.
func (j *clusterJudge) heldBack(ctx context.Context, owner *unstructured.Unstructured) convergence.Verdict {
	switch {
	case j.failure.Reason != "":
		return j.failure
	case topologyCondition(j.cluster) == nil:
		return rollingOut(capi.LastSpecWrite(j.cluster), topologyNotSeen)
	case !j.awaitsUpgrade(owner):
		return j.lag(ctx, partOf(owner))
	case plan.IsDeferred(j.cluster, owner):
		return convergence.Verdict{}
	default:
		// An upgrade goes through the cluster's other owners first, so their progress counts.
		since := latest(j.progress, j.controlPlaneMachinesProgress(), capi.LastSpecWrite(j.cluster))
		return rollingOut(since, "the topology has yet to give it "+j.cluster.Spec.Topology.Version)
	}
}

// judgeFailure is zero unless the topology controller reports an error.
func (j *clusterJudge) judgeFailure(ctx context.Context) convergence.Verdict {
	if !j.hasTopology() {
		return convergence.Verdict{}
	}
	message, since := topologyFailure(j.cluster)
	if message == "" {
		return convergence.Verdict{}
	}
	// A later edit of the class may be the cure. If the class cannot be read, the error's own time stands.
	failedAt := since
	parts := []part{{Ref: j.cluster.Spec.InfrastructureRef}, {Ref: j.cluster.Spec.ControlPlaneRef}}
	for _, owner := range j.owners {
		parts = append(parts, partOf(owner))
	}
	edits, _ := j.classEdits(ctx, parts...)
	for _, edit := range edits {
		if !edit.at.After(failedAt) {
			continue
		}
		since = latest(since, edit.reconciled)
		if since.After(j.ServerTime()) && edit.isOfTemplate {
			v := edit.lag(false)
			v.Cause += "; before that edit: " + failedTopology(message, since, since).Cause
			return v
		}
	}
	return failedTopology(message, since, j.ServerTime())
}

// lag is zero if a part of the Cluster has the latest edits of its class and of the class's templates.
// The times of the writes settle most cases. In the rest, the part is compared with what the class renders.
func (j *clusterJudge) lag(ctx context.Context, p part) convergence.Verdict {
	edits, err := j.classEdits(ctx, p)
	if apierrors.IsNotFound(err) { // The rest of a file may bring it. If not, the next reconcile fails.
		return convergence.Verdict{
			Reason: convergence.RollingOut, Cause: "its ClusterClass is not complete: " + err.Error(),
			Root: convergence.Root{Obstacle: convergence.TopologyFailed},
		}
	} else if err != nil {
		return convergence.Verdict{Reason: convergence.Unchecked, Cause: "could not see whether it lags its ClusterClass: " + explain(err)}
	}
	inDoubt := func(edit classEdit, queue time.Duration) bool {
		return !edit.at.Before(j.cluster.CreationTimestamp.Time) && j.ServerTime().Sub(edit.reconciled) < queue
	}
	edits = slices.DeleteFunc(edits, func(edit classEdit) bool { return !edit.mayBeLater && !inDoubt(edit, longestQueue) })
	if len(edits) == 0 {
		return convergence.Verdict{}
	}
	// The edit that is the last to be reconciled comes first.
	slices.SortFunc(edits, func(a, b classEdit) int { return b.reconciled.Compare(a.reconciled) })
	switch differs, isKnown := j.differsFromClass(ctx, p); {
	case differs:
		untimed := slices.IndexFunc(edits, func(edit classEdit) bool { return edit.mayBeLater })
		return edits[max(untimed, 0)].lag(true)
	case !isKnown && inDoubt(edits[0], usualQueue):
		return edits[0].lag(false)
	default:
		return convergence.Verdict{}
	}
}

// classEdits are those of the Cluster's class, and of the templates of some parts. With an error it returns those that it could read.
func (j *clusterJudge) classEdits(ctx context.Context, parts ...part) (edits []classEdit, unread error) {
	class := &clusterv1.ClusterClass{}
	if err := j.client.Get(ctx, j.cluster.GetClassKey(), class); err != nil {
		return nil, err
	}
	// These writes made the topology controller look at the Cluster.
	watched := append(writesTo(j.cluster), writesTo(class)...)
	for _, owner := range slices.Concat(j.owners, j.pools) {
		if capi.TopologyOwned(owner) {
			watched = append(watched, writesTo(owner)...)
		}
	}
	// The class's controller answers every edit in the status, also one that only removes a field.
	edits = []classEdit{{object: "clusterclass/" + class.Name, at: latest(writesTo(class)...)}}
	for _, p := range parts {
		for _, ref := range p.templatesIn(class, j.cluster) {
			if !ref.IsDefined() {
				continue
			}
			template := capi.New(ref.GroupVersionKind())
			if err := j.client.Get(ctx, client.ObjectKey{Namespace: class.Namespace, Name: ref.Name}, template); err != nil {
				unread = cmp.Or(unread, err)
			} else {
				edits = append(edits, j.templateEdit(ctx, template))
			}
		}
	}
	for i, edit := range edits {
		edits[i].reconciled = edit.reconciledFrom(watched)
	}
	return edits, unread
}

func (j *clusterJudge) templateEdit(ctx context.Context, template *unstructured.Unstructured) classEdit {
	edit := classEdit{object: capi.Short(template), at: capi.LastSpecWrite(template), isOfTemplate: true}
	if template.GetGeneration() > 1 {
		recorded := j.historyOf(ctx, template)
		edit.mayBeLater = recorded.Err != nil || recorded.History.Revisions[0].Time.IsZero()
		if !edit.mayBeLater {
			edit.at = latest(edit.at, recorded.History.Revisions[0].Time.Truncate(time.Second))
		}
	}
	return edit
}
