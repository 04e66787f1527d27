package integration

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/test/lab"
)

func TestConvergedOverTheLifeOfAControlPlane(t *testing.T) {
	long(t)
	s := parallel(t)
	journal := s.journal()
	// The finalizer keeps the last stage from ending before it is seen.
	s.given(livingControlPlane(3).with(kcp, `metadata: {finalizers: [example.com/hold]}`))
	const whole = "3 of 3 desired machines ready"

	s.stage("it goes from 0 to 3 of 3, and is never True early", func(s *sandbox) {
		// On a busy machine the whole way can outlast the patience of one wait.
		s.eventually("the first Machine is up", func(c *assert.CollectT) { assert.Greater(c, len(s.controlPlaneMachines()), 1) })
		s.awaitVerdict("True", "Converged", whole)
		story := s.audit(journal)
		assert.Regexp(s.t, `(?s)^Bootstrapping: 0 of 3.*Scaling: 1 of 3.*Scaling: 2 of 3.*Converged: 3 of 3`, story)
		assert.Equal(s.t, 1, strings.Count(story, "Converged"))
		assert.NotContains(s.t, story, "Degraded", "a Machine that is starting has not failed")
		s.awaitHealth(kcp, "Current", "Healthy", whole)
	})

	s.stage("two unhealthy Nodes, where v1beta1 says ready", func(s *sandbox) {
		failed := s.controlPlaneMachines()[:2]
		for _, node := range failed {
			s.setNodeReady(node, "False")
		}
		assertHolds(s.t, s.awaitVerdict("False", "Degraded", "1 of 3 desired"), " and 1 more are not ready", "container runtime is down")
		s.eventually("Cluster API has counted them", func(c *assert.CollectT) {
			old := s.get(v1beta1(kcp))
			assert.EqualValues(c, 1, number(old, "status", "readyReplicas"))
			assert.Equal(c, true, old.Object["status"].(map[string]any)["ready"])
			assert.EqualValues(c, "True", conditionOf(s.get(kcp), "Available").Status)
		})
		s.awaitHealth(kcp, "InProgress", "Degraded", "1 of 3")
		for _, node := range failed {
			s.setNodeReady(node, "True")
		}
		s.awaitVerdict("True", "Converged", whole)
	})

	s.stage("a status that stops following the Machines", func(s *sandbox) {
		frozen, node := s.freezeStatus(), s.controlPlaneMachines()[0]
		// Cluster API may have been about to write a count from before the Nodes recovered.
		for number(s.get(kcp), "status", "readyReplicas") != 3 {
			frozen.lift()
			s.awaitVerdict("True", "Converged", whole)
			frozen = s.freezeStatus()
		}
		start := time.Now()
		s.setNodeReady(node, "False")
		s.awaitVerdict("False", "Degraded", "2 of 3 desired")
		s.awaitVerdict("Unknown", "StatusStale", "2 of 3 desired machines ready: its status counts 3 in all, 3 ready")
		assert.GreaterOrEqual(s.t, time.Since(start), 29*time.Second, "we know the API server's clock to a second")
		s.assertUpstreamLooksHealthy(3)
		s.eventually("status agrees", func(c *assert.CollectT) { assert.Contains(c, s.plugin("status kcp/shop-cp").stdout, "StatusStale") })
		s.setNodeReady(node, "True")
		frozen.lift()
		s.awaitVerdict("True", "Converged", whole)
	})

	s.stage("a paused Cluster", func(s *sandbox) {
		s.edit(cluster, pausedCluster).allowed()
		s.awaitVerdict("Unknown", "Paused", whole+": Cluster shop is paused")
		s.assertUpstreamLooksHealthy(3)
		s.awaitHealth(kcp, "InProgress", "Suspended", "paused")
		s.awaitHealth(cluster, "InProgress", "Suspended", "paused")
		s.edit(cluster, `spec: {paused: false}`).allowed()
		s.awaitVerdict("True", "Converged", whole)
	})

	s.stage("a missing template", func(s *sandbox) {
		s.edit(kcp, pointKCP("misspelt")).warned("does not exist")
		assert.Contains(s.t, s.awaitVerdict("False", "Blocked", whole), "AWSMachineTemplate misspelt does not exist")
		s.assertUpstreamLooksHealthy(3)
		// Cluster API has not observed this generation, so Flux learns of it only from the Cluster.
		s.awaitHealth(kcp, "InProgress", "Degraded", "misspelt")
		s.awaitHealth(cluster, "Failed", "Degraded", "misspelt")
		s.edit(kcp, pointKCP(kcpTemplate.name)).allowed()
		s.awaitVerdict("True", "Converged", whole)
		s.audit(journal)
	})

	s.stage("the workload API server is stopped", func(s *sandbox) {
		env.Process(lab.WorkloadAPIServer(s.ns, cluster.name)).Kill()
		s.awaitVerdict("Unknown", "ClusterUnreachable", whole)
		s.assertUpstreamLooksHealthy(3)
		status, _ := argoHealth(s.t, s.get(kcp))
		assert.Equal(s.t, "Unknown", status)
		s.plugin("status cluster/shop").exits(1, "ClusterUnreachable", "shop-kubeconfig")
	})

	s.stage("deletion outranks that", func(s *sandbox) {
		s.remove(cluster)
		s.await(kcp, converged, "False", "Deleting")
		assert.Subset(s.t, s.events(kcp, converged), []string{"Warning/Bootstrapping", "Normal/Converged", "Warning/Degraded", "Warning/Paused"})
	})
}

func TestConvergedWhileAManagerOrOurServerIsDown(t *testing.T) {
	long(t)
	s := alone(t)
	s.given(livingControlPlane(1))
	const whole = "1 of 1 desired machines ready"
	s.awaitVerdict("True", "Converged", whole)

	s.stage("the control plane's manager is stopped", func(s *sandbox) {
		s.stop(lab.KCPManager)
		s.awaitVerdict("Unknown", "ControllerDown", whole+": the Lease kubeadm-control-plane-manager-leader-election-capi has expired")
		s.assertUpstreamLooksHealthy(1)
		s.plugin("status cluster/shop").exits(1, "ControllerDown")

		s.renewLease(-time.Hour, 600)
		s.awaitVerdict("True", "Converged", whole)
		s.plugin("status cluster/shop").exits(0)

		s.renewLease(time.Hour, 1)
		s.awaitVerdict("Unknown", "ControllerDown", whole)
		s.plugin("status cluster/shop").exits(1, "ControllerDown")
	})
	s.awaitVerdict("True", "Converged", whole)

	s.stage("our server is stopped", func(s *sandbox) {
		restart, node := s.stop(lab.Capiguard), s.controlPlaneMachines()[0]
		wait := []string{"wait", "kcp/shop-cp", "--for=condition=" + converged, "--timeout=0"}
		s.kubectl(nil, wait...).exits(0)

		s.setNodeReady(node, "False")
		s.await(id{capi.Machine, node}, "Ready", "False", "NotReady")
		s.plugin("status kcp/shop-cp").exits(1, "Degraded", "container runtime is down")
		s.setNodeReady(node, "True")
		s.plugin("status kcp/shop-cp --wait --timeout=2m").exits(0)

		s.policy("awsmachines", "false", "sold out")
		s.edit(kcp, replicas(2)).allowed()
		s.plugin("status kcp/shop-cp").exits(1, "Blocked", "sold out")
		require.EqualValues(s.t, "True", s.condition(kcp, converged).Status, "ours is the stale condition")
		require.EqualValues(s.t, "True", s.condition(kcp, admissible).Status)
		s.kubectl(nil, wait...).exits(1, "condition not met")
		assertHealth(s.t, s.get(kcp), "InProgress", "Progressing", "waiting for")

		restart()
		s.awaitVerdict("False", "Blocked", "1 of 2 desired")
	})
}
