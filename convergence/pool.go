package convergence

import (
	"cmp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
)

// readPool counts a MachinePool's Machines. Without any of its own, its count of ready ones only repeats its replicas, so
// this goes by its Nodes and their versions. Objects in the evidence may hold the pool's bootstrap config and its infrastructure.
func (o *owner) readPool(desired int32) {
	pool, err := capi.Typed[clusterv1.MachinePool](o.Unstructured)
	if err != nil {
		pool = &clusterv1.MachinePool{} // With no Nodes, it is not Converged.
	}
	spec, hasMachines := pool.Spec.Template.Spec, len(o.Machines) > 0
	if !hasMachines {
		o.Machines = nodesAsMachines(pool)
	}
	o.census = count(o.Machines, desired, func(_ int, machine *clusterv1.Machine) freshness {
		// A cloud adds its own suffix to the version that a kubelet reports.
		has, wants := machine.Spec.Version, spec.Version
		if has == "" || wants == "" || capi.SameVersion(has, wants) || strings.HasPrefix(has, wants+"-") {
			return upToDate
		}
		return outdated
	})
	o.statusCounts[0], o.comparesOnlyTotal = o.Current, true
	if hasMachines {
		o.problems = o.problemsOf(o.Evidence)
	}
	o.hold = cmp.Or(o.complaintOf(spec.Bootstrap.ConfigRef), o.complaintOf(spec.InfrastructureRef))
}

// nodesAsMachines stands a ready Machine in for each of a pool's Nodes.
func nodesAsMachines(pool *clusterv1.MachinePool) []clusterv1.Machine {
	var versions []string
	for _, group := range pool.Status.Versions {
		versions = append(versions, slices.Repeat([]string{group.Version}, min(max(int(group.Replicas), 0), len(pool.Status.NodeRefs)))...)
	}
	machines := make([]clusterv1.Machine, len(pool.Status.NodeRefs))
	for i, node := range pool.Status.NodeRefs {
		machines[i].Name = node.Name
		machines[i].Status.Conditions = []metav1.Condition{{Type: clusterv1.MachineReadyCondition, Status: metav1.ConditionTrue}}
		if i < len(versions) {
			machines[i].Spec.Version = versions[i]
		}
	}
	return machines
}
