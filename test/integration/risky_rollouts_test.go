package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/rules"
)

// risky asserts that check and a real apply both let a file by, and whether both warn of a reason.
func (s *sandbox) risky(reason finding.Reason, warns bool, file manifests, applyFlags ...string) {
	s.t.Helper()
	checked := s.check(file, "-o", "json").exits(0).stdout
	assert.Equal(s.t, warns, strings.Contains(checked, string(reason)), "%s in check: %s", reason, checked)
	applied := s.kubectl(file, append([]string{"apply"}, applyFlags...)...).exits(0).stderr
	assert.Equal(s.t, warns, strings.Contains(applied, string(reason)), "%s at the apply: %s", reason, applied)
}

// inMidRollout makes a control plane report a second Machine. The pause keeps its controller from correcting that.
func (s *sandbox) inMidRollout(controlPlane id) {
	s.t.Helper()
	s.edit(controlPlane, annotated("cluster.x-k8s.io/paused", "")).allowed()
	s.await(controlPlane, "Paused", "True", "Paused")
	require.NoError(s.t, env.Client.Status().Patch(s.t.Context(), s.object(controlPlane),
		mergePatch(`status: {replicas: 2, upToDateReplicas: 1}`)))
}

const autoscaled = `metadata: {annotations: {cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size: "1",
	cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size: "9"}}`

func mayLose(machines int) string {
	return fmt.Sprintf(`rollout: {strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: %d}}}`, machines)
}

func TestRiskyRolloutsOfAClassicClusterDrawWarnings(t *testing.T) {
	s := parallel(t).withoutHouseRules()
	const pinned, otherImage = `spec: {template: {spec: {ami: {id: ami-0a1b}}}}`, `spec: {template: {spec: {ami: {id: ami-2c3d}}}}`
	s.given(manifests{copyOf(mdTemplate, "pinned", pinned), copyOf(mdTemplate, "newer", otherImage)})
	s.kubectl(shop().templatesFirst(), "apply").exits(0)
	pool := func(patches ...string) manifests { return shop().with(md, patches...).only(md) }

	s.risky(rules.NoCapacityLeft, false, pool(pointMD("newer"), `spec: {`+mayLose(1)+`}`))
	s.risky(rules.NoCapacityLeft, true, pool(pointMD("pinned"), `spec: {`+mayLose(2)+`}`))

	s.risky(rules.ImageNotUpgraded, true, pool(pointMD("pinned"), `spec: {template: {spec: {version: v1.34.4}}}`))
	s.risky(rules.ImageNotUpgraded, false, pool(pointMD("newer"), `spec: {template: {spec: {version: v1.34.5}}}`))

	for seconds, warns := range map[int]bool{0: false, 30: true, 600: false} {
		timeout := fmt.Sprintf(`spec: {checks: {nodeStartupTimeoutSeconds: %d}}`, seconds)
		s.risky(rules.StartupTimeoutTooShort, warns, manifests{patched(healthCheckOf("workers"), timeout)})
	}

	s.kubectl(pool(), "apply").exits(0)
	s.risky(rules.ReplicasFightAutoscaler, true, pool(autoscaled))
	assert.Empty(t, s.kubectl(nil, "scale", "md/shop-workers", "--replicas=4").exits(0).stderr)
	s.edit(md, replicas(5)).silent()
	assert.NotContains(t, s.check(nil, "md/shop-workers", "-o", "json").exits(0).stdout, string(rules.ReplicasFightAutoscaler))
	s.risky(rules.ReplicasFightAutoscaler, true, pool(autoscaled))
	s.risky(rules.ReplicasFightAutoscaler, false, pool(autoscaled, `spec: {replicas: null}`))
}

func TestChangingAControlPlaneOfOneInMidRolloutDrawsAWarning(t *testing.T) {
	s := parallel(t).withoutHouseRules()
	file := shop().with(kcp, replicas(1)).without(md)
	running := func(command string) manifests {
		return file.with(kcp, `spec: {kubeadmConfigSpec: {preKubeadmCommands: [`+command+`]}}`).only(kcp)
	}
	s.given(manifests{copyOf(kcpTemplate, "next")})
	s.kubectl(file.templatesFirst(), "apply").exits(0)
	then := s.mark()
	s.risky(rules.QuorumAtRisk, false, file.with(kcp, pointKCP("next")).only(kcp))

	s.inMidRollout(kcp)
	s.plugin("undo kcp/shop-cp --dry-run").exits(0, "QuorumAtRisk: ")
	s.plugin("undo cluster/shop --dry-run --to-time "+then).exits(0, "QuorumAtRisk: ")
	s.risky(rules.QuorumAtRisk, true, running("date"))
}

func TestRiskyRolloutsOfATopologyDrawWarnings(t *testing.T) {
	s := parallel(t).givenClass(withPatch(topology(), workerPatch("true", "ami", "{id: ami-0a1b}")))
	entry := func(fields string, patches ...string) manifests {
		return topology().with(depot, append(patches, pools(`{class: general, name: pool-a, replicas: 2, `+fields+`}`))...).only(depot)
	}
	s.kubectl(entry(mayLose(1)), "apply").exits(0)
	pool := s.pool()
	// A new Machine counts as out of date for a moment, and its pool as being in mid-rollout.
	s.eventually("the pool has its Machines", func(c *assert.CollectT) {
		assert.EqualValues(c, 2, number(s.get(pool), "status", "upToDateReplicas"))
		assert.NotEmpty(c, capi.String(s.get(depot), "spec", "controlPlaneRef", "name"))
	})
	const dryRun = "--dry-run=server" // Each case then starts from the same Cluster.

	s.risky(rules.NoCapacityLeft, true, entry(mayLose(2), throughput(300)), dryRun)
	s.risky(rules.NoCapacityLeft, false, entry(mayLose(2)), dryRun)
	s.risky(rules.StartupTimeoutTooShort, true, entry(`healthCheck: {checks: {nodeStartupTimeoutSeconds: 30}}`), dryRun)
	s.risky(rules.StartupTimeoutTooShort, false, entry(`healthCheck: {checks: {nodeStartupTimeoutSeconds: 300}}`), dryRun)
	s.risky(rules.ImageNotUpgraded, true, entry(mayLose(1), `spec: {topology: {version: v1.34.4}}`,
		annotated("unsafe.topology.cluster.x-k8s.io/disable-update-version-check", "")), dryRun)

	// Cluster API itself refuses an entry that has both replicas and the annotations.
	s.edit(pool, autoscaled).silent()
	s.risky(rules.ReplicasFightAutoscaler, true, topology().only(depot), dryRun)
	s.risky(rules.ReplicasFightAutoscaler, false, topology().with(depot, pools(`{class: general, name: pool-a}`)).only(depot), dryRun)

	s.edit(class, `spec: {controlPlane: {healthCheck: {checks: {nodeStartupTimeoutSeconds: 30}}}}`, client.DryRunAll).warned(
		"StartupTimeoutTooShort: the control plane of Cluster depot: its MachineHealthCheck")

	controlPlane := kcp.named(capi.String(s.get(depot), "spec", "controlPlaneRef", "name"))
	firstTemplate, then := capi.InfrastructureRef(s.get(controlPlane)), s.mark()
	s.risky(rules.QuorumAtRisk, false, entry(mayLose(1), throughput(400)))
	s.eventually("the control plane has a new template", func(c *assert.CollectT) {
		assert.NotEqual(c, firstTemplate, capi.InfrastructureRef(s.get(controlPlane)))
	})
	s.inMidRollout(controlPlane)
	s.plugin("undo cluster/depot --dry-run --to-time "+then).exits(0, "QuorumAtRisk: ")
	s.eventually("the server has seen the rollout", func(c *assert.CollectT) {
		assert.Contains(c, s.kubectl(entry(mayLose(1), throughput(300)), "apply", dryRun).stderr, string(rules.QuorumAtRisk))
	})
	s.risky(rules.QuorumAtRisk, true, entry(mayLose(1), throughput(300)), dryRun)
	s.risky(rules.QuorumAtRisk, false, entry(mayLose(2), throughput(400)), dryRun)
}

func TestAPatchThatReplacesAListDrawsAWarning(t *testing.T) {
	s := parallel(t).givenClass(topology().get(class))
	adding := func(path, value string) manifests {
		return manifests{withPatch(topology(), `{name: tune, definitions: [{
			selector: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate,
				matchResources: {machineDeploymentClass: {names: [general]}}},
			jsonPatches: [{op: add, path: /spec/template/spec/`+path+`, value: `+value+`}]}]}`)}
	}
	const arguments = "joinConfiguration/nodeRegistration/kubeletExtraArgs"
	s.risky(rules.PatchReplacesList, true, adding(arguments, `[{name: max-pods, value: "50"}]`))
	s.risky(rules.PatchReplacesList, false, adding(arguments+"/-", `{name: max-pods, value: "50"}`))

	s.risky(rules.PatchReplacesList, false, adding("preKubeadmCommands", `[date]`))
	template := configTemplate.named("standard-worker")
	s.risky(rules.PatchReplacesList, true, topology().with(template, `spec: {template: {spec: {preKubeadmCommands: [sync]}}}`).only(template))
}
