package controllers

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/server/conditions"
	"github.com/capiguard/capiguard/preflight"
)

// machineOwnerIndex finds Machines by the kind and name of their controller.
const machineOwnerIndex = "controller"

// converged publishes ControlPlaneConverged. It reads the cache, and live only what can explain a delay.
type converged struct {
	Options
	controller controller.TypedController[ownerKey]
	leases     leaseWatch
	// firstSeenDisagreeing holds a time for each control plane whose counters are not its Machines'.
	firstSeenDisagreeing sync.Map
}

func (c *converged) setup(ctx context.Context, mgr ctrl.Manager) (err error) {
	c.leases.now = c.ServerTime
	if c.leases.client, err = coordinationclient.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient()); err != nil {
		return err
	}
	if err := c.Cache.IndexField(ctx, &clusterv1.Machine{}, machineOwnerIndex, func(machine client.Object) []string {
		if owner := metav1.GetControllerOfNoCopy(machine); owner != nil {
			return []string{owner.Kind + "/" + owner.Name}
		}
		return nil
	}); err != nil {
		return err
	}
	c.controller, err = builder.TypedControllerManagedBy[ownerKey](mgr).
		Named("control-plane-converged").
		Watches(&clusterv1.Machine{}, handler.TypedEnqueueRequestsFromMapFunc(controlPlaneOfMachine)).
		Watches(&clusterv1.Cluster{}, handler.TypedEnqueueRequestsFromMapFunc(func(ctx context.Context, cluster client.Object) []ownerKey {
			return controlPlanesAmong(c.Cache.Members(ctx, cluster.(*clusterv1.Cluster)))
		})).
		WatchesRawSource(source.TypedFunc[ownerKey](func(ctx context.Context, queue ownerQueue) error {
			c.Publisher.OnInMemoryChange(func(target conditions.Target) { queue.Add(keyOf(target.Object)) })
			c.leases.start(ctx, func() {
				for _, key := range controlPlanesAmong(c.Cache.Owners(ctx, metav1.NamespaceAll)) {
					queue.Add(key)
				}
			})
			return nil
		})).
		WithOptions(retrySoon[ownerKey]()).
		Build(c)
	return err
}

// follow judges the owners of a kind, if they are control planes.
func (c *converged) follow(kind *kinds.Kind) error {
	if kind.Role != kinds.ControlPlane {
		return nil
	}
	itself := handler.TypedEnqueueRequestsFromMapFunc(func(_ context.Context, owner client.Object) []ownerKey { return []ownerKey{keyOf(owner)} })
	return c.controller.Watch(source.TypedKind[client.Object](c.Cache, capi.New(kind.GroupVersionKind), itself))
}

func controlPlaneOfMachine(_ context.Context, machine client.Object) []ownerKey {
	if ref := metav1.GetControllerOfNoCopy(machine); ref != nil {
		if kind := kinds.Preferred(schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()); kind != nil && kind.Role == kinds.ControlPlane {
			return []ownerKey{{kind.GroupVersionKind, client.ObjectKey{Namespace: machine.GetNamespace(), Name: ref.Name}}}
		}
	}
	return nil
}

func controlPlanesAmong(owners []*fleet.Owner, err error) (keys []ownerKey) {
	if err != nil {
		ctrl.Log.Error(err, "Could not find the control planes that a change affects")
	}
	for _, owner := range owners {
		if kinds.Of(owner.GroupVersionKind()).Role == kinds.ControlPlane {
			keys = append(keys, keyOf(owner))
		}
	}
	return keys
}

func (c *converged) Reconcile(ctx context.Context, key ownerKey) (ctrl.Result, error) {
	ctx = ctrl.LoggerInto(ctx, ctrl.LoggerFrom(ctx, "kind", key.kind.Kind, "namespace", key.Namespace, "name", key.Name))
	cached, err := c.Cache.Owner(ctx, key.Namespace, capi.Ref{APIGroup: key.kind.Group, Kind: key.kind.Kind, Name: key.Name})
	if err != nil {
		return ctrl.Result{}, err
	}
	if cached == nil {
		c.Publisher.Forget(key.kind, key.ObjectKey, convergence.ConditionType)
		c.firstSeenDisagreeing.Delete(key)
		return ctrl.Result{}, c.withdrawFromCluster(ctx, key)
	}
	owner := cached.Untyped()
	evidence, err := c.gather(ctx, owner)
	if err != nil {
		return ctrl.Result{}, err
	}

	var next ctrl.Result
	verdict := convergence.Judge(owner, evidence)
	if verdict.Reason.Status() == metav1.ConditionFalse && verdict.Reason != convergence.Deleting {
		next.RequeueAfter = c.followTrail(ctx, owner, verdict, &evidence)
		verdict = convergence.Judge(owner, evidence)
	}
	if verdict.Disagrees {
		now := c.ServerTime()
		firstSeen, _ := c.firstSeenDisagreeing.LoadOrStore(key, now)
		evidence.DisagreedFor = policy.DisagreedFor(owner, evidence.Machines, firstSeen.(time.Time), now)
		verdict = convergence.Judge(owner, evidence)
		if stale := convergence.StaleAfter - evidence.DisagreedFor; stale > 0 {
			next.RequeueAfter = min(stale, cmp.Or(next.RequeueAfter, stale))
		}
	} else {
		c.firstSeenDisagreeing.Delete(key)
	}
	target := conditions.Target{Kind: key.kind, Object: owner, Conditions: capi.Conditions(owner)}
	if err := errors.Join(ignoreConflict(c.Publisher.Publish(ctx, target, verdict.Condition())), c.publishOnCluster(ctx, owner, evidence.Cluster, verdict)); err != nil {
		return ctrl.Result{}, err
	}
	return next, nil
}

func (c *converged) gather(ctx context.Context, owner *unstructured.Unstructured) (e convergence.Evidence, err error) {
	if e.Cluster, err = c.Cache.ClusterOf(ctx, owner); err != nil {
		return e, err
	}
	var machines clusterv1.MachineList
	err = c.Cache.List(ctx, &machines, client.InNamespace(owner.GetNamespace()), client.MatchingFields{machineOwnerIndex: owner.GetKind() + "/" + owner.GetName()})
	e.Machines, e.ExpiredLeases, e.Admissible = machines.Items, *c.leases.expired.Load(), capi.Current(owner, preflight.ConditionType)
	if kept := c.Publisher.InMemory(owner.GetKind(), client.ObjectKeyFromObject(owner), preflight.ConditionType); kept != nil {
		e.Admissible = capi.IfCurrent(owner, kept)
	}
	return e, err
}
