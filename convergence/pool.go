package convergence

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
)

// Pool judges a MachinePool. Without Machines of its own, its count of ready ones
// only repeats its replicas, so this goes by its Nodes and their versions. Objects
// in the evidence may hold the pool's bootstrap config and its infrastructure.
func Pool(pool *clusterv1.MachinePool, e Evidence) Verdict {
	version := pool.Spec.Template.Spec.Version
	o := owner{
		Unstructured: untyped(capi.MachinePool, pool), conditions: pool.Status.Conditions, leases: []string{CoreLease}, comparesOnlyTotal: true,
		specPending: pool.Status.ObservedGeneration < pool.Generation,
		initialized: e.Cluster != nil && ptr.Deref(e.Cluster.Status.Initialization.ControlPlaneInitialized, false),
	}
	hasMachines := len(e.Machines) > 0
	if !hasMachines {
		e.Machines = nodesAsMachines(pool)
	}
	o.census = count(e.Machines, ptr.Deref(pool.Spec.Replicas, 1), func(_ int, machine *clusterv1.Machine) freshness {
		// A cloud adds its own suffix to the version that a kubelet reports.
		if reported := machine.Spec.Version; reported != "" && version != "" && !capi.SameVersion(reported, version) && !strings.HasPrefix(reported, version+"-") {
			return outdated
		}
		return upToDate
	})
	if o.statusCounts[0] = o.Current; hasMachines {
		o.problems = o.problemsOf(e)
	}
	for _, ref := range []capi.Ref{pool.Spec.Template.Spec.Bootstrap.ConfigRef, pool.Spec.Template.Spec.InfrastructureRef} {
		if said := reportOf(e.object(ref)); said.words != "" && o.holdReason == "" {
			if o.hold, o.holdReason = (Root{Object: ref, Words: said.words}), explained(ref.Kind+" "+ref.Name, said.words); said.failed || said.retrying {
				o.hold.Obstacle = ProviderError
			}
		}
	}
	return o.judge(e)
}

// nodesAsMachines stands a ready Machine in for each of a pool's Nodes.
func nodesAsMachines(pool *clusterv1.MachinePool) []clusterv1.Machine {
	var versions []string
	for _, group := range pool.Status.Versions {
		versions = append(versions, slices.Repeat([]string{group.Version}, min(max(int(group.Replicas), 0), len(pool.Status.NodeRefs)))...)
	}
	machines := make([]clusterv1.Machine, len(pool.Status.NodeRefs))
	for i, node := range pool.Status.NodeRefs {
		machines[i].Name, machines[i].Status.Conditions = node.Name, []metav1.Condition{{Type: clusterv1.MachineReadyCondition, Status: metav1.ConditionTrue}}
		if i < len(versions) {
			machines[i].Spec.Version = versions[i]
		}
	}
	return machines
}

func untyped(kind schema.GroupVersionKind, object runtime.Object) *unstructured.Unstructured {
	converted, _ := capi.Untyped(kind, object) // Cluster API's own types always convert.
	return converted
}
