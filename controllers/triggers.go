package controllers

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/preflight"
)

type ownerQueue = workqueue.TypedRateLimitingInterface[ownerKey]

// pace says when owners are judged after a change.
type pace struct {
	after    []time.Duration
	priority int
}

// applyDebounce is about what the next few objects of an applied file take to arrive.
const applyDebounce = 500 * time.Millisecond

var (
	soon = pace{after: []time.Duration{applyDebounce}}
	// afterAdmissionReload waits for the API server, which loads admission rules once a
	// second, and looks again in case it was slow. Such a change can reach a
	// whole fleet, so edits to single owners go first.
	afterAdmissionReload = pace{after: []time.Duration{1200 * time.Millisecond, 3 * time.Second}, priority: handler.LowPriority / 2}
)

func (p pace) enqueue(queue ownerQueue, owners []*fleet.Owner) {
	keys := make([]ownerKey, len(owners))
	for i, owner := range owners {
		keys[i] = keyOf(owner)
	}
	if len(keys) == 0 {
		return
	}
	for _, delay := range p.after {
		// The queue's own delay would give way to an earlier one for the same owner.
		time.AfterFunc(delay, func() {
			queue.(priorityqueue.PriorityQueue[ownerKey]).AddWithOpts(priorityqueue.AddOpts{Priority: &p.priority}, keys...)
		})
	}
}

// trigger is a kind of object that verdicts depend on.
type trigger struct {
	object client.Object
	pace   pace
	// matters says whether an update can change a verdict.
	matters func(before, after client.Object) bool
	// affected are the owners whose verdict depends on an object.
	affected func(context.Context, client.Object) ([]*fleet.Owner, error)
	// atStart also enqueues for the objects that exist when we start.
	atStart bool
	// setsScope says that affected has noted in probeScopes how much of each owner needs a probe.
	setsScope bool
}

func (a *admissible) on(t trigger) error {
	changed := func(ctx context.Context, queue ownerQueue, p pace, objects ...client.Object) {
		for _, object := range objects {
			owners, err := t.affected(ctx, object)
			if err != nil {
				ctrl.LoggerFrom(ctx).Error(err, "Could not find the owners that a change affects", "name", object.GetName())
			}
			for _, owner := range owners {
				if !t.setsScope {
					a.probeScopes.markAllClones(keyOf(owner))
				}
			}
			p.enqueue(queue, owners)
		}
	}
	return a.controller.Watch(source.TypedKind(a.Cache, t.object, handler.TypedFuncs[client.Object, ownerKey]{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, queue ownerQueue) {
			if !e.IsInInitialList {
				changed(ctx, queue, t.pace, e.Object)
			} else if t.atStart {
				changed(ctx, queue, pace{after: []time.Duration{0}, priority: handler.LowPriority}, e.Object)
			}
		},
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, queue ownerQueue) {
			if e.ObjectOld.GetUID() != e.ObjectNew.GetUID() || t.matters(e.ObjectOld, e.ObjectNew) {
				changed(ctx, queue, t.pace, e.ObjectOld, e.ObjectNew)
			}
		},
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, queue ownerQueue) {
			changed(ctx, queue, t.pace, e.Object)
		},
	}))
}

// specChanged also holds when a MachineSet is orphaned or adopted, which makes it an owner or ends that.
func specChanged(before, after client.Object) bool {
	if owner, isOwner := before.(*fleet.Owner); isOwner && owner.IsPart != after.(*fleet.Owner).IsPart {
		return true
	}
	return before.GetGeneration() != after.GetGeneration()
}

func labelsChanged(before, after client.Object) bool {
	return !maps.Equal(before.GetLabels(), after.GetLabels())
}

func annotationsChanged(before, after client.Object) bool {
	return !maps.Equal(before.GetAnnotations(), after.GetAnnotations())
}

// follow judges the owners of a kind.
func (a *admissible) follow(kind *kinds.Kind) error {
	return a.on(trigger{
		object: capi.New(kind.GroupVersionKind), pace: soon, atStart: true,
		matters: func(before, after client.Object) bool {
			was, is := before.(*fleet.Owner).Admissible, after.(*fleet.Owner).Admissible
			// The webhook's word on a refused template may come after that template has been corrected.
			overwritten := !reflect.DeepEqual(was, is) && (is == nil || is.Reason == preflight.ReasonTemplateRefused)
			return overwritten || specChanged(before, after)
		},
		affected: func(_ context.Context, owner client.Object) ([]*fleet.Owner, error) {
			if owner.(*fleet.Owner).IsPart {
				return nil, nil
			}
			return []*fleet.Owner{owner.(*fleet.Owner)}, nil
		},
	})
}

// watch judges owners again when something else that their verdict depends on changes.
func (a *admissible) watch() error {
	triggers := []trigger{
		{
			object: &clusterv1.Cluster{}, pace: soon,
			matters: func(before, after client.Object) bool {
				was, is := before.(*clusterv1.Cluster).Status, after.(*clusterv1.Cluster).Status
				return specChanged(before, after) || labelsChanged(before, after) || annotationsChanged(before, after) || !reflect.DeepEqual(was.FailureDomains, is.FailureDomains) ||
					!reflect.DeepEqual(was.Initialization, is.Initialization)
			},
			affected: func(ctx context.Context, cluster client.Object) ([]*fleet.Owner, error) {
				return a.Cache.Members(ctx, cluster.(*clusterv1.Cluster))
			},
		},
		{
			object: capi.Metadata(capi.Namespace), pace: soon, matters: labelsChanged,
			affected: func(ctx context.Context, namespace client.Object) ([]*fleet.Owner, error) {
				return a.Cache.Owners(ctx, namespace.GetName())
			},
		},
		{
			object: &corev1.ResourceQuota{}, pace: soon,
			matters: func(before, after client.Object) bool {
				return before.GetResourceVersion() != after.GetResourceVersion()
			},
			// A quota's use changes all the time, so only the owners that it may be holding back are probed.
			affected: func(ctx context.Context, quota client.Object) ([]*fleet.Owner, error) {
				owners, err := a.Cache.Owners(ctx, quota.GetNamespace())
				return slices.DeleteFunc(owners, func(owner *fleet.Owner) bool {
					return owner.Admissible != nil && owner.Admissible.Status != metav1.ConditionUnknown
				}), err
			},
		},
		{
			object: capi.Metadata(capi.CRD), pace: afterAdmissionReload, affected: a.usersOfCRD,
			matters: func(before, after client.Object) bool {
				return specChanged(before, after) || labelsChanged(before, after)
			},
		},
	}
	for _, rule := range []client.Object{
		&admissionv1.ValidatingAdmissionPolicy{}, &admissionv1.ValidatingAdmissionPolicyBinding{},
		&admissionv1.ValidatingWebhookConfiguration{}, &admissionv1.MutatingWebhookConfiguration{},
	} {
		triggers = append(triggers, trigger{object: rule, pace: afterAdmissionReload, matters: specChanged, affected: a.subjectTo, setsScope: true})
	}
	errs := []error{a.controller.Watch(a.templates)}
	for _, t := range triggers {
		errs = append(errs, a.on(t))
	}
	return errors.Join(errs...)
}
