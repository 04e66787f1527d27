package undo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/cli/timeline"
	"github.com/capiguard/capiguard/internal/consistency"
	"github.com/capiguard/capiguard/internal/kinds"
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
	Warnings     []string
}

type clusterPlanner struct {
	ClusterPlan
	client  client.Client
	options Options
	cluster *timeline.Cluster
	to      time.Time
	// needed are the classes and templates that the cluster will refer to.
	needed sets.Set[consistency.Key]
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
	w := &clusterPlanner{client: c, options: options, cluster: cluster, to: to, needed: sets.New[consistency.Key]()}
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
			w.need(object, step)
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
func (w *clusterPlanner) need(object *timeline.Object, step *Plan) {
	result := object.Unstructured
	if step != nil {
		result = step.Restored
	}
	if existedAt(w.to)(object) && (!w.isShareable(object) || w.needed.Has(consistency.KeyOf(result))) {
		w.needed.Insert(consistency.Targets(result)...)
	}
}

func (w *clusterPlanner) isShareable(object *timeline.Object) bool {
	return object != w.cluster.Itself && !object.Kind().IsOwner()
}

// plan returns nil for an object that needs no write.
func (w *clusterPlanner) plan(ctx context.Context, object *timeline.Object) (*Plan, error) {
	inTopology := object.Kind().IsOwner() && capi.TopologyOwned(object)
	if object.GetDeletionTimestamp() != nil || inTopology && !w.editedByHand(object) {
		return nil, nil
	}
	needed := w.needed.Has(consistency.KeyOf(object.Unstructured))
	revision, err := object.RevisionAt(w.to)
	switch {
	case errors.Is(err, timeline.ErrCreatedSince) && needed && w.isShareable(object):
		return nil, refuse("the one of that time is gone: this one %v", err)
	case errors.Is(err, timeline.ErrCreatedSince) && !inTopology:
		w.CreatedSince = append(w.CreatedSince, object.Short())
		return nil, nil
	case errors.Is(err, timeline.ErrCreatedSince), w.isShareable(object) && !needed:
		return nil, nil
	case err != nil || revision == 0 || revision == object.Newest():
		return nil, err
	}

	options := w.options
	// The topology puts back an owner's version, its templates and its bootstrap configuration.
	options.To, options.InPlaceOnly = revision, inTopology
	p := newPlanner(w.client, nil, object, options)
	p.keepsVersion = p.keepsVersion || w.keepsVersion && p.kind.Role == kinds.Workers
	if err := p.choose(ctx); err != nil {
		return nil, err
	}
	if inTopology {
		p.Changes, p.leftOut = slices.DeleteFunc(p.Changes, p.setByTopology), nil
		if err := p.applyChanges(); err != nil {
			return nil, err
		}
	}
	w.noteLeftOut(p)
	if len(p.Changes) == 0 {
		return nil, nil
	}
	if err := w.check(ctx, p); err != nil {
		return nil, err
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

func (w *clusterPlanner) noteLeftOut(p *planner) {
	for _, why := range p.leftOut {
		if slices.Contains(p.lost, why) {
			w.Unrestorable = append(w.Unrestorable, capi.Short(p.owner)+": "+why)
		} else {
			w.Warnings = append(w.Warnings, capi.Short(p.owner)+": "+why)
		}
	}
	if p.kind.Role == kinds.ControlPlane && p.keepsVersion {
		var then map[string]any
		fields, _ := p.history.At(p.Plan.To) // choose has rebuilt it.
		_ = json.Unmarshal(fields, &then)
		w.keepsVersion = p.kind.KubernetesVersion.In(then) != p.kind.KubernetesVersion.In(p.owner.Object)
	}
}

// check refuses a step that would refer to something that is gone, or that other clusters would feel.
func (w *clusterPlanner) check(ctx context.Context, p *planner) error {
	for _, target := range consistency.Targets(p.restored) {
		if slices.Contains(consistency.Targets(p.owner), target) {
			continue
		}
		if _, err := timeline.Get(ctx, w.client, target.Namespace, capi.Ref{APIGroup: target.Group, Kind: target.Kind, Name: target.Name}); timeline.IsGone(err) {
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
		return refuse("it has changed since, and other clusters may use it (to see which, %s). To restore it for all: %s", why, command)
	} else if len(others) > 0 {
		return refuse("it has changed since, and is also used by %s. To restore it for all: %s", clusterNames(others), command)
	}
	// An owner that rolls in this undo replaces its Machines anyway.
	p.warnOfMachines(ctx, slices.DeleteFunc(u.owners, func(owner *unstructured.Unstructured) bool {
		return slices.ContainsFunc(w.Steps, func(step *Plan) bool { return capi.RefTo(step.Object) == capi.RefTo(owner) && step.Rollout() })
	}))
	return nil
}
