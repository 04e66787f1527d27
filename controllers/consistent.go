package controllers

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/internal/server/conditions"
	"github.com/capiguard/capiguard/preflight"
)

// consistent publishes SpecConsistent on Clusters.
type consistent struct {
	Options
	controller controller.TypedController[client.ObjectKey]
	backOff    workqueue.TypedRateLimiter[client.ObjectKey]
}

type clusterQueue = workqueue.TypedRateLimitingInterface[client.ObjectKey]

func (c *consistent) setup(mgr ctrl.Manager) (err error) {
	c.backOff = workqueue.NewTypedItemExponentialFailureRateLimiter[client.ObjectKey](firstRetry, lastRetry)
	options := retrySoon[client.ObjectKey]()
	options.Reconciler = c
	if c.controller, err = controller.NewTyped("spec-consistent", mgr, options); err != nil {
		return err
	}
	return errors.Join(
		c.on(&clusterv1.Cluster{}, clusterChanged, c.clusterAndRivals),
		c.on(&clusterv1.MachinePool{}, editedOrAnnotated, func(_ context.Context, pool client.Object) ([]client.ObjectKey, error) {
			return []client.ObjectKey{{Namespace: pool.GetNamespace(), Name: pool.(*clusterv1.MachinePool).Spec.ClusterName}}, nil
		}),
		c.on(&clusterv1.MachineHealthCheck{}, editedOrAnnotated, func(_ context.Context, check client.Object) ([]client.ObjectKey, error) {
			return []client.ObjectKey{{Namespace: check.GetNamespace(), Name: check.(*clusterv1.MachineHealthCheck).Spec.ClusterName}}, nil
		}),
		// Only whether a class exists matters.
		c.on(&clusterv1.ClusterClass{}, func(_, _ client.Object) bool { return false }, func(ctx context.Context, class client.Object) ([]client.ObjectKey, error) {
			return c.Cache.ClustersOfClass(ctx, client.ObjectKeyFromObject(class))
		}),
		// A quota's use changes all the time. The timer of a Cluster that is over it finds when there is room again.
		c.on(&corev1.ResourceQuota{}, func(before, after client.Object) bool {
			return !equality.Semantic.DeepEqual(before.(*corev1.ResourceQuota).Status.Hard, after.(*corev1.ResourceQuota).Status.Hard)
		}, func(ctx context.Context, quota client.Object) ([]client.ObjectKey, error) {
			return c.clustersWhere(ctx, quota.GetNamespace(), func(*clusterv1.Cluster) bool { return true })
		}),
	)
}

func (c *consistent) follow(kind *kinds.Kind) error {
	return c.on(capi.New(kind.GroupVersionKind), editedOrAnnotated, func(ctx context.Context, owner client.Object) ([]client.ObjectKey, error) {
		cluster, err := c.Cache.ClusterOf(ctx, owner.(*fleet.Owner).Untyped())
		if cluster == nil {
			return nil, err
		}
		return []client.ObjectKey{client.ObjectKeyFromObject(cluster)}, nil
	})
}

func editedOrAnnotated(before, after client.Object) bool {
	return specChanged(before, after) || annotationsChanged(before, after)
}

// clusterChanged also sees Cluster API report on a topology, or on an infrastructure object that has come or gone.
func clusterChanged(before, after client.Object) bool {
	was, is := before.(*clusterv1.Cluster).Status, after.(*clusterv1.Cluster).Status
	return editedOrAnnotated(before, after) || !reflect.DeepEqual(was.FailureDomains, is.FailureDomains) ||
		slices.ContainsFunc([]string{rules.ConditionType, clusterv1.ClusterTopologyReconciledCondition, clusterv1.ClusterInfrastructureReadyCondition}, func(name string) bool {
			a, b := meta.FindStatusCondition(was.Conditions, name), meta.FindStatusCondition(is.Conditions, name)
			return (a == nil) != (b == nil) || a != nil && (a.Reason != b.Reason || a.ObservedGeneration != b.ObservedGeneration)
		})
}

// clusterAndRivals adds the Clusters that may have taken a reference from this one.
func (c *consistent) clusterAndRivals(ctx context.Context, cluster client.Object) ([]client.ObjectKey, error) {
	rivals, err := c.clustersWhere(ctx, cluster.GetNamespace(), func(other *clusterv1.Cluster) bool {
		condition := meta.FindStatusCondition(other.Status.Conditions, rules.ConditionType)
		return condition != nil && condition.Reason == string(rules.ReferenceTaken)
	})
	return append(rivals, client.ObjectKeyFromObject(cluster)), err
}

func (c *consistent) clustersWhere(ctx context.Context, namespace string, matches func(*clusterv1.Cluster) bool) (keys []client.ObjectKey, _ error) {
	clusters, err := c.Cache.ClustersIn(ctx, namespace)
	for _, cluster := range clusters {
		if matches(cluster) {
			keys = append(keys, client.ObjectKeyFromObject(cluster))
		}
	}
	return keys, err
}

// on judges the Clusters that an object affects, when it comes, goes, or has an update that matters.
func (c *consistent) on(object client.Object, matters func(before, after client.Object) bool, affected func(context.Context, client.Object) ([]client.ObjectKey, error)) error {
	changed := func(ctx context.Context, queue clusterQueue, object client.Object) {
		keys, err := affected(ctx, object)
		if err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "Could not find the Clusters that a change affects", "name", object.GetName())
		}
		for _, key := range keys {
			queue.AddAfter(key, applyDebounce)
		}
	}
	return c.controller.Watch(source.TypedKind(c.Cache, object, handler.TypedFuncs[client.Object, client.ObjectKey]{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, queue clusterQueue) {
			if !e.IsInInitialList {
				changed(ctx, queue, e.Object)
			} else if _, isCluster := e.Object.(*clusterv1.Cluster); isCluster {
				queue.Add(client.ObjectKeyFromObject(e.Object))
			}
		},
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, queue clusterQueue) {
			if e.ObjectOld.GetUID() != e.ObjectNew.GetUID() || matters(e.ObjectOld, e.ObjectNew) {
				changed(ctx, queue, e.ObjectNew)
			}
		},
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, queue clusterQueue) { changed(ctx, queue, e.Object) },
	}))
}

func (c *consistent) Reconcile(ctx context.Context, key client.ObjectKey) (ctrl.Result, error) {
	ctx = ctrl.LoggerInto(ctx, ctrl.LoggerFrom(ctx, "namespace", key.Namespace, "name", key.Name))
	cluster := &clusterv1.Cluster{}
	if err := c.Cache.Get(ctx, key, cluster); apierrors.IsNotFound(err) || cluster.DeletionTimestamp != nil {
		c.Publisher.Forget(capi.Cluster, key, rules.ConditionType)
		c.backOff.Forget(key)
		return ctrl.Result{}, nil
	} else if err != nil {
		return ctrl.Result{}, err
	}
	report := rules.Cluster(ctx, c.Cache.Objects(c.Live), key.Namespace, key.Name)
	if len(report.Findings) > 0 {
		report = rules.Cluster(ctx, c.Cache.FreshObjects(c.Live, math.MaxInt), key.Namespace, key.Name)
	}
	standing := policy.StandingOf(report.Findings, cluster, c.ServerTime())
	condition, decided := standing.Condition()
	for _, skipped := range report.Skipped {
		if !apierrors.IsForbidden(skipped.Err) {
			return ctrl.Result{}, skipped.Err
		}
		_, why := preflight.Explain(skipped.Err)
		condition.Message = strings.TrimSpace(fmt.Sprintf("%s\n* %s was not checked: %s", condition.Message, skipped.Reason, why))
	}
	if decided {
		err := c.Publisher.Publish(ctx, conditions.Target{Kind: capi.Cluster, Object: cluster, Conditions: cluster.Status.Conditions}, condition)
		// The write that got in between may be one that no trigger sees.
		if apierrors.IsConflict(err) {
			return ctrl.Result{RequeueAfter: applyDebounce}, nil
		} else if err != nil {
			return ctrl.Result{}, err
		}
	}

	if len(report.Findings)+len(report.Skipped) == 0 {
		c.backOff.Forget(key)
		return ctrl.Result{RequeueAfter: wait.Jitter(recheck/2, 1), Priority: new(handler.LowPriority)}, nil
	}
	next := ctrl.Result{RequeueAfter: c.backOff.When(key)}
	for _, f := range standing.Pending {
		next.RequeueAfter = min(next.RequeueAfter, c.until(f.GraceEnds))
	}
	return next, nil
}
