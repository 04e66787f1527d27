package controllers

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/internal/server/conditions"
	"github.com/capiguard/capiguard/preflight"
)

const (
	// machineOwnerIndex finds Machines by the kind and name of their controller.
	machineOwnerIndex = "controller"
	// trailAfter spares the API server the reads for a control plane that is making progress.
	trailAfter = 15 * time.Second
	// maxTrailed is how many Machines are followed. A control plane makes one at a time.
	maxTrailed = 3
	// maxTrailInterval bounds the time between two looks at objects that no watch follows.
	maxTrailInterval = 5 * time.Minute
)

// converged publishes ControlPlaneConverged. It reads the cache, and live only what can explain a delay.
type converged struct {
	loop
	leases leaseWatch
	// firstSeenDisagreeing holds a time for each control plane whose counters are not its Machines'.
	firstSeenDisagreeing sync.Map
}

func (c *converged) setup(ctx context.Context, mgr ctrl.Manager) (err error) {
	c.leases.now = c.ServerTime
	c.leases.client, err = coordinationclient.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err := errors.Join(err, c.start(mgr, "control-plane-converged", c, controllerOptions{})); err != nil {
		return err
	}
	byOwner := func(machine client.Object) []string { return []string{graph.ControllerOf(machine).String()} }
	return errors.Join(
		c.Cache.IndexField(ctx, &clusterv1.Machine{}, machineOwnerIndex, byOwner),
		c.onStart(func(ctx context.Context, q queue) {
			c.Publisher.OnInMemoryChange(q.Add)
			c.leases.start(ctx, func() {
				owners, _ := c.Cache.Owners(ctx, metav1.NamespaceAll) // It fails only when we are stopping.
				atOnce(q, keysWhere(owners, isControlPlane))
			})
		}),
		c.on(
			trigger{object: &clusterv1.Machine{}, matters: anyChange, affected: controlPlaneOfMachine, pace: atOnce, atStart: true},
			trigger{object: &clusterv1.Cluster{}, matters: anyChange, affected: c.controlPlanesOf, pace: atOnce},
		),
	)
}

// follow judges the owners of a kind, if they are control planes.
func (c *converged) follow(kind *kinds.Kind) error {
	if kind.Role != kinds.ControlPlane {
		return nil
	}
	return c.on(trigger{object: capi.New(kind.GroupVersionKind), matters: anyChange, affected: ownerItself, pace: atOnce, atStart: true})
}

func controlPlaneOfMachine(_ context.Context, machine client.Object) ([]graph.Key, error) {
	if key := graph.ControllerOf(machine); kinds.Preferred(key.GroupKind) != nil && graph.IsControlPlane(key.GroupKind) {
		return []graph.Key{key}, nil
	}
	return nil, nil
}

func (c *converged) controlPlanesOf(ctx context.Context, cluster client.Object) ([]graph.Key, error) {
	owners, err := c.Cache.Members(ctx, cluster.(*clusterv1.Cluster))
	return keysWhere(owners, isControlPlane), err
}

func isControlPlane(owner *fleet.Owner) bool { return graph.IsControlPlane(owner.Key().GroupKind) }

func (c *converged) Reconcile(ctx context.Context, key graph.Key) (next ctrl.Result, _ error) {
	cached, err := c.Cache.Owner(ctx, key)
	if err != nil {
		return next, err
	}
	if cached == nil {
		return next, c.withdraw(ctx, key)
	}
	owner := cached.Untyped()
	evidence, err := c.gather(ctx, key, owner)
	if err != nil {
		return next, err
	}

	verdict := convergence.Judge(owner, evidence)
	if verdict.Reason.Status() == metav1.ConditionFalse && verdict.Reason != convergence.Deleting {
		next.RequeueAfter = c.followTrail(ctx, key.Namespace, verdict, &evidence)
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
	err = ignoreConflict(c.Publisher.Publish(ctx, conditions.OnOwner(owner), verdict.Condition()))
	if err = errors.Join(err, c.publishOnCluster(ctx, owner, evidence.Cluster, verdict)); err != nil {
		return ctrl.Result{}, err
	}
	return next, nil
}

func (c *converged) gather(ctx context.Context, key graph.Key, owner *unstructured.Unstructured) (e convergence.Evidence, err error) {
	if e.Cluster, err = c.Cache.ClusterOf(ctx, owner); err != nil {
		return e, err
	}
	var machines clusterv1.MachineList
	err = c.Cache.List(ctx, &machines, client.InNamespace(key.Namespace), client.MatchingFields{machineOwnerIndex: key.String()})
	e.Machines, e.ExpiredLeases, e.Admissible = machines.Items, *c.leases.expired.Load(), capi.Current(owner, preflight.ConditionType)
	if kept := c.Publisher.InMemory(key, preflight.ConditionType); kept != nil {
		e.Admissible = capi.IfCurrent(owner, kept)
	}
	if e.Cluster != nil && meta.IsStatusConditionFalse(e.Cluster.Status.Conditions, rules.ConditionType) && err == nil {
		e.Inconsistency, err = c.inconsistency(ctx, key, e.Cluster)
	}
	return e, err
}

// inconsistency is the first error that the rules find in a control plane, or "". Only one that the cache shows is confirmed live.
func (c *converged) inconsistency(ctx context.Context, key graph.Key, cluster *clusterv1.Cluster) (found string, _ error) {
	for _, freshReads := range []int{0, math.MaxInt} {
		report := rules.Blockers(ctx, c.Cache.Objects(c.Live, freshReads), key.Namespace, cluster.Name)
		for _, skipped := range report.Skipped {
			if !apierrors.IsForbidden(skipped.Err) {
				return "", skipped.Err
			}
		}
		if found = policy.StandingOf(report.Findings, cluster, c.ServerTime()).ErrorIn(key); found == "" {
			break
		}
	}
	return found, nil
}

// followTrail adds to the evidence what tells why a control plane is held up, and returns when to look again.
func (c *converged) followTrail(ctx context.Context, namespace string, verdict convergence.Verdict, e *convergence.Evidence) time.Duration {
	e.Now = c.ServerTime()
	underQuota := convergence.FullQuota(e.Admissible) != ""
	e.RoomMayFree = underQuota && fleet.RoomMayFree(ctx, c.Live, namespace)
	if e.Cluster != nil && verdict.Ready < verdict.Current {
		var checks clusterv1.MachineHealthCheckList
		e.HealthChecksRead = c.Cache.List(ctx, &checks, client.InNamespace(namespace), client.UnsafeDisableDeepCopy) == nil
		ofOthers := func(check clusterv1.MachineHealthCheck) bool { return check.Spec.ClusterName != e.Cluster.Name }
		e.HealthChecks = slices.DeleteFunc(checks.Items, ofOthers)
	}
	trail, waited := fleet.TrailOf(e.Cluster, e.Machines, maxTrailed), e.Now.Sub(verdict.Since)
	if len(trail) == 0 && !underQuota {
		return 0
	}
	if waited >= trailAfter {
		e.Objects, _ = fleet.ReadAll(ctx, c.Live, namespace, trail) // Cluster API's summary stands in for what cannot be read.
	}
	return min(max(waited/4, trailAfter/3), maxTrailInterval)
}

// publishOnCluster copies a control plane's verdict to its Cluster, which may be nil. With a ClusterClass,
// the Cluster is the only object in Git, and so the only one that a GitOps health check sees.
func (c *converged) publishOnCluster(
	ctx context.Context, owner *unstructured.Unstructured, cluster *clusterv1.Cluster, verdict convergence.Verdict,
) error {
	if cluster == nil || cluster.Spec.ControlPlaneRef != capi.RefTo(owner) {
		return nil
	}
	if topology := cluster.Spec.Topology; topology.IsDefined() && verdict.Reason == convergence.Converged {
		// Until the topology controller has acted, the control plane says nothing about this generation of the Cluster.
		if capi.CurrentOf(cluster, cluster.Status.Conditions, clusterv1.ClusterTopologyReconciledCondition) == nil {
			return nil
		}
		if !capi.SameVersion(capi.KubernetesVersion(owner), topology.Version) {
			verdict.Reason, verdict.Cause = convergence.RollingOut, "the topology has yet to give the control plane "+topology.Version
		}
	}
	return ignoreConflict(c.Publisher.Publish(ctx, conditions.OnCluster(cluster), verdict.Condition()))
}

// withdraw removes the verdict on a control plane that is gone, from its Cluster too.
func (c *converged) withdraw(ctx context.Context, key graph.Key) error {
	c.Publisher.Forget(key, convergence.ConditionType)
	c.firstSeenDisagreeing.Delete(key)
	gone := capi.New(key.WithVersion(""))
	gone.SetNamespace(key.Namespace)
	gone.SetName(key.Name)
	cluster, err := c.Cache.ClusterOf(ctx, gone)
	if cluster == nil {
		return err
	}
	return ignoreConflict(c.Publisher.Publish(ctx, conditions.OnCluster(cluster), metav1.Condition{Type: convergence.ConditionType}))
}
