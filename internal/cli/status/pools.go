package status

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

func (j *judging) pool(ctx context.Context, pool *clusterv1.MachinePool) Owner {
	object, _ := capi.Untyped(capi.MachinePool, pool) // Cluster API's own types always convert.
	e := j.evidence(object)
	verdict := convergence.Pool(pool, e)
	if verdict.Reason.Status() == metav1.ConditionFalse {
		j.followTrail(ctx, &e, pool.Spec.Template.Spec.Bootstrap.ConfigRef, pool.Spec.Template.Spec.InfrastructureRef)
		verdict = convergence.Pool(pool, e)
	}
	o := j.row(ctx, object, kinds.Workers, verdict)
	if len(e.Machines) == 0 && verdict.Desired > 0 {
		j.found.cannotSee("whether the Nodes of a MachinePool with no Machines of its own are healthy, only that they have joined")
	}
	return o
}

// missingPools are those that the Cluster's topology lists and has not made.
func (j *judging) missingPools(ctx context.Context) (rows []Owner) {
	add := func(kind, name string, replicas *int32) {
		verdict := convergence.Verdict{Reason: convergence.Scaling, Cause: "the topology has not made it yet"}
		if reason, cause := pending(j.found, j.members); reason.Status() == metav1.ConditionUnknown || reason == convergence.Deleting {
			verdict.Reason, verdict.Cause = reason, verdict.Cause+"; "+cause
		} else if reason == convergence.RollingOut {
			verdict.Cause += "; " + cause
		}
		rows = append(rows, Owner{
			Kind: kind, Name: name, Short: "pool " + name, Role: kinds.Workers,
			Counts: convergence.Counts{Desired: ptr.Deref(replicas, 1)}, State: j.clusterState(ctx, verdict),
		})
	}
	workers := j.cluster.Spec.Topology.Workers
	for _, pool := range workers.MachineDeployments {
		if !slices.ContainsFunc(j.owners, func(owner *unstructured.Unstructured) bool {
			return owner.GetLabels()[kinds.MachineDeployment.Topology.NameLabel] == pool.Name
		}) {
			add(kinds.MachineDeployment.Kind, pool.Name, pool.Replicas)
		}
	}
	for _, pool := range workers.MachinePools {
		if j.found.pools != nil && !slices.ContainsFunc(j.found.pools[j.identity()], func(made clusterv1.MachinePool) bool {
			return made.Labels[clusterv1.ClusterTopologyMachinePoolNameLabel] == pool.Name
		}) {
			add(capi.MachinePool.Kind, pool.Name, pool.Replicas)
		}
	}
	return rows
}
