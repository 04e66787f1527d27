package undo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/timeline"
)

// ClusterPlan takes a whole cluster back to a time.
type ClusterPlan struct {
	// Steps are in the order in which to write them: templates, the class, the Cluster, the control plane, workers.
	Steps []*Plan
	// Unrestorable is what stays as it is, although it differs from that time or may.
	Unrestorable []string
	// CreatedSince are left alone.
	CreatedSince []string
}

type clusterPlanner struct {
	ClusterPlan
	client  client.Client
	options Options
	cluster *timeline.Object
	to      time.Time
	// needed are the classes and templates that the cluster will refer to.
	needed sets.Set[graph.Key]
	// keepsVersion says that the control plane's version stays, so that the workers' must too.
	keepsVersion bool
}

// PrepareCluster plans the undo of a cluster. It writes nothing.
func PrepareCluster(ctx context.Context, c client.Client, cluster *timeline.Cluster, to time.Time, options Options) (*ClusterPlan, error) {
	w := &clusterPlanner{client: c, options: options, cluster: cluster.Itself, to: to, needed: sets.New[graph.Key]()}
	if w.cluster.GetDeletionTimestamp() != nil {
		return nil, refuse("%s is being deleted", w.cluster.Short())
	}
	if !w.existed(w.cluster) && !slices.ContainsFunc(cluster.Owners, w.existed) {
		return nil, refuse("%s did not exist yet at %s", w.cluster.Short(), timeline.Instant(to))
	}
	for _, unread := range cluster.Unread {
		w.Unrestorable = append(w.Unrestorable, "you may not read "+unread)
	}
	// Each group tells which objects of the next are needed.
	for _, group := range slices.Backward(cluster.Groups()) {
		var steps []*Plan
		for _, object := range group {
			step, err := w.plan(ctx, object)
			if errors.As(err, new(Refusal)) {
				w.lose(object, err.Error())
			} else if err != nil {
				return nil, fmt.Errorf("%s: %w", object.Short(), err)
			}
			result := object.Unstructured
			if step != nil {
				steps, result = append(steps, step), step.Restored
			}
			if w.existed(object) && !w.isUnneeded(object) {
				w.needTargets(ctx, object, result)
			}
		}
		w.Steps = append(steps, w.Steps...)
	}
	return &w.ClusterPlan, nil
}

func (w *clusterPlanner) lose(object *timeline.Object, why string) {
	w.Unrestorable = append(w.Unrestorable, object.Short()+": "+why)
}

func (w *clusterPlanner) existed(object *timeline.Object) bool {
	_, err := object.RevisionAt(w.to)
	return !errors.Is(err, timeline.ErrCreatedSince)
}

func (w *clusterPlanner) isShareable(object *timeline.Object) bool {
	return object != w.cluster && !object.Kind().IsOwner()
}

func (w *clusterPlanner) isUnneeded(object *timeline.Object) bool {
	return w.isShareable(object) && !w.needed.Has(graph.KeyOf(object.Unstructured))
}

// needTargets notes what an object refers to after the undo.
func (w *clusterPlanner) needTargets(ctx context.Context, object *timeline.Object, result *unstructured.Unstructured) {
	for _, target := range graph.Targets(result) {
		// The topology controller makes its owners' templates again.
		if kinds.IsTemplate(target.Kind) && !capi.TopologyOwned(result) && !w.needed.Has(target) && w.isGone(ctx, target) {
			w.lose(object, target.String()+", which it uses, does not exist")
		}
		w.needed.Insert(target)
	}
}

// isGone is false for what the caller may not read: that is among the cluster's Unread.
func (w *clusterPlanner) isGone(ctx context.Context, key graph.Key) bool {
	_, err := timeline.Get(ctx, w.client, key.Namespace, key.Ref())
	return timeline.IsGone(err)
}

// plan returns nil for an object that needs no write.
func (w *clusterPlanner) plan(ctx context.Context, object *timeline.Object) (*Plan, error) {
	inTopology := object.Kind().IsOwner() && capi.TopologyOwned(object)
	revision, err := object.RevisionAt(w.to)
	isNew, isLeaving := errors.Is(err, timeline.ErrCreatedSince), object.GetDeletionTimestamp() != nil
	switch {
	case inTopology && (isNew || isLeaving || !w.editedByHand(object)), !isNew && w.isUnneeded(object):
		return nil, nil
	case isNew && w.isShareable(object) && !w.isUnneeded(object):
		return nil, refuse("the one of that time is gone: this one %v", err)
	case isNew:
		w.CreatedSince = append(w.CreatedSince, object.Short())
		return nil, nil
	case isLeaving:
		return nil, refuse("it is being deleted")
	case err != nil || revision == 0 || revision == object.Newest():
		return nil, err
	}

	options := w.options
	// The topology puts back an owner's version, its templates and its bootstrap configuration.
	options.To, options.InPlaceOnly = revision, inTopology
	p := newPlanner(w.client, object, options)
	p.keepsVersion = w.keepsVersion && p.kind.Role == kinds.Workers
	if err := p.choose(ctx); err != nil {
		return nil, err
	}
	if inTopology {
		p.leaveToTopology()
	}
	w.keepsVersion = w.keepsVersion || p.keepsVersion && p.kind.Role == kinds.ControlPlane
	if len(p.Changes) > 0 {
		err = w.check(ctx, p)
	}
	for _, why := range p.Unrestorable {
		w.lose(object, why)
	}
	if len(p.Changes) == 0 || err != nil {
		return nil, err
	}
	p.warnOfGitOps()
	p.setCause(fmt.Sprintf("%s to %s: %s", w.cluster.Short(), timeline.Instant(w.to), p.name))
	return &p.Plan, nil
}

// editedByHand reports whether someone but the topology controller has changed one of its owners since.
func (w *clusterPlanner) editedByHand(owner *timeline.Object) bool {
	return owner.History != nil && slices.ContainsFunc(owner.History.Revisions, func(e history.Entry) bool {
		return e.Time.After(w.to) && e.Manager != capi.TopologyManager && !e.Unobserved
	})
}

// check refuses a step that would refer to something that is gone, or that other clusters would feel.
func (w *clusterPlanner) check(ctx context.Context, p *planner) error {
	for _, target := range graph.Targets(p.Restored) {
		if !slices.Contains(graph.Targets(p.Object), target) && w.isGone(ctx, target) {
			return refuse("%s, which it used then, no longer exists", target)
		}
	}
	if p.kind.IsOwner() {
		return p.checkSelector()
	}
	u, err := usersOf(ctx, w.client, p.Object)
	others := slices.DeleteFunc(u.clusters, func(key graph.Key) bool { return key == graph.KeyOf(w.cluster.Unstructured) })
	cure := "To restore it for all: " + command(p.Object) + " --to-time " + timeline.Instant(w.to)
	if err != nil {
		return refuse("it has changed since, and other clusters may use it (to see which, %s). %s --partial", timeline.Explain(err), cure)
	} else if len(others) > 0 {
		return refuse("it has changed since, and is also used by %s. %s", clusterNames(others), cure)
	}
	// A write to the class or to the Cluster, which comes after the templates', has the topology rendered anyway.
	if stepOf(w.Steps, capi.ClusterClass) == nil && stepOf(w.Steps, capi.Cluster) == nil {
		p.planTouches(ctx, u)
	}
	// An owner that rolls in this undo replaces its Machines anyway.
	p.warnOfMachines(ctx, slices.DeleteFunc(u.owners, func(owner *unstructured.Unstructured) bool {
		return slices.ContainsFunc(w.Steps, func(step *Plan) bool { return capi.RefTo(step.Object) == capi.RefTo(owner) && step.Rollout() })
	}))
	return nil
}
