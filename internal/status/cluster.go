package status

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/preflight"
)

func (s *Surveyor) judgeCluster(ctx context.Context, found *objects, m *members, whole bool) (Cluster, error) {
	c := Cluster{Namespace: m.Namespace, Name: m.Name, State: State{Status: metav1.ConditionTrue, Reason: convergence.Converged}, Owners: []Owner{}}
	j := &clusterJudge{Surveyor: s, found: found, members: m, whole: whole, standing: s.standingOf(ctx, found, m)}
	j.failure = j.judgeFailure(ctx)
	for _, object := range m.owners {
		o, err := j.owner(ctx, object)
		if err != nil {
			return c, err
		}
		c.Owners = append(c.Owners, o)
	}
	for _, pool := range found.pools[m.identity()] {
		c.Owners = append(c.Owners, j.pool(ctx, &pool))
	}
	if whole && m.cluster != nil {
		c.Owners = append(c.Owners, j.missingPools(ctx)...)
	}
	for _, o := range c.Owners {
		if o.urgency() < c.urgency() {
			c.State, c.Cause = o.State, o.Short+": "+o.Cause
		}
	}
	if whole && len(j.standing.Errors) > 0 && c.Reason != convergence.Blocked {
		c.State = j.clusterState(ctx, j.inconsistent(j.standing.Errors[0]))
	}
	if whole && j.failure.Reason == convergence.Blocked && yieldsToFailedTopology(c.Reason) {
		c.State = j.clusterState(ctx, j.failure)
	}
	if whole && m.cluster != nil && (c.Reason == convergence.Converged || c.Reason == convergence.Unchecked) {
		if v := j.beyondOwners(ctx); v.Cause != "" && (State{Reason: v.Reason}).urgency() < c.urgency() {
			c.State = j.clusterState(ctx, v)
		}
	}
	return c, nil
}

// beyondOwners judges the parts of a Cluster that have no row. It has no cause if they have converged.
func (j *clusterJudge) beyondOwners(ctx context.Context) convergence.Verdict {
	if reason, cause := clusterObstacle(j.found, j.members); cause != "" {
		return convergence.Verdict{Reason: reason, Cause: cause}
	}
	for _, ref := range []capi.Ref{j.cluster.Spec.InfrastructureRef, j.cluster.Spec.ControlPlaneRef} {
		if !j.hasTopology() || !ref.IsDefined() || j.hasOwner(ref) {
			continue
		}
		if v := j.lag(ctx, ref, nil); v.Reason != "" {
			v.Cause = ref.Kind + " " + ref.Name + ": " + v.Cause
			return v
		}
	}
	if why := j.found.unlisted[capi.MachinePool.GroupKind()]; why != "" {
		return convergence.Verdict{Reason: convergence.Unchecked, Cause: "could not see whether it has MachinePools: " + why}
	}
	return convergence.Verdict{}
}

// clusterJudge works out the status of one cluster.
type clusterJudge struct {
	*Surveyor
	*members
	found    *objects
	standing policy.Standing
	// whole says that the Cluster itself is shown, and not just one owner.
	whole bool
	// failure is zero unless the topology controller reports an error.
	failure convergence.Verdict
	// rendering is nil until it is needed.
	rendering *preflight.Rendering
	// progress is the latest of the owners that have been judged, and controlPlaneProgress that of the control plane, which comes first.
	progress, controlPlaneProgress time.Time
}

// inconsistent quotes the refusal of a topology, which the finding leaves out.
func (j *clusterJudge) inconsistent(f finding.Finding) convergence.Verdict {
	cause := f.String()
	if f.Reason == rules.Rejected && j.cluster != nil {
		if reconciled := meta.FindStatusCondition(j.cluster.Status.Conditions, clusterv1.ClusterTopologyReconciledCondition); reconciled != nil {
			cause = string(f.Reason) + ": the API server refuses an object that the topology renders: " + withoutSecrets(j.cluster, reconciled.Message)
		}
	}
	return convergence.Verdict{Reason: convergence.Blocked, Cause: cause, Root: convergence.Root{Obstacle: convergence.Inconsistent, Words: cause}}
}

// clusterState is for a verdict on the Cluster itself, for which any part's progress counts.
func (j *clusterJudge) clusterState(ctx context.Context, v convergence.Verdict) State {
	object := capi.New(capi.Cluster)
	if v.Since = latest(v.Since, j.progress); j.cluster != nil {
		object, _ = capi.Untyped(capi.Cluster, j.cluster) // Cluster API's own types always convert.
		v.Since = latest(v.Since, capi.LastSpecWrite(j.cluster), ptr.Deref(j.cluster.DeletionTimestamp, metav1.Time{}).Time)
	}
	object.SetName(j.Name)
	return j.stateOf(ctx, v, object)
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

// standingOf applies the consistency rules that can find an error.
func (s *Surveyor) standingOf(ctx context.Context, found *objects, m *members) policy.Standing {
	if m.Name == "" {
		return policy.Standing{}
	}
	report := rules.Blockers(ctx, found.evidence, m.Namespace, m.Name)
	for _, skipped := range report.Skipped {
		_, why := preflight.Explain(skipped.Err)
		found.cannotSee("whether the rule " + string(skipped.Reason) + " is kept: " + why)
	}
	return policy.StandingOf(report.Findings, m.cluster, s.ServerTime())
}

const topologyNotSeen = "Cluster API has not acted on the latest change to the topology yet"

// clusterObstacle finds what stands in a Cluster's way and shows on none of its owners.
func clusterObstacle(found *objects, m *members) (convergence.Reason, string) {
	cluster := m.cluster
	ref := cluster.Spec.ControlPlaneRef
	counted := m.hasOwner(ref)
	builtin := kinds.IsBuiltin(ref.GroupKind())
	topology := capi.CurrentOf(cluster, cluster.Status.Conditions, clusterv1.ClusterTopologyReconciledCondition)
	switch {
	case cluster.DeletionTimestamp != nil:
		return convergence.Deleting, "it is being deleted"
	case slices.Contains(found.expired, convergence.CoreLease):
		return convergence.ControllerDown, "the Lease " + convergence.CoreLease + " has expired"
	case capi.ClusterPaused(cluster):
		return convergence.Paused, "it is paused"
	case cluster.Spec.Topology.IsDefined() && topology == nil:
		return convergence.RollingOut, topologyNotSeen
	case cluster.Spec.Topology.IsDefined() && topology.Status != metav1.ConditionTrue:
		return convergence.RollingOut, "the topology is not reconciled: " + withoutSecrets(cluster, topology.Message)
	case builtin && !counted:
		return convergence.Bootstrapping, ref.Kind + " " + ref.Name + " does not exist"
	case !ref.IsDefined() && len(m.owners)+len(found.pools[m.identity()]) == 0 && found.unlisted[capi.MachinePool.GroupKind()] == "":
		return convergence.Bootstrapping, "it has no control plane and no MachineDeployment"
	case !counted && found.unlisted[ref.GroupKind()] != "":
		return convergence.Unchecked, "could not see " + ref.Kind + " " + ref.Name + ": " + found.unlisted[ref.GroupKind()]
	case ref.IsDefined() && !counted:
		found.cannotSee("into control planes of the kind " + ref.Kind + ", which have no machines to count, beyond the Cluster's " + clusterv1.ClusterControlPlaneAvailableCondition)
		if !ptr.Deref(cluster.Status.Initialization.ControlPlaneInitialized, false) {
			return convergence.Bootstrapping, ref.Kind + " " + ref.Name + " is not initialized yet"
		}
		if !meta.IsStatusConditionTrue(cluster.Status.Conditions, clusterv1.ClusterControlPlaneAvailableCondition) {
			return convergence.Degraded, ref.Kind + " " + ref.Name + " is not available"
		}
	}
	return convergence.Converged, ""
}
