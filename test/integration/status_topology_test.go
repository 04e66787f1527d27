package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/test/lab/cloud"
)

// awaitQuiet waits until Cluster API has stopped writing to a Cluster and its owners.
// Each such write would bring it the edits of its class.
func (s *sandbox) awaitQuiet(ids ...id) {
	s.t.Helper()
	const quietTicks = 15
	last, unchanged := "", 0
	s.eventually("the cluster is at rest", func(c *assert.CollectT) {
		versions := ""
		for _, i := range ids {
			versions += must(s.find(i)).GetResourceVersion() + " "
		}
		if unchanged++; versions != last {
			last, unchanged = versions, 0
		}
		assert.GreaterOrEqual(c, unchanged, quietTicks)
	})
}

func TestStatusOfALivingTopology(t *testing.T) {
	long(t)
	s := parallel(t).withoutHouseRules()
	workerConfig, machineTemplate := configTemplate.named("standard-worker"), mdTemplate.named("standard-machine")
	files := func(more string) string {
		return `spec: {template: {spec: {files: [{path: /etc/motd, content: hello` + more + `}]}}}`
	}
	s.given(livingTopology().with(workerConfig, files(`, permissions: "0600"`)))
	m := s.managed()
	s.converges("depot")
	pool, controlPlane := "md/"+m.pool.name, "kcp/"+m.controlPlane.name
	const lags = "the latest edit of kubeadmconfigtemplate/standard-worker has not reached it yet"

	s.stage("an edit that the class's patch overwrites is no lag", func(s *sandbox) {
		s.awaitQuiet(depot, m.pool, m.controlPlane)
		s.remove(machineTemplate)
		s.plugin("status "+pool).exits(1, "standard-machine")
		s.given(topology().with(machineTemplate, `spec: {template: {spec: {marketType: Spot}}}`).only(machineTemplate))
		s.plugin("status cluster/depot").exits(0)
	})

	s.stage("a template loses a field, and no scope is Converged until the pool has that", func(s *sandbox) {
		s.awaitQuiet(depot, m.pool, m.controlPlane)
		before := capi.BootstrapRef(s.get(m.pool))
		s.edit(workerConfig, files("")).allowed()
		for _, scope := range []string{"cluster/depot", pool, "-o wide"} {
			s.plugin("status "+scope).exits(1, "RollingOut", lags)
		}
		s.plugin("status " + controlPlane).exits(0)

		w := s.startWait(pool)
		w.says("kubectl annotate")
		command := gjson.Get(s.plugin("status -o json "+pool).exits(1).stdout, "clusters.0.command").Str
		s.run(s.command("sh", "-c", command)).exits(0)
		w.exits(0, "1 machine to replace")
		assert.NotEqual(s.t, before, capi.BootstrapRef(s.get(m.pool)))
	})

	s.stage("a caller who may not read the class's templates is told so", func(s *sandbox) {
		s.mayReadClusters("viewer")
		s.converges("depot")
		s.plugin("status cluster/depot --wait --as viewer").exits(3, "Unchecked", "could not see whether it lags its ClusterClass")
	})

	s.stage("a caller who may not dry-run goes by the times of the writes", func(s *sandbox) {
		s.grant("viewer", "get", kcp.kind.Group, "kubeadmcontrolplanetemplates")
		s.grant("viewer", "get", workerConfig.kind.Group, "kubeadmconfigtemplates")
		s.grant("viewer", "get", mdTemplate.kind.Group, "awsmachinetemplates")
		s.grant("viewer", "get", mdTemplate.kind.Group, "awsclustertemplates")
		s.plugin("status cluster/depot --wait --timeout=1m --as viewer").exits(0)
		s.awaitQuiet(depot, m.pool, m.controlPlane)
		s.edit(workerConfig, files(`, owner: root`)).allowed()
		s.plugin("status "+pool+" --as viewer").exits(1, "may not have reached it yet", "kubectl annotate")
		s.edit(workerConfig, files("")).allowed()
		s.plugin("status " + pool).exits(0)
	})

	s.stage("a pool waits for an upgrade, unless that is deferred", func(s *sandbox) {
		s.edit(depot, poolA(`metadata: {annotations: {topology.cluster.x-k8s.io/defer-upgrade: ""}}`)).allowed()
		s.edit(depot, fmt.Sprintf(`spec: {topology: {controlPlane: {metadata: {labels: {%s: error}}}}}`, cloud.RefuseLabel)).allowed()
		s.edit(depot, `spec: {topology: {version: v1.34.4}}`).allowed()
		s.says("status "+pool, "Converged", "its upgrade to v1.34.4 is deferred").exits(0)
		s.edit(depot, poolA(`metadata: null`)).allowed()
		s.says("status "+pool, "the topology has yet to give it v1.34.4").exits(1)
	})

	s.stage("a stuck rollout is told of the edit that has not reached it", func(s *sandbox) {
		s.says("status "+controlPlane, "is starting: AWSMachine")
		s.awaitQuiet(depot, m.pool, m.controlPlane)
		s.remove(machineTemplate)
		s.given(topology().with(machineTemplate, `spec: {template: {spec: {instanceType: m6i.xlarge}}}`).only(machineTemplate))
		s.plugin("status "+controlPlane).exits(1, "has not reached it yet; until then: 1 machine to replace", "kubectl annotate")
	})

	s.stage("a patch fails in mid-rollout", func(s *sandbox) {
		s.label("capiguard.io/preflight", "warn")
		s.editClass(withPatch(topology(), workerPatch("true", "absent/v1.34.4", "x"))).allowed()
		s.plugin("status cluster/depot --wait --timeout=1m").exits(1,
			"Cluster API cannot apply the topology", "absent/v1.34.4")
		s.plugin("status -o wide").exits(1, "Blocked")
		s.plugin("status "+controlPlane).exits(1, "Blocked")

		// The error quotes the version that the Cluster's last revisions brought.
		assert.NotContains(s.t, s.nextOf("cluster/depot"), "undo")
		require.ErrorContains(s.t, s.edit(depot, `spec: {topology: {version: v1.34.3}}`).err, "version cannot be decreased")

		s.editClass(topology().get(class)).allowed()
		assert.NotContains(s.t, s.plugin("status cluster/depot").stdout, "Blocked")
	})
}
