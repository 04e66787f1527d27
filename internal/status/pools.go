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

func (j *clusterJudge) pool(ctx context.Context, pool *clusterv1.MachinePool) Owner {
	object, _ := capi.Untyped(capi.MachinePool, pool) // Cluster API's own types always convert.
	e := j.evidence(object)
	verdict := convergence.Pool(pool, e)
	if verdict.Reason.Status() == metav1.ConditionFalse {
		j.followTrail(ctx, &e, pool.Spec.Template.Spec.Bootstrap.ConfigRef, pool.Spec.Template.Spec.InfrastructureRef)
		verdict = convergence.Pool(pool, e)
	}
	o := j.row(ctx, object, kinds.Workers, j.underTopology(ctx, object, verdict))
	if len(e.Machines) == 0 && verdict.Desired > 0 {
		j.found.cannotSee("whether the Nodes of a MachinePool with no Machines of its own are healthy, only that they have joined")
	}
	return o
}

// missingPools are those that the Cluster's topology lists and has not made.
func (j *clusterJudge) missingPools(ctx context.Context) (rows []Owner) {
	add := func(kind, name string, replicas int32) {
		verdict := convergence.Verdict{Reason: convergence.Scaling, Cause: "the topology has not made it yet"}
		if reason, cause := clusterObstacle(j.found, j.members); reason == convergence.Deleting ||
			reason.Status() == metav1.ConditionUnknown && reason != convergence.Unchecked {
			verdict.Reason, verdict.Cause = reason, verdict.Cause+"; "+cause
		} else if reason == convergence.RollingOut {
			verdict.Cause += "; " + cause
		}
		rows = append(rows, Owner{
			Kind: kind, Name: name, Short: "pool " + name, Role: kinds.Workers,
			Counts: convergence.Counts{Desired: replicas}, State: j.clusterState(ctx, verdict),
		})
	}
	cluster, _ := capi.Untyped(capi.Cluster, j.cluster) // Cluster API's own types always convert.
	for _, kind := range kinds.All() {
		for _, pool := range kind.Topology.PoolsIn(cluster.Object) {
			name, _ := pool["name"].(string)
			replicas, isSet := pool["replicas"].(int64)
			if !isSet {
				replicas = 1
			}
			if !slices.ContainsFunc(j.owners, func(owner *unstructured.Unstructured) bool { return owner.GetLabels()[kind.Topology.NameLabel] == name }) {
				add(kind.Kind, name, int32(replicas))
			}
		}
	}
	for _, pool := range j.cluster.Spec.Topology.Workers.MachinePools {
		if j.found.pools != nil && !slices.ContainsFunc(j.found.pools[j.identity()], func(made clusterv1.MachinePool) bool {
			return made.Labels[clusterv1.ClusterTopologyMachinePoolNameLabel] == pool.Name
		}) {
			add(capi.MachinePool.Kind, pool.Name, ptr.Deref(pool.Replicas, 1))
		}
	}
	return rows
}
