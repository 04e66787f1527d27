package integration

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/internal/capi"
)

var (
	depot = id{capi.Cluster, "depot"}
	class = id{capi.ClusterClass, "standard"}
)

func TestASoundClusterRaisesNoAlarm(t *testing.T) {
	t.Parallel()
	for name, file := range map[string]manifests{"owners first": shop(), "templates first": shop().templatesFirst()} {
		for _, side := range []string{"--server-side=false", "--server-side"} {
			t.Run(name+" "+side, func(t *testing.T) {
				s := parallel(t)
				s.kubectl(file, "apply", side, "--warnings-as-errors", "--dry-run=server").exits(0)
				s.kubectl(file, "apply", side, "--warnings-as-errors").exits(0)
				s.await(cluster, admissible, "True", "Admitted")

				// kubectl reads each object twice, and a controller's write in between shows as a difference.
				s.eventually("kubectl diff is empty", func(c *assert.CollectT) {
					diff := s.kubectl(file, "diff", side)
					assert.Zero(c, diff.code, diff.stdout+diff.stderr)
				})
				s.kubectl(file, "apply", side, "--warnings-as-errors").exits(0)
				assert.Len(t, s.history(md).Revisions, 1)
				assert.Len(t, s.history(kcp).Revisions, 1)
			})
		}
	}
}

// pool returns the one MachineDeployment that the topology controller makes.
func (s *sandbox) pool() (pool id) {
	s.t.Helper()
	s.eventually("the topology controller has made the pool", func(c *assert.CollectT) {
		pools := s.list(md.kind)
		require.Len(c, pools, 1)
		pool = id{md.kind, pools[0].GetName()}
	})
	return pool
}

// awaitUpgradable waits for the first Machine of each control plane. Until then Cluster API refuses a topology a new version.
func (s *sandbox) awaitUpgradable() {
	s.t.Helper()
	s.eventually("each control plane reports a version", func(c *assert.CollectT) {
		controlPlanes := s.list(kcp.kind)
		require.NotEmpty(c, controlPlanes)
		for _, controlPlane := range controlPlanes {
			assert.NotEmpty(c, capi.String(&controlPlane, "status", "version"), controlPlane.GetName())
		}
	})
}

func TestTheTopologyControllerDoesNotLoop(t *testing.T) {
	long(t)
	s := parallel(t).withoutHouseRules()
	s.kubectl(example("topology.yaml"), "apply").exits(0)
	pool := s.pool()
	s.await(depot, admissible, "True", "Admitted")
	controlPlane := id{kcp.kind, capi.String(s.get(depot), "spec", "controlPlaneRef", "name")}

	// A controller that saw a difference would log a patch at each of these reconciles.
	patches := func() (count int) {
		for line := range strings.Lines(string(must(os.ReadFile(env.Process("capi-core").Log)))) {
			if strings.Contains(line, `"`+s.ns+"/") &&
				(strings.Contains(line, "Patching MachineDeployment") || strings.Contains(line, "Patching KubeadmControlPlane")) {
				count++
			}
		}
		return count
	}
	s.edit(depot, `spec: {topology: {workers: {machineDeployments: [{class: general, name: pool-a,
		replicas: 1, metadata: {labels: {node.cluster.x-k8s.io/tier: batch}}}]}}}`).silent()
	s.eventually("the change reaches the pool", func(c *assert.CollectT) { assert.Len(c, s.history(pool).Revisions, 2) })
	s.await(depot, "TopologyReconciled", "True", "ReconcileSucceeded")
	settled := patches()
	require.Positive(t, settled, "the log shows the real change")
	for _, gate := range []string{"A", "B", "C"} {
		s.edit(depot, `spec: {availabilityGates: [{conditionType: `+gate+`}]}`).silent()
		s.await(depot, "TopologyReconciled", "True", "ReconcileSucceeded")
	}

	assert.Equal(t, settled, patches())
	assert.Len(t, s.history(pool).Revisions, 2)
	assert.Equal(t, "capi-topology", s.history(pool).Revisions[0].Manager)
	assert.Len(t, s.history(controlPlane).Revisions, 1)
}
