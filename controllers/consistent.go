package controllers

import (
	"context"
	"fmt"
	"math"
	"reflect"
	"strings"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/internal/server/conditions"
	"github.com/capiguard/capiguard/preflight"
)

// consistent publishes SpecConsistent on Clusters.
type consistent struct {
	loop
	// queue is nil until this replica leads.
	queue atomic.Pointer[queue]
}

func (c *consistent) setup(mgr ctrl.Manager) error {
	if err := c.start(mgr, "spec-consistent", c, controllerOptions{}); err != nil {
		return err
	}
	if err := c.onStart(func(_ context.Context, q queue) { c.queue.Store(&q) }); err != nil {
		return err
	}
	return c.on(
		trigger{object: &clusterv1.Cluster{}, matters: clusterChanged, affected: clusterItself, pace: debounced, atStart: true},
		trigger{object: &clusterv1.Cluster{}, matters: clusterChanged, affected: c.rivals, pace: debounced},
		trigger{object: &clusterv1.MachinePool{}, matters: editedOrAnnotated, affected: clusterOfPool, pace: debounced},
		trigger{object: &clusterv1.MachineHealthCheck{}, matters: editedOrAnnotated, affected: clusterOfHealthCheck, pace: debounced},
		// Only whether a class exists matters.
		trigger{object: &clusterv1.ClusterClass{}, matters: func(_, _ client.Object) bool { return false }, affected: c.users, pace: debounced},
		trigger{object: &corev1.ResourceQuota{}, matters: limitsChanged, affected: c.neighbours, pace: debounced},
	)
}

func (c *consistent) follow(kind *kinds.Kind) error {
	return c.on(trigger{object: capi.New(kind.GroupVersionKind), matters: editedOrAnnotated, affected: c.clusterOfOwner, pace: debounced})
}

// judgeClustersOf may do nothing before the controller starts, which then judges every Cluster.
func (c *consistent) judgeClustersOf(owners []*fleet.Owner) {
	for _, owner := range owners {
		if q := c.queue.Load(); q != nil {
			debounced(*q, []graph.Key{graph.ClusterKey(owner.Namespace, owner.Cluster)})
		}
	}
}

// clusterChanged also sees Cluster API report on a topology, or on an infrastructure object that has come or gone.
func clusterChanged(before, after client.Object) bool {
	was, is := before.(*clusterv1.Cluster).Status, after.(*clusterv1.Cluster).Status
	for _, name := range []string{
		rules.ConditionType, clusterv1.ClusterTopologyReconciledCondition, clusterv1.ClusterInfrastructureReadyCondition,
	} {
		a, b := meta.FindStatusCondition(was.Conditions, name), meta.FindStatusCondition(is.Conditions, name)
		if (a == nil) != (b == nil) || a != nil && (a.Reason != b.Reason || a.ObservedGeneration != b.ObservedGeneration) {
			return true
		}
	}
	return editedOrAnnotated(before, after) || !reflect.DeepEqual(was.FailureDomains, is.FailureDomains)
}

// limitsChanged leaves out a quota's use, which changes all the time. The timer of a Cluster that is over it finds when there is room.
func limitsChanged(before, after client.Object) bool {
	return !equality.Semantic.DeepEqual(before.(*corev1.ResourceQuota).Status.Hard, after.(*corev1.ResourceQuota).Status.Hard)
}

func clusterOfPool(_ context.Context, pool client.Object) ([]graph.Key, error) {
	return []graph.Key{graph.ClusterKey(pool.GetNamespace(), pool.(*clusterv1.MachinePool).Spec.ClusterName)}, nil
}

func clusterOfHealthCheck(_ context.Context, check client.Object) ([]graph.Key, error) {
	return []graph.Key{graph.ClusterKey(check.GetNamespace(), check.(*clusterv1.MachineHealthCheck).Spec.ClusterName)}, nil
}

// rivals are the Clusters from which this one may have taken a reference.
func (c *consistent) rivals(ctx context.Context, cluster client.Object) ([]graph.Key, error) {
	return c.clustersWhere(ctx, cluster.GetNamespace(), func(other *clusterv1.Cluster) bool {
		condition := meta.FindStatusCondition(other.Status.Conditions, rules.ConditionType)
		return condition != nil && condition.Reason == string(rules.ReferenceTaken)
	})
}

func (c *consistent) users(ctx context.Context, class client.Object) ([]graph.Key, error) {
	key := client.ObjectKeyFromObject(class)
	return c.clustersWhere(ctx, metav1.NamespaceAll, func(cluster *clusterv1.Cluster) bool { return cluster.GetClassKey() == key })
}

func (c *consistent) neighbours(ctx context.Context, object client.Object) ([]graph.Key, error) {
	return c.clustersWhere(ctx, object.GetNamespace(), func(*clusterv1.Cluster) bool { return true })
}

func (c *consistent) clustersWhere(ctx context.Context, namespace string, keep func(*clusterv1.Cluster) bool) (keys []graph.Key, _ error) {
	clusters, err := c.Cache.Clusters(ctx, namespace)
	for _, cluster := range clusters {
		if keep(cluster) {
			keys = append(keys, graph.ClusterKey(cluster.Namespace, cluster.Name))
		}
	}
	return keys, err
}

func (c *consistent) Reconcile(ctx context.Context, key graph.Key) (ctrl.Result, error) {
	cluster, err := c.cachedCluster(ctx, key, rules.ConditionType)
	if cluster == nil {
		return ctrl.Result{}, err
	}
	report := rules.Cluster(ctx, c.Cache.Objects(c.Live, 0), key.Namespace, key.Name)
	if len(report.Findings) > 0 {
		report = rules.Cluster(ctx, c.Cache.Objects(c.Live, math.MaxInt), key.Namespace, key.Name)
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
		err = c.Publisher.Publish(ctx, conditions.OnCluster(cluster), condition)
	}
	switch {
	case apierrors.IsConflict(err): // The write that got in between may be one that no trigger sees.
		return ctrl.Result{RequeueAfter: applyDebounce}, nil
	case err != nil:
		return ctrl.Result{}, err
	case len(report.Findings)+len(report.Skipped) == 0:
		return c.atRest(key), nil
	}
	next := ctrl.Result{RequeueAfter: c.backOff.When(key)}
	for _, f := range standing.Pending {
		next.RequeueAfter = min(next.RequeueAfter, c.until(f.GraceEnds))
	}
	return next, nil
}
