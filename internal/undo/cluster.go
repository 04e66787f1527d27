package undo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/internal/timeline"
)

// ClusterPlan takes a whole cluster back to a time.
type ClusterPlan struct {
	// Steps are in the order in which to write them: templates, the class, the Cluster, the control plane, workers, the rest.
	Steps []*Plan
	// Unrestorable is what stays as it is, although it differs from that time or may.
	Unrestorable []string
	// CreatedSince are left alone.
	CreatedSince []string
	// ByProviders names the fields that are left alone because a provider's controller wrote them.
	ByProviders []string
}

type clusterPlanner struct {
	ClusterPlan
	archive *timeline.Archive
	options Options
	cluster *timeline.Object
	to      time.Time
	// objects are the cluster's, and needed the classes and templates that it will refer to.
	objects map[graph.Key]*timeline.Object
	needed  sets.Set[graph.Key]
	// returns has the plan for each deleted object that has been asked about.
	returns map[*timeline.Object]func() (*planner, error)
}

// PrepareCluster plans the undo of a cluster. It writes nothing.
func PrepareCluster(
	ctx context.Context, archive *timeline.Archive, cluster *timeline.Cluster, to time.Time, options Options,
) (*ClusterPlan, error) {
	w := &clusterPlanner{
		archive: archive, options: options, cluster: cluster.Itself, to: to, needed: sets.New[graph.Key](),
		objects: map[graph.Key]*timeline.Object{}, returns: map[*timeline.Object]func() (*planner, error){},
	}
	switch then := w.cluster.At(to); {
	case w.cluster.GetDeletionTimestamp() != nil:
		return nil, refuse("%s is being deleted", w.cluster.Short())
	case w.cluster.IsGone(), then != nil && then.IsGone():
		deletion := cmp.Or(then, w.cluster).Deleted
		return nil, refuse("%s was %s, and cannot be brought back: its etcd is gone", w.cluster.Short(), deletion)
	case then == nil && !slices.ContainsFunc(cluster.Owners, w.existed):
		return nil, refuse("%s did not exist yet at %s", w.cluster.Short(), timeline.Instant(to))
	}
	for _, unread := range cluster.Unread {
		w.Unrestorable = append(w.Unrestorable, "you may not read "+unread)
	}
	if archive.NotInstalled {
		w.Unrestorable = append(w.Unrestorable, "what was deleted since is not known: the Tombstone CRD is not installed")
	}
	for _, object := range cluster.Objects() {
		w.objects[graph.KeyOf(object.Unstructured)] = object
	}
	if w.objects[graph.KeyOf(w.cluster.Unstructured)] == nil { // Without a topology it is in no group.
		w.needTargets(ctx, w.cluster, w.cluster.Unstructured)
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
			if step != nil {
				steps = append(steps, step)
				w.needTargets(ctx, object, step.Restored)
			} else if object.Deleted == nil && w.existed(object) && !w.isUnneeded(object) {
				w.needTargets(ctx, object, object.Unstructured)
			}
		}
		w.Steps = append(steps, w.Steps...)
	}
	return &w.ClusterPlan, nil
}

func (w *clusterPlanner) lose(object *timeline.Object, why string) {
	w.Unrestorable = append(w.Unrestorable, object.Short()+": "+why)
}

func (w *clusterPlanner) existed(object *timeline.Object) bool { return object.At(w.to) != nil }

func (w *clusterPlanner) inTopology(object *timeline.Object) bool {
	return object != w.cluster && capi.TopologyOwned(object)
}

func (w *clusterPlanner) isUnneeded(object *timeline.Object) bool {
	return object.Kind().IsReferredTo() && !w.needed.Has(graph.KeyOf(object.Unstructured))
}

// needTargets notes what an object refers to after the undo.
func (w *clusterPlanner) needTargets(ctx context.Context, object *timeline.Object, result *unstructured.Unstructured) {
	for _, target := range graph.Targets(result) {
		// A deleted one that existed then has a step or a reason of its own.
		isUnknown := w.objects[target] == nil || !w.existed(w.objects[target])
		// The topology controller makes its owners' templates again.
		if isUnknown && target.GroupKind != graph.ClusterKind && !w.inTopology(object) && !w.needed.Has(target) &&
			isGone(ctx, w.archive.Client, target) {
			w.lose(object, target.String()+", which it uses, does not exist")
		}
		w.needed.Insert(target)
	}
}

// plan returns nil for an object that needs no write.
func (w *clusterPlanner) plan(ctx context.Context, object *timeline.Object) (*Plan, error) {
	then, err := object.StateAt(w.to)
	if then.Object != nil && !slices.Contains([]string{"", w.cluster.GetName()}, graph.ClusterName(then.Unstructured)) {
		then.Object = nil // Another cluster had an object of this name.
	}
	isNew, isLeaving, inTopology := then.Object == nil, object.GetDeletionTimestamp() != nil, w.inTopology(object)
	// The topology controller makes a pool or a health check again, but what it made in place of the rest would be another cluster.
	isLost := !isNew && then.Deleted != nil && object.Kind().Role != kinds.Workers && object.GroupVersionKind() != capi.HealthCheck
	switch {
	case inTopology && !isLost && (then.Object != object || object.Deleted != nil || isLeaving || !w.editedByHand(object)):
		return nil, nil
	case !isNew && w.isUnneeded(object), isNew && (object.Deleted != nil || isLeaving):
		return nil, nil
	case isNew && object.Kind().IsReferredTo() && !w.isUnneeded(object):
		return nil, refuse("the one of that time is gone: this one %v", timeline.ErrCreatedSince)
	case isNew:
		w.CreatedSince = append(w.CreatedSince, object.Short())
		return nil, nil
	case err != nil:
		return nil, err
	case then.Deleted != nil:
		return w.complete(w.planReturn(ctx, object))
	case isLeaving:
		return nil, refuse("it is being deleted")
	case then.Revision == 0 || then.Revision == object.Newest():
		return nil, nil
	}

	options := w.options
	// The topology puts back an owner's version, its templates and its bootstrap configuration.
	isRendered := inTopology && object.Kind().IsOwner()
	options.To, options.InPlaceOnly = then.Revision, isRendered
	p := newPlanner(w.archive, object, options)
	if err := p.choose(ctx); err != nil {
		return nil, err
	}
	if isRendered {
		p.leaveToTopology()
	}
	if p.keepsVersion && p.kind.Role == kinds.ControlPlane {
		w.options.controlPlaneKeepsVersion = true
	}
	if p.byProvider != nil {
		w.ByProviders = append(w.ByProviders, p.name+": "+text.Few(p.byProvider, 3))
	}
	if len(p.Changes) > 0 {
		err = w.check(ctx, p)
	}
	return w.complete(p, err)
}

// complete returns nil for a plan with nothing to write.
func (w *clusterPlanner) complete(p *planner, err error) (*Plan, error) {
	if p == nil {
		return nil, err
	}
	for _, why := range p.Unrestorable {
		w.Unrestorable = append(w.Unrestorable, p.name+": "+why)
	}
	if err != nil || len(p.Changes) == 0 {
		return nil, err
	}
	p.finish(fmt.Sprintf("%s to %s: %s", w.cluster.Short(), timeline.Instant(w.to), p.name))
	return &p.Plan, nil
}

// planReturn plans the return of an object that has been deleted since, once: what refers to it asks before its turn has come.
func (w *clusterPlanner) planReturn(ctx context.Context, object *timeline.Object) (*planner, error) {
	if w.returns[object] == nil {
		w.returns[object] = sync.OnceValues(func() (*planner, error) {
			then, err := object.StateAt(w.to)
			if err != nil {
				return nil, err
			}
			p, err := bringBack(ctx, w.archive, object, then, w.options, []graph.Key{graph.KeyOf(w.cluster.Unstructured)})
			if err == nil && p.ChangesSpec() {
				err = w.check(ctx, p)
			}
			return p, err
		})
	}
	return w.returns[object]()
}

// editedByHand reports whether someone but the topology controller has changed one of its owners since.
func (w *clusterPlanner) editedByHand(owner *timeline.Object) bool {
	return owner.History != nil && slices.ContainsFunc(owner.History.Revisions, func(e history.Entry) bool {
		return e.Time.After(w.to) && e.Manager != capi.TopologyManager && !e.Unobserved
	})
}

// check refuses a step that would refer to something that is gone, or that other clusters would feel.
func (w *clusterPlanner) check(ctx context.Context, p *planner) error {
	for _, target := range p.newTargets() {
		if err := w.requireTarget(ctx, p, target); err != nil {
			return err
		}
	}
	switch {
	case p.Creates, p.kind.Content.Reconciled:
		return nil
	case p.kind.IsOwner():
		return p.checkSelector()
	}
	u, err := usersOf(ctx, p.client, p.Object)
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

// requireTarget refuses a step that would refer to an object that is gone, and that the undo does not bring back.
func (w *clusterPlanner) requireTarget(ctx context.Context, p *planner, key graph.Key) error {
	target := w.objects[key]
	if target == nil || !target.Kind().IsReferredTo() || !w.existed(target) || target.Deleted == nil {
		if isGone(ctx, p.client, key) {
			return refuse("%s, which it used then, no longer exists", key)
		}
		return nil
	}
	_, err := w.planReturn(ctx, target)
	if errors.As(err, new(Refusal)) {
		return refuse("%s, which it used then, cannot be restored: %v", key, err)
	}
	return err
}
