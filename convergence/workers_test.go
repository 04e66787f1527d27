package convergence_test

import (
	"testing"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/kinds"
)

func heldBy(checks ...string) change {
	return func(w *world) {
		message := "Scaling up from 3 to 4 replicas is blocked because:"
		for _, check := range checks {
			message += "\n* no (" + check + " preflight check failed)"
		}
		set(&w.sets[0].Status.Conditions, "ScalingUp", "True", message)
	}
}

func skewed(w *world) { w.skewed = true }

func topologyAt(version string) change {
	return func(w *world) {
		w.md.Labels, w.Cluster.Spec.Topology.Version = map[string]string{clusterv1.ClusterTopologyOwnedLabel: ""}, version
	}
}

func TestWorkers(t *testing.T) {
	const unobserved = "False RollingOut 3 of 3 desired machines ready: Cluster API has not acted on the latest change yet"
	check(t, (*world).workers, eitherKind)
	check(t, (*world).workers, []situation{
		{"a pool of none is converged", when(desire(0), observe, machines(0), recount), "True Converged 0 of 0 desired machines ready"},
		{"spec.paused pauses it", when(func(w *world) { w.md.Spec.Paused = new(true) }), "Unknown Paused…"},
		{"the control plane's manager is not its own", when(expire(kinds.KubeadmControlPlane.Lease)), converged},
		{"a new template has reached no set", when(func(w *world) { w.md.Spec.Template.Spec.InfrastructureRef.Name = "b" }), unobserved},
		{"a set has not acted on its spec", when(func(w *world) { w.sets[0].Generation++ }), unobserved},
		{"a new set has made no Machine yet", when(func(w *world) {
			w.sets = append(w.sets, clusterv1.MachineSet{Spec: clusterv1.MachineSetSpec{Replicas: new(int32(1)), Template: w.md.Spec.Template}})
		}), unobserved},
		{"an old set that is empty does not matter", when(func(w *world) { w.sets = append(w.sets, clusterv1.MachineSet{}) }), converged},
		{
			"OnDelete waits for a person", when(upToDate(0, "False"), recount, func(w *world) { w.md.Spec.Rollout.Strategy.Type = "OnDelete" }),
			"False RollingOut 3 of 3 desired machines ready: 1 machine to replace (old: 1 of 1 ready at v1.34.3; new: " +
				"2 of 2 ready at v1.34.3); the strategy is OnDelete, so each stays until someone deletes it",
		},
		{
			"a set waits for the control plane", when(desire(4), observe, heldBy("ControlPlaneIsStable")),
			"False Scaling 3 of 4 desired machines ready: going from 3 to 4 machines; MachineSet pool-a is held back: " +
				"no (ControlPlaneIsStable preflight check failed)",
		},
		{
			"a version skew blocks, and is the one cause", when(desire(4), observe, heldBy("ControlPlaneIsStable", "KubeadmVersionSkew"), skewed),
			"False Blocked 3 of 4 desired machines ready: MachineSet pool-a is held back: no (KubeadmVersionSkew preflight check failed)",
		},
		{"a skew that the control plane's new version ends does not", when(desire(4), observe, heldBy("KubeadmVersionSkew")), "False Scaling…"},
		{
			"nor one that the topology's upgrade will end",
			when(desire(4), observe, heldBy("KubeadmVersionSkew"), skewed, topologyAt(nextVersion)), "False Scaling…",
		},
		{"nor one on the set of an earlier version", when(heldBy("KubeadmVersionSkew"), skewed, upgrade(nextVersion)), "False RollingOut…"},
	})
}
