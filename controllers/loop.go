package controllers

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
)

const (
	// recheck catches what no watch shows, such as a policy's parameters.
	recheck = time.Hour
	// firstRetry and lastRetry bound the back-off with which an object that is not sound is judged again.
	firstRetry, lastRetry = 2 * time.Second, 5 * time.Minute
	// applyDebounce is about what the next few objects of an applied file take to arrive.
	applyDebounce = 500 * time.Millisecond
)

type (
	queue             = workqueue.TypedRateLimitingInterface[graph.Key]
	controllerOptions = controller.TypedOptions[graph.Key]
)

// loop is what the controllers have in common.
type loop struct {
	Options
	controller controller.TypedController[graph.Key]
	backOff    workqueue.TypedRateLimiter[graph.Key]
}

// start adds the controller to mgr. Its retries are bounded, so a condition follows soon after what stopped its write is mended.
func (l *loop) start(mgr ctrl.Manager, name string, r reconcile.TypedReconciler[graph.Key], options controllerOptions) (err error) {
	l.backOff = backOff(firstRetry, lastRetry)
	options.MaxConcurrentReconciles = cmp.Or(options.MaxConcurrentReconciles, 4)
	options.RateLimiter = cmp.Or(options.RateLimiter, backOff(100*time.Millisecond, 30*time.Second))
	options.Reconciler = reconcile.TypedFunc[graph.Key](func(ctx context.Context, key graph.Key) (ctrl.Result, error) {
		return r.Reconcile(ctrl.LoggerInto(ctx, ctrl.LoggerFrom(ctx, "kind", key.Kind, "namespace", key.Namespace, "name", key.Name)), key)
	})
	l.controller, err = controller.NewTyped(name, mgr, options)
	return err
}

func backOff(first, last time.Duration) workqueue.TypedRateLimiter[graph.Key] {
	return workqueue.NewTypedItemExponentialFailureRateLimiter[graph.Key](first, last)
}

// onStart calls start when this replica begins to lead, before any reconcile.
func (l *loop) onStart(start func(context.Context, queue)) error {
	return l.controller.Watch(source.TypedFunc[graph.Key](func(ctx context.Context, q queue) error {
		start(ctx, q)
		return nil
	}))
}

// until is the wait for a time on the API server's clock. It is never zero, which would mean no requeue.
func (l *loop) until(t time.Time) time.Duration {
	return max(t.Sub(l.ServerTime()), 100*time.Millisecond)
}

// atRest is the next look at a sound object. The jitter spreads a fleet that was judged at start-up over half an hour.
func (l *loop) atRest(key graph.Key) ctrl.Result {
	l.backOff.Forget(key)
	return ctrl.Result{Priority: new(handler.LowPriority), RequeueAfter: wait.Jitter(recheck/2, 1)}
}

// cachedCluster returns nil for one that is gone or being deleted, and then forgets its conditions of some types.
func (l *loop) cachedCluster(ctx context.Context, key graph.Key, conditionTypes ...string) (*clusterv1.Cluster, error) {
	cluster := &clusterv1.Cluster{}
	err := l.Cache.Get(ctx, objectKey(key), cluster)
	if err == nil && cluster.DeletionTimestamp == nil {
		return cluster, nil
	}
	if err = client.IgnoreNotFound(err); err == nil {
		l.Publisher.Forget(key, conditionTypes...)
		l.backOff.Forget(key)
	}
	return nil, err
}

func objectKey(key graph.Key) client.ObjectKey {
	return client.ObjectKey{Namespace: key.Namespace, Name: key.Name}
}

// ignoreConflict is for a write to a cached object: the newer one is on its way, and is judged next.
func ignoreConflict(err error) error {
	if apierrors.IsConflict(err) {
		return nil
	}
	return err
}

// trigger leads from an object that comes, goes or changes to the objects that must be judged again.
type trigger struct {
	object client.Object
	// matters says whether an update can change a verdict.
	matters  func(before, after client.Object) bool
	affected func(context.Context, client.Object) ([]graph.Key, error)
	pace     pace
	// atStart also enqueues, behind all else, for the objects that exist when we start.
	atStart bool
}

// pace says when objects are judged after a change.
type pace func(queue, []graph.Key)

func atOnce(q queue, keys []graph.Key) { addWith(priorityqueue.AddOpts{}, q, keys) }

// debounced makes one look of all the changes that come before it.
func debounced(q queue, keys []graph.Key) {
	addWith(priorityqueue.AddOpts{After: applyDebounce}, q, keys)
}

func addWith(options priorityqueue.AddOpts, q queue, keys []graph.Key) {
	q.(priorityqueue.PriorityQueue[graph.Key]).AddWithOpts(options, keys...)
}

func (l *loop) on(triggers ...trigger) (err error) {
	for _, t := range triggers {
		err = errors.Join(err, l.controller.Watch(source.TypedKind(l.Cache, t.object, t.handler())))
	}
	return err
}

func (t trigger) handler() handler.TypedEventHandler[client.Object, graph.Key] {
	affected := func(ctx context.Context, object client.Object) []graph.Key {
		keys, err := t.affected(ctx, object)
		if err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "Could not find the objects that a change affects", "name", object.GetName())
		}
		return keys
	}
	return handler.TypedFuncs[client.Object, graph.Key]{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, q queue) {
			if !e.IsInInitialList {
				t.pace(q, affected(ctx, e.Object))
			} else if t.atStart {
				addWith(priorityqueue.AddOpts{Priority: new(handler.LowPriority)}, q, affected(ctx, e.Object))
			}
		},
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, q queue) {
			if e.ObjectOld.GetUID() != e.ObjectNew.GetUID() || t.matters(e.ObjectOld, e.ObjectNew) {
				t.pace(q, append(affected(ctx, e.ObjectOld), affected(ctx, e.ObjectNew)...))
			}
		},
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, q queue) { t.pace(q, affected(ctx, e.Object)) },
	}
}

func anyChange(before, after client.Object) bool {
	return before.GetResourceVersion() != after.GetResourceVersion()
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

func editedOrAnnotated(before, after client.Object) bool {
	return specChanged(before, after) || !maps.Equal(before.GetAnnotations(), after.GetAnnotations())
}

func clusterItself(_ context.Context, cluster client.Object) ([]graph.Key, error) {
	return []graph.Key{graph.ClusterKey(cluster.GetNamespace(), cluster.GetName())}, nil
}

func (l *loop) clusterOfOwner(ctx context.Context, owner client.Object) ([]graph.Key, error) {
	cluster, err := l.Cache.ClusterOf(ctx, owner.(*fleet.Owner).Untyped())
	if cluster == nil {
		return nil, err
	}
	return clusterItself(ctx, cluster)
}

func ownerItself(_ context.Context, owner client.Object) ([]graph.Key, error) {
	if owner := owner.(*fleet.Owner); !owner.IsPart {
		return []graph.Key{owner.Key()}, nil
	}
	return nil, nil
}

// keysWhere names the owners that keep accepts.
func keysWhere(owners []*fleet.Owner, keep func(*fleet.Owner) bool) (keys []graph.Key) {
	for _, owner := range owners {
		if keep(owner) {
			keys = append(keys, owner.Key())
		}
	}
	return keys
}

func anyOwner(*fleet.Owner) bool { return true }
