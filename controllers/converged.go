package controllers

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/util/workqueue"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/server/conditions"
)

// machineOwnerIndex finds Machines by the name of their controller.
const machineOwnerIndex = "controller"

// converged publishes ControlPlaneConverged. It reads only the cache.
type converged struct {
	Options
	leases leaseWatch
	// disagreeingSince holds a time for each control plane whose counters are not its Machines'.
	disagreeingSince sync.Map
}

func (c *converged) setup(ctx context.Context, mgr ctrl.Manager) (err error) {
	c.leases.now = c.ServerTime
	if c.leases.client, err = coordinationclient.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient()); err != nil {
		return err
	}
	if err := c.Cache.IndexField(ctx, &clusterv1.Machine{}, machineOwnerIndex, func(machine client.Object) []string {
		if owner := metav1.GetControllerOfNoCopy(machine); owner != nil && owner.Kind == capi.KCP.Kind {
			return []string{owner.Name}
		}
		return nil
	}); err != nil {
		return err
	}
	return ctrl.NewControllerManagedBy(mgr).
		Named("control-plane-converged").
		For(fleet.Watched(capi.KCP)).
		Owns(&clusterv1.Machine{}).
		Watches(&clusterv1.Cluster{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, cluster client.Object) []ctrl.Request {
			ref := cluster.(*clusterv1.Cluster).Spec.ControlPlaneRef
			if ref.GroupKind() != capi.KCP.GroupKind() {
				return nil
			}
			return []ctrl.Request{{NamespacedName: client.ObjectKey{Namespace: cluster.GetNamespace(), Name: ref.Name}}}
		})).
		WatchesRawSource(source.Func(func(ctx context.Context, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
			c.leases.start(ctx, func() { c.enqueueAll(ctx, queue) })
			return nil
		})).
		WithOptions(retrySoon()).
		Complete(c)
}

func (c *converged) enqueueAll(ctx context.Context, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) {
	owners, err := c.Cache.Owners(ctx, metav1.NamespaceAll)
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Could not list control planes")
	}
	for _, owner := range owners {
		if owner.Kind == capi.KCP.Kind {
			queue.Add(ctrl.Request{NamespacedName: client.ObjectKeyFromObject(owner)})
		}
	}
}

func (c *converged) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	owner, err := c.Cache.Owner(ctx, capi.KCP, request.NamespacedName)
	if err != nil {
		return ctrl.Result{}, err
	}
	if owner == nil {
		c.Publisher.Forget(capi.KCP, request.NamespacedName, convergence.ConditionType)
		c.disagreeingSince.Delete(request)
		return ctrl.Result{}, nil
	}
	kcp, errKCP := owner.ControlPlane()
	evidence, errEvidence := c.gather(ctx, owner)
	if err := errors.Join(errKCP, errEvidence); err != nil {
		return ctrl.Result{}, err
	}

	var next ctrl.Result
	verdict := convergence.ControlPlane(kcp, evidence)
	if verdict.Disagrees {
		evidence.DisagreedFor = c.disagreedFor(request, kcp)
		verdict, next.RequeueAfter = convergence.ControlPlane(kcp, evidence), max(0, convergence.StaleAfter-evidence.DisagreedFor)
	} else {
		c.disagreeingSince.Delete(request)
	}
	target := conditions.Target{Kind: capi.KCP, Object: kcp, Conditions: kcp.Status.Conditions}
	if err := ignoreConflict(c.Publisher.Publish(ctx, target, verdict.Condition())); err != nil {
		return ctrl.Result{}, err
	}
	return next, nil
}

func (c *converged) gather(ctx context.Context, kcp *fleet.Owner) (e convergence.Evidence, err error) {
	if e.Cluster, err = c.Cache.ClusterOfCached(ctx, kcp); err != nil {
		return e, err
	}
	if kcp.Admissible != nil && kcp.Admissible.ObservedGeneration == kcp.Generation {
		e.Admissible = kcp.Admissible
	}
	var machines clusterv1.MachineList
	err = c.Cache.List(ctx, &machines, client.InNamespace(kcp.Namespace), client.MatchingFields{machineOwnerIndex: kcp.Name})
	e.Machines, e.ExpiredLeases = machines.Items, *c.leases.expired.Load()
	return e, err
}

func (c *converged) disagreedFor(request ctrl.Request, kcp *controlplanev1.KubeadmControlPlane) time.Duration {
	start := time.Now()
	// A new leader goes on from where the last one stopped.
	if last := meta.FindStatusCondition(kcp.Status.Conditions, convergence.ConditionType); last != nil && last.Reason == string(convergence.StatusStale) {
		start = start.Add(-convergence.StaleAfter)
	}
	since, _ := c.disagreeingSince.LoadOrStore(request, start)
	return time.Since(since.(time.Time))
}
