package status

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/internal/startup"
	"github.com/capiguard/capiguard/preflight"
)

// clusterJudge works out the status of one cluster.
type clusterJudge struct {
	*reading
	client.ObjectKey
	// cluster is nil if the owners' Cluster does not exist.
	cluster       *clusterv1.Cluster
	owners, pools []*unstructured.Unstructured
	healthChecks  []clusterv1.MachineHealthCheck

	// object is the Cluster, untyped. It has just a name if cluster is nil.
	object   *unstructured.Unstructured
	standing policy.Standing
	// failure is zero unless the topology controller reports an error.
	failure convergence.Verdict
	// rendering is nil until it is needed.
	rendering *preflight.Rendering
	// progress is the latest of the owners that have been judged, and controlPlaneProgress that of the control plane, which comes first.
	progress, controlPlaneProgress time.Time
}

// judge gives a cluster the state of its worst part.
func (j *clusterJudge) judge(ctx context.Context) Cluster {
	j.object = untyped(cmp.Or(j.cluster, &clusterv1.Cluster{}))
	j.object.SetName(j.Name)
	j.standing, j.failure = j.applyRules(ctx), j.judgeFailure(ctx)

	c := Cluster{Namespace: j.Namespace, Name: j.Name, Owners: []Owner{}}
	for _, owner := range slices.Concat(j.owners, j.pools) {
		c.Owners = append(c.Owners, j.judgeOwner(ctx, owner))
	}
	if j.whole && j.cluster != nil {
		c.Owners = append(c.Owners, j.missingPools(ctx)...)
	}
	if j.whole {
		c.Versions = clusterVersions(j.version(ctx, c.Owners), j.hasTopology(), c.Owners)
	}
	c.State = State{Status: metav1.ConditionTrue, Reason: convergence.Converged}
	for _, o := range c.Owners {
		if o.urgency() < c.urgency() {
			c.State, c.Cause = o.State, o.Short+": "+o.Cause
		}
	}
	switch {
	case !j.whole:
	case len(j.standing.Errors) > 0 && c.Reason != convergence.Blocked:
		c.State = j.clusterState(ctx, j.inconsistent(j.standing.Errors[0]))
	case j.failureOutranks(c.Reason):
		c.State = j.clusterState(ctx, j.failure)
	case j.cluster != nil && (c.Reason == convergence.Converged || c.Reason == convergence.Unchecked):
		if v := j.beyondOwners(ctx); (State{Reason: v.Reason}).urgency() < c.urgency() {
			c.State = j.clusterState(ctx, v)
		}
	}
	return c
}

func untyped(cluster *clusterv1.Cluster) *unstructured.Unstructured {
	object, _ := capi.Untyped(capi.Cluster, cluster) // Cluster API's own types always convert.
	return object
}

// applyRules applies the consistency rules that can find an error.
func (j *clusterJudge) applyRules(ctx context.Context) policy.Standing {
	if j.Name == "" {
		return policy.Standing{}
	}
	report := rules.Blockers(ctx, j.graph, j.Namespace, j.Name)
	for _, skipped := range report.Skipped {
		j.cannotSee("whether the rule " + string(skipped.Reason) + " is kept: " + explain(skipped.Err))
	}
	for _, skipped := range report.NotCovered {
		if errors.Is(skipped.Err, startup.ErrNoTable) {
			j.cannotSee("whether nodes would start at " + skipped.Err.Error())
		}
	}
	return policy.StandingOf(report.Findings, j.cluster, j.ServerTime())
}

// inconsistent quotes the refusal of a topology, which the finding leaves out.
func (j *clusterJudge) inconsistent(f finding.Finding) convergence.Verdict {
	cause := f.String()
	reconciled := meta.FindStatusCondition(capi.Conditions(j.object), clusterv1.ClusterTopologyReconciledCondition)
	if f.Reason == rules.Rejected && reconciled != nil {
		cause = string(f.Reason) + ": the API server refuses an object that the topology renders: " +
			withoutSecrets(j.cluster, reconciled.Message)
	}
	root := convergence.Root{Obstacle: convergence.Inconsistent, Words: cause}
	return convergence.Verdict{Reason: convergence.Blocked, Cause: cause, Root: root}
}

// clusterState is for a verdict on the Cluster itself, for which any part's progress counts.
func (j *clusterJudge) clusterState(ctx context.Context, v convergence.Verdict) State {
	v.Since = latest(v.Since, j.progress, capi.LastSpecWrite(j.object), convergence.DeletedAt(j.object))
	return j.stateOf(ctx, v, j.object)
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

func (j *clusterJudge) hasOwner(ref capi.Ref) bool {
	return slices.ContainsFunc(j.owners, func(owner *unstructured.Unstructured) bool { return capi.RefTo(owner) == ref })
}

// beyondOwners judges the parts of a Cluster that have no row.
func (j *clusterJudge) beyondOwners(ctx context.Context) convergence.Verdict {
	if reason, cause := j.obstacle(); cause != "" {
		return convergence.Verdict{Reason: reason, Cause: cause}
	}
	for _, ref := range []capi.Ref{j.cluster.Spec.InfrastructureRef, j.cluster.Spec.ControlPlaneRef} {
		if !j.hasTopology() || !ref.IsDefined() || j.hasOwner(ref) {
			continue
		}
		if v := j.lag(ctx, part{Ref: ref}); v.Reason != "" {
			v.Cause = ref.Kind + " " + ref.Name + ": " + v.Cause
			return v
		}
	}
	if why := j.unlisted[capi.MachinePool.GroupKind()]; why != "" {
		return convergence.Verdict{Reason: convergence.Unchecked, Cause: "could not see whether it has MachinePools: " + why}
	}
	return convergence.Verdict{Reason: convergence.Converged}
}

// obstacle finds what stands in a Cluster's way and shows on none of its owners.
func (j *clusterJudge) obstacle() (_ convergence.Reason, cause string) {
	cluster, ref := j.cluster, j.cluster.Spec.ControlPlaneRef
	controlPlane, topology := ref.Kind+" "+ref.Name, topologyCondition(cluster)
	switch {
	case cluster.DeletionTimestamp != nil:
		return convergence.Deleting, "it is being deleted"
	case slices.Contains(j.expiredLeases, capi.CoreLease):
		return convergence.ControllerDown, "the Lease " + capi.CoreLease + " has expired"
	case capi.ClusterPaused(cluster):
		return convergence.Paused, "it is paused"
	case j.hasTopology() && topology == nil:
		return convergence.RollingOut, topologyNotSeen
	case j.hasTopology() && topology.Status != metav1.ConditionTrue:
		return convergence.RollingOut, "the topology is not reconciled: " + withoutSecrets(cluster, topology.Message)
	case !ref.IsDefined() && len(j.owners)+len(j.pools) == 0 && j.unlisted[capi.MachinePool.GroupKind()] == "":
		return convergence.Bootstrapping, "it has no control plane and no MachineDeployment"
	case !ref.IsDefined() || j.hasOwner(ref):
		return convergence.Converged, ""
	case kinds.IsBuiltin(ref.GroupKind()):
		return convergence.Bootstrapping, controlPlane + " does not exist"
	case j.unlisted[ref.GroupKind()] != "":
		return convergence.Unchecked, "could not see " + controlPlane + ": " + j.unlisted[ref.GroupKind()]
	}
	const available = clusterv1.ClusterControlPlaneAvailableCondition
	j.cannotSee("into control planes of the kind " + ref.Kind + ", which have no machines to count, beyond the Cluster's " + available)
	switch {
	case !ptr.Deref(cluster.Status.Initialization.ControlPlaneInitialized, false):
		return convergence.Bootstrapping, controlPlane + " is not initialized yet"
	case !meta.IsStatusConditionTrue(cluster.Status.Conditions, available):
		return convergence.Degraded, controlPlane + " is not available"
	default:
		return convergence.Converged, ""
	}
}

// missingPools are those that the Cluster's topology lists and has not made.
func (j *clusterJudge) missingPools(ctx context.Context) (rows []Owner) {
	expect := func(kind, nameLabel, name string, replicas int32) {
		isMade := func(owner *unstructured.Unstructured) bool { return owner.GetLabels()[nameLabel] == name }
		if slices.ContainsFunc(j.owners, isMade) || slices.ContainsFunc(j.pools, isMade) {
			return
		}
		v := convergence.Verdict{Reason: convergence.Scaling, Cause: "the topology has not made it yet"}
		switch reason, cause := j.obstacle(); reason {
		case convergence.Deleting, convergence.ControllerDown, convergence.Paused:
			v.Reason, v.Cause = reason, v.Cause+"; "+cause
		case convergence.RollingOut:
			v.Cause += "; " + cause
		}
		rows = append(rows, Owner{
			Kind: kind, Name: name, Short: "pool " + name, Role: kinds.Workers,
			Counts: convergence.Counts{Desired: replicas}, State: j.clusterState(ctx, v),
		})
	}
	for _, kind := range kinds.All() {
		for _, pool := range kind.Topology.PoolsIn(j.object.Object) {
			name, _ := pool["name"].(string)
			replicas, isSet := pool["replicas"].(int64)
			if !isSet {
				replicas = 1
			}
			expect(kind.Kind, kind.Topology.NameLabel, name, int32(replicas))
		}
	}
	for _, pool := range j.cluster.Spec.Topology.Workers.MachinePools {
		if j.unlisted[capi.MachinePool.GroupKind()] == "" {
			expect(capi.MachinePool.Kind, clusterv1.ClusterTopologyMachinePoolNameLabel, pool.Name, ptr.Deref(pool.Replicas, 1))
		}
	}
	return rows
}
