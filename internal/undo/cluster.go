package undo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/timeline"
	"github.com/capiguard/capiguard/preflight"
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
	cluster *timeline.Cluster
	to      time.Time
	// needed are the classes and templates that the cluster will refer to.
	needed sets.Set[graph.Key]
	// keepsVersion says that the control plane's version stays, so that the workers' must too.
	keepsVersion bool
}

// PrepareCluster plans the undo of a cluster. It writes nothing.
func PrepareCluster(ctx context.Context, c client.Client, cluster *timeline.Cluster, to time.Time, options Options) (*ClusterPlan, error) {
	if cluster.Itself.GetDeletionTimestamp() != nil {
		return nil, refuse("%s is being deleted", cluster.Itself.Short())
	}
	if _, err := cluster.Itself.RevisionAt(to); errors.Is(err, timeline.ErrCreatedSince) && !slices.ContainsFunc(cluster.Owners, existedAt(to)) {
		return nil, refuse("%s did not exist yet at %s", cluster.Itself.Short(), timeline.Instant(to))
	}
	w := &clusterPlanner{client: c, options: options, cluster: cluster, to: to, needed: sets.New[graph.Key]()}
	for _, unread := range cluster.Unread {
		w.Unrestorable = append(w.Unrestorable, "you may not read "+unread)
	}
	// Each group tells which objects of the next are needed.
	groups := [][]*timeline.Object{cluster.Owners, nil, cluster.Classes, cluster.Templates}
	if cluster.HasTopology() {
		groups[1] = []*timeline.Object{cluster.Itself}
	}
	for _, group := range groups {
		var steps []*Plan
		for _, object := range group {
			step, err := w.plan(ctx, object)
			if refusal := Refusal(""); errors.As(err, &refusal) {
				w.Unrestorable = append(w.Unrestorable, object.Short()+": "+string(refusal))
			} else if err != nil {
				return nil, fmt.Errorf("%s: %w", object.Short(), err)
			}
			if step != nil {
				steps = append(steps, step)
			}
			w.need(ctx, object, step)
		}
		w.Steps = append(steps, w.Steps...)
	}
	return &w.ClusterPlan, nil
}

func existedAt(t time.Time) func(*timeline.Object) bool {
	return func(object *timeline.Object) bool {
		_, err := object.RevisionAt(t)
		return !errors.Is(err, timeline.ErrCreatedSince)
	}
}

// need notes what an object that is part of the result refers to, once its step is written. The step may be nil.
func (w *clusterPlanner) need(ctx context.Context, object *timeline.Object, step *Plan) {
	result := object.Unstructured
	if step != nil {
		result = step.Restored
	}
	if !existedAt(w.to)(object) || w.isShareable(object) && !w.needed.Has(graph.KeyOf(result)) {
		return
	}
	for _, target := range graph.Targets(result) {
		// The topology controller makes its owners' templates again.
		if kinds.IsTemplate(target.Kind) && !capi.TopologyOwned(result) && !w.needed.Has(target) && w.isGone(ctx, target) {
			w.Unrestorable = append(w.Unrestorable, fmt.Sprintf("%s: %s, which it uses, does not exist", object.Short(), target))
		}
		w.needed.Insert(target)
	}
}

// isGone is false for what the caller may not read: that is among the cluster's Unread.
func (w *clusterPlanner) isGone(ctx context.Context, key graph.Key) bool {
	_, err := timeline.Get(ctx, w.client, key.Namespace, capi.Ref{APIGroup: key.Group, Kind: key.Kind, Name: key.Name})
	return timeline.IsGone(err)
}

func (w *clusterPlanner) isShareable(object *timeline.Object) bool {
	return object != w.cluster.Itself && !object.Kind().IsOwner()
}

// plan returns nil for an object that needs no write.
func (w *clusterPlanner) plan(ctx context.Context, object *timeline.Object) (*Plan, error) {
	inTopology := object.Kind().IsOwner() && capi.TopologyOwned(object)
	if inTopology && (object.GetDeletionTimestamp() != nil || !w.editedByHand(object)) {
		return nil, nil
	}
	needed := w.needed.Has(graph.KeyOf(object.Unstructured))
	revision, err := object.RevisionAt(w.to)
	switch {
	case errors.Is(err, timeline.ErrCreatedSince) && needed && w.isShareable(object):
		return nil, refuse("the one of that time is gone: this one %v", err)
	case errors.Is(err, timeline.ErrCreatedSince) && !inTopology:
		w.CreatedSince = append(w.CreatedSince, object.Short())
		return nil, nil
	case errors.Is(err, timeline.ErrCreatedSince), w.isShareable(object) && !needed:
		return nil, nil
	case object.GetDeletionTimestamp() != nil:
		return nil, refuse("it is being deleted")
	case err != nil || revision == 0 || revision == object.Newest():
		return nil, err
	}

	options := w.options
	// The topology puts back an owner's version, its templates and its bootstrap configuration.
	options.To, options.InPlaceOnly = revision, inTopology
	p := newPlanner(w.client, nil, object, options)
	p.controlPlaneKeepsVersion = w.keepsVersion && p.kind.Role == kinds.Workers
	if err := p.choose(ctx); err != nil {
		return nil, err
	}
	if inTopology {
		p.Changes, p.Unrestorable = slices.DeleteFunc(p.Changes, p.setByTopology), nil
		p.loseRolloutsByHand()
		if err := p.applyChanges(); err != nil {
			return nil, err
		}
	}
	w.keepsVersion = w.keepsVersion || p.versionKept && p.kind.Role == kinds.ControlPlane
	var errCheck error
	if len(p.Changes) > 0 {
		errCheck = w.check(ctx, p)
	}
	for _, why := range p.Unrestorable {
		w.Unrestorable = append(w.Unrestorable, object.Short()+": "+why)
	}
	if len(p.Changes) == 0 || errCheck != nil {
		return nil, errCheck
	}
	p.warnOfGitOps()
	cause := capi.UndoCause(fmt.Sprintf("%s to %s: %s", w.cluster.Itself.Short(), timeline.Instant(w.to), object.Short()), p.From, p.Plan.To, p.Force)
	return &p.Plan, unstructured.SetNestedField(p.After.Object, cause, "metadata", "annotations", history.CauseAnnotation)
}

// editedByHand reports whether someone but the topology controller has changed one of its owners since.
func (w *clusterPlanner) editedByHand(owner *timeline.Object) bool {
	return owner.History != nil && slices.ContainsFunc(owner.History.Revisions, func(e history.Entry) bool {
		return e.Time.After(w.to) && e.Manager != capi.TopologyManager && !e.Unobserved
	})
}

// loseRolloutsByHand notes what someone has set on a topology's owner since the revision, and only a rollout would take back.
// The topology controller leaves such a field, and the plan could not count its Machines, since it renders the owner from the Cluster.
func (p *planner) loseRolloutsByHand() {
	isHeldByHand := func(path []string) bool {
		return slices.ContainsFunc(p.owner.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
			return entry.Manager != capi.TopologyManager && capi.Holds(entry, path...)
		})
	}
	fields := sets.New[string]()
	difference, _ := p.history.Between(p.From, p.Plan.To) // choose has had it without an error.
	for _, change := range difference.Changes {
		if isRollout(change) && !p.setByTopology(change) {
			fields.Insert(change.Field())
		}
	}
	for _, entry := range p.history.Revisions {
		for _, field := range entry.AlsoChanged {
			if entry.Revision > p.Plan.To && entry.Manager != capi.TopologyManager && isHeldByHand(kinds.Path(field).Names()) {
				fields.Insert(field)
			}
		}
	}
	for _, field := range sets.List(fields) {
		p.lose(field + " was changed on the object itself, and not through the topology: take it back there")
	}
}

// check refuses a step that would refer to something that is gone, or that other clusters would feel.
func (w *clusterPlanner) check(ctx context.Context, p *planner) error {
	for _, target := range graph.Targets(p.restored) {
		if !slices.Contains(graph.Targets(p.owner), target) && w.isGone(ctx, target) {
			return refuse("%s, which it used then, no longer exists", target)
		}
	}
	if p.kind.IsOwner() {
		return p.checkSelector(ctx)
	}
	u, err := usersOf(ctx, w.client, p.owner)
	others := slices.DeleteFunc(u.clusters, func(key client.ObjectKey) bool { return key == client.ObjectKeyFromObject(w.cluster.Itself) })
	command := fmt.Sprintf("kubectl capiguard undo -n %s %s --to-time %s", p.owner.GetNamespace(), capi.Short(p.owner), timeline.Instant(w.to))
	if err != nil {
		_, why := preflight.Explain(err)
		return refuse("it has changed since, and other clusters may use it (to see which, %s). To restore it for all: %s --partial", why, command)
	} else if len(others) > 0 {
		return refuse("it has changed since, and is also used by %s. To restore it for all: %s", clusterNames(others), command)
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
