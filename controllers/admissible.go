package controllers

import (
	"context"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/server/conditions"
	"github.com/capiguard/capiguard/preflight"
)

const (
	// recheck catches what no watch shows, such as a policy's parameters.
	recheck = time.Hour
	// firstRetry and lastRetry bound the back-off with which an owner that is not admitted is probed again.
	firstRetry, lastRetry = 2 * time.Second, 5 * time.Minute
)

// ownerKey names an owner of any kind.
type ownerKey struct {
	kind schema.GroupVersionKind
	client.ObjectKey
}

func keyOf(owner client.Object) ownerKey {
	return ownerKey{owner.GetObjectKind().GroupVersionKind(), client.ObjectKeyFromObject(owner)}
}

// admissible publishes MachinesAdmissible on owners.
type admissible struct {
	Options
	limiter     *rate.Limiter
	backOff     workqueue.TypedRateLimiter[ownerKey]
	controller  controller.TypedController[ownerKey]
	templates   *templateWatches
	probeScopes probeScopes
}

func (a *admissible) setup(mgr ctrl.Manager) (err error) {
	a.probeScopes.infrastructureOnly = map[ownerKey]bool{}
	a.backOff = workqueue.NewTypedItemExponentialFailureRateLimiter[ownerKey](firstRetry, lastRetry)
	if a.templates, err = newTemplateWatches(mgr, a.Cache, a.probeScopes.markAllClones); err != nil {
		return err
	}
	a.controller, err = controller.NewTyped("machines-admissible", mgr, controller.TypedOptions[ownerKey]{
		Reconciler: a,
		// Enough that a few owners behind a webhook that hangs do not hold up the rest.
		MaxConcurrentReconciles: 8,
		RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[ownerKey](time.Second, 30*time.Second),
	})
	if err != nil {
		return err
	}
	return a.watch()
}

func (a *admissible) Reconcile(ctx context.Context, key ownerKey) (ctrl.Result, error) {
	ctx = ctrl.LoggerInto(ctx, ctrl.LoggerFrom(ctx, "kind", key.kind.Kind, "namespace", key.Namespace, "name", key.Name))
	infrastructureOnly := a.probeScopes.take(key)
	if infrastructureOnly && a.UnthrottledAfterPolicyChange {
		if result, settled := a.probeInfrastructureOnly(ctx, key); settled {
			return a.nextLook(key, result), nil
		}
	}
	if err := a.limiter.Wait(ctx); err != nil {
		return ctrl.Result{}, err
	}
	// The cache's copy lacks the inline bootstrap configuration.
	owner := capi.New(key.kind)
	if err := a.Live.Get(ctx, key.ObjectKey, owner); apierrors.IsNotFound(err) || owner.GetDeletionTimestamp() != nil || err == nil && capi.KindOf(owner) == nil {
		a.Publisher.Forget(key.kind, key.ObjectKey, preflight.ConditionType)
		a.backOff.Forget(key)
		return ctrl.Result{}, nil
	} else if err != nil {
		return ctrl.Result{}, err
	}
	cluster, err := a.Cache.ClusterOf(ctx, owner)
	if err != nil {
		return ctrl.Result{}, err
	}
	a.templates.ensure(ctx, capi.TemplateRefs(owner))
	result := a.Checker.Check(ctx, preflight.Subject{Owner: owner, Cluster: cluster})
	if ctx.Err() != nil {
		return ctrl.Result{}, nil // We are stopping, which says nothing about the owner.
	}
	graceEnds, err := a.publish(ctx, owner, cluster, result)
	if err != nil {
		return ctrl.Result{}, err
	}
	if !graceEnds.IsZero() {
		return ctrl.Result{RequeueAfter: a.until(graceEnds)}, nil
	}
	return a.nextLook(key, result), nil
}

func (a *admissible) nextLook(key ownerKey, result preflight.Result) ctrl.Result {
	if result.Verdict() != preflight.Admitted {
		return ctrl.Result{Priority: new(handler.LowPriority), RequeueAfter: a.backOff.When(key)}
	}
	a.backOff.Forget(key)
	// The jitter spreads a fleet that was judged at start-up over the second half of the hour.
	return ctrl.Result{Priority: new(handler.LowPriority), RequeueAfter: wait.Jitter(recheck/2, 1)}
}

// publish writes a result on the very owner that it read. So it never overwrites
// a refusal that it has not seen, and never misses a template that the owner has
// just moved away from. Cluster API's own status writes often get in between,
// and are no reason to probe again.
func (a *admissible) publish(ctx context.Context, judged *unstructured.Unstructured, cluster *clusterv1.Cluster, result preflight.Result) (graceEnds time.Time, _ error) {
	owner := judged
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		if owner == nil {
			owner = capi.New(judged.GroupVersionKind())
			if err := a.Live.Get(ctx, client.ObjectKeyFromObject(judged), owner); err != nil {
				return client.IgnoreNotFound(err)
			}
			if !capi.SameSpec(owner, judged) {
				return nil // That change is judged next.
			}
		}
		target := conditions.Target{Kind: owner.GroupVersionKind(), Object: owner, Conditions: capi.Conditions(owner)}
		var condition metav1.Condition
		condition, graceEnds = policy.Admissible(result, owner, cluster, a.ServerTime())
		owner = nil
		return a.Publisher.Publish(ctx, target, condition)
	})
	return graceEnds, err
}
