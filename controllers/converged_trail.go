package controllers

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/fleet"
)

const (
	// trailAfter spares the API server the reads for a control plane that is making progress.
	trailAfter = 15 * time.Second
	// maxTrailed is how many Machines are followed. A control plane makes one at a time.
	maxTrailed = 3
	// maxTrailInterval bounds the time between two looks at objects that no watch follows.
	maxTrailInterval = 5 * time.Minute
)

// followTrail adds to the evidence what tells why a control plane is held up, and returns when to look again.
func (c *converged) followTrail(ctx context.Context, owner *unstructured.Unstructured, verdict convergence.Verdict, e *convergence.Evidence) time.Duration {
	e.Now = c.ServerTime()
	underQuota := convergence.FullQuota(e.Admissible) != ""
	if underQuota {
		e.RoomMayFree = fleet.RoomMayFree(ctx, c.Live, owner.GetNamespace())
	}
	var checks clusterv1.MachineHealthCheckList
	if e.Cluster != nil && verdict.Ready < verdict.Current && c.Cache.List(ctx, &checks, client.InNamespace(owner.GetNamespace()), client.UnsafeDisableDeepCopy) == nil {
		e.HealthChecksRead = true
		e.HealthChecks = slices.DeleteFunc(checks.Items, func(check clusterv1.MachineHealthCheck) bool { return check.Spec.ClusterName != e.Cluster.Name })
	}
	trail, waited := fleet.TrailOf(e.Cluster, e.Machines, maxTrailed), e.Now.Sub(verdict.Since)
	if len(trail) == 0 && !underQuota {
		return 0
	}
	if waited >= trailAfter {
		e.Objects, _ = fleet.ReadAll(ctx, c.Live, owner.GetNamespace(), trail) // Cluster API's summary stands in for what cannot be read.
	}
	return min(max(waited/4, trailAfter/3), maxTrailInterval)
}
