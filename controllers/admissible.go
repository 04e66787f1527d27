package controllers

import (
	"context"
	"errors"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/retry"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/server/conditions"
	"github.com/capiguard/capiguard/preflight"
)

// admissible publishes MachinesAdmissible on owners.
type admissible struct {
	loop
	// onBootstrapChange is told of the owners of a bootstrap template that comes, goes or changes.
	onBootstrapChange func([]*fleet.Owner)
	limiter           *rate.Limiter
	templates         templateWatches
	scopes            probeScopes
}

func (a *admissible) setup(mgr ctrl.Manager) error {
	a.limiter = rate.NewLimiter(rate.Limit(a.OwnersPerSecond), max(1, int(a.OwnersPerSecond)))
	a.scopes.infrastructureOnly = map[graph.Key]bool{}
	// Enough that a few owners behind a webhook that hangs do not hold up the rest.
	options := controllerOptions{MaxConcurrentReconciles: 8, RateLimiter: backOff(time.Second, 30*time.Second)}
	if err := a.start(mgr, "machines-admissible", a, options); err != nil {
		return err
	}
	return errors.Join(a.watchTemplates(mgr), a.on(a.triggers()...))
}

func (a *admissible) Reconcile(ctx context.Context, key graph.Key) (ctrl.Result, error) {
	if infrastructureOnly := a.scopes.take(key); infrastructureOnly && a.UnthrottledAfterPolicyChange {
		if next, settled := a.probeInfrastructureOnly(ctx, key); settled {
			return next, nil
		}
	}
	if err := a.limiter.Wait(ctx); err != nil {
		return ctrl.Result{}, err
	}
	owner, err := a.liveOwner(ctx, key)
	if err != nil {
		return ctrl.Result{}, err
	}
	if owner == nil {
		a.Publisher.Forget(key, preflight.ConditionType)
		a.backOff.Forget(key)
		return ctrl.Result{}, nil
	}
	cluster, err := a.Cache.ClusterOf(ctx, owner)
	if err != nil {
		return ctrl.Result{}, err
	}
	a.templates.ensure(ctx, a.Cache, capi.TemplateRefs(owner))
	result := a.Checker.Check(ctx, preflight.Subject{Owner: owner, Cluster: cluster})
	if ctx.Err() != nil {
		return ctrl.Result{}, nil // We are stopping, which says nothing about the owner.
	}
	return a.publish(ctx, owner, cluster, result)
}

// liveOwner has the inline bootstrap configuration, which the cache lacks. It is nil if it is gone, going, or no owner.
func (a *admissible) liveOwner(ctx context.Context, key graph.Key) (*unstructured.Unstructured, error) {
	if kinds.Preferred(key.GroupKind) == nil {
		return nil, nil
	}
	owner, err := capi.GetRef(ctx, a.Live, key.Namespace, key.Ref())
	if err != nil || owner.GetDeletionTimestamp() != nil || capi.KindOf(owner) == nil {
		return nil, client.IgnoreNotFound(err)
	}
	return owner, nil
}

// probeInfrastructureOnly probes just the infrastructure machine of an owner whose other clones are known
// to be admitted, and reports whether that has settled it. The owner comes from the cache: if
// that is behind, the write of the condition fails on its resource version.
func (a *admissible) probeInfrastructureOnly(ctx context.Context, key graph.Key) (next ctrl.Result, settled bool) {
	cached, _ := a.Cache.Owner(ctx, key)
	if cached == nil || cached.DeletionTimestamp != nil {
		return next, false
	}
	owner := cached.Untyped()
	cluster, err := a.Cache.ClusterOf(ctx, owner)
	if known := capi.IfCurrent(cached, cached.Admissible); err != nil || known == nil || known.Status != metav1.ConditionTrue {
		return next, false
	}
	result := a.Checker.Check(ctx, preflight.Subject{Owner: owner, Cluster: cluster, Roles: []preflight.Role{preflight.Infrastructure}})
	if result.Verdict() == preflight.Unchecked {
		return next, false
	}
	next, err = a.publish(ctx, owner, cluster, result)
	return next, err == nil
}

// publish writes a result on the very owner that it read, and says when to look again. So it never overwrites
// a refusal that it has not seen, and never misses a template that the owner has just moved away from.
// Cluster API's own status writes often get in between, and are no reason to probe again.
func (a *admissible) publish(
	ctx context.Context, judged *unstructured.Unstructured, cluster *clusterv1.Cluster, result preflight.Result,
) (ctrl.Result, error) {
	key, owner := graph.KeyOf(judged), judged
	var graceEnds time.Time
	err := capi.Retry(retry.DefaultRetry, apierrors.IsConflict, func() (err error) {
		if owner == nil {
			if owner, err = a.liveOwner(ctx, key); owner == nil || !capi.SameSpec(owner, judged) {
				return err // That change is judged next.
			}
		}
		var condition metav1.Condition
		condition, graceEnds = policy.Admissible(result, owner, cluster, a.ServerTime())
		err, owner = a.Publisher.Publish(ctx, conditions.OnOwner(owner), condition), nil
		return err
	})
	switch {
	case err != nil:
		return ctrl.Result{}, err
	case !graceEnds.IsZero():
		return ctrl.Result{RequeueAfter: a.until(graceEnds)}, nil
	case result.Verdict() != preflight.Admitted:
		return ctrl.Result{Priority: new(handler.LowPriority), RequeueAfter: a.backOff.When(key)}, nil
	default:
		return a.atRest(key), nil
	}
}
