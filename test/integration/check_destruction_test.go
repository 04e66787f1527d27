package integration

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/report"
)

var spotPool = id{capi.MachinePool, "spot"}

// machinePoolOf is a MachinePool of three in a Cluster, with its infrastructure.
func machinePoolOf(clusterName string) manifests {
	return parse(`{apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSMachinePool, metadata: {name: spot},
  spec: {minSize: 1, maxSize: 3, awsLaunchTemplate: {}}}
---
{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachinePool, metadata: {name: spot}, spec: {clusterName: ` + clusterName + `, replicas: 3,
  template: {spec: {clusterName: ` + clusterName + `, version: v1.34.3, bootstrap: {dataSecretName: spot},
    infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AWSMachinePool, name: spot}}}}}`)
}

func TestCheckPlansTheMachinesThatAMachinePoolGainsAndLoses(t *testing.T) {
	s := parallel(t)
	file := slices.Concat(shop().templatesFirst(), machinePoolOf("shop"))
	assert.Equal(t, report.Counts{Create: 3}, s.check(file, "-o", "json").exits(0).reportOn(spotPool).Change.Counts)
	s.given(file)

	s.check(file.with(spotPool, replicas(1))).exits(0, "MachinePool "+s.ns+"/spot: scales from 3 to 1\n", "2 to delete;")
	s.pullRequest(file, file.without(spotPool)).exits(0, "MachinePool "+s.ns+"/spot: deletes spot and its 3 Machines")
	assert.Contains(t, s.pullRequest(shop(), nil).stdout, "deletes spot and its 3 Machines", "it goes with its Cluster")
}

func TestCheckPlansTheRolloutOfAMachinePool(t *testing.T) {
	s := parallel(t)
	file := slices.Concat(shop().templatesFirst(), machinePoolOf("shop"))
	s.given(file)
	infrastructure := id{file[len(file)-2].GroupVersionKind(), "spot"}

	for name, test := range map[string]struct {
		object id
		patch  string
		code   int
		says   string
	}{
		"its version":       {spotPool, `spec: {replicas: 2, template: {spec: {version: v1.33.4}}}`, 1, "2 to replace"},
		"its bootstrap":     {spotPool, `spec: {template: {spec: {bootstrap: {dataSecretName: next}}}}`, 1, "3 to replace"},
		"its instance type": {infrastructure, `spec: {awsLaunchTemplate: {instanceType: t3.nano}}`, 1, "rolls out, as far as"},
		"its bounds":        {infrastructure, `spec: {maxSize: 5}`, 0, "changes in place"},
		"a label":           {spotPool, `metadata: {labels: {team: a}}`, 0, "changes in place"},
	} {
		s.stage(name, func(s *sandbox) {
			s.check(file.with(test.object, test.patch), "--fail-on=rollout").exits(test.code, test.says)
		})
	}
}

func TestCheckNamesAMachinePoolThatLeavesOrJoinsATopology(t *testing.T) {
	s := parallel(t)
	listing := func(entries string) string { return `spec: {topology: {workers: {machinePools: ` + entries + `}}}` }
	file := topology().with(depot, pausedCluster, listing(`[{class: spot, name: cheap, replicas: 2}]`)).
		with(class, `spec: {workers: {machinePools: [{class: spot,
  bootstrap: {templateRef: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, name: standard-worker}},
  infrastructure: {templateRef: {
    apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSMachineTemplate, name: standard-machine}}}]}}`)
	s.withoutHouseRules().kubectl(file.without(depot), "apply").exits(0)
	s.await(class, "VariablesReady", "True", "VariablesReady")
	s.kubectl(file.only(depot), "apply").exits(0)
	s.given(machinePoolOf("depot").with(spotPool, `metadata: {labels: {topology.cluster.x-k8s.io/pool-name: cheap}}`))

	s.check(file.with(depot, listing("null"))).exits(0, "/depot (MachinePool cheap): deletes cheap and its 3 Machines")
	s.check(file.with(depot, listing(`[{class: spot, name: cheap, replicas: 0}]`))).exits(0, "(MachinePool cheap): scales from 3 to 0")
	s.check(file.with(depot, `spec: {paused: false}`, listing(`[{class: spot, name: renamed, replicas: 2}]`)), "--max-clusters-rolled=0").
		exits(1, "replaces Machines in 1 cluster", "3 to delete", "MachinePool renamed (0 to 2 Machines)")
}

func TestARenamedPoolCountsAsARollout(t *testing.T) {
	s := parallel(t)
	file := slices.Concat(shop().templatesFirst(), machinePoolOf("shop"))
	paused := file.with(cluster, pausedCluster)
	s.kubectl(paused, "apply").exits(0)
	renamed := func(file manifests, size int) manifests {
		return file.with(spotPool, replicas(size), `metadata: {name: cheap}`)
	}
	gate := []string{"--max-clusters-rolled=0", "--fail-on=rollout"}

	s.pullRequest(paused, renamed(file, 2), gate...).
		exits(1, "replaces Machines in 1 cluster", "creates it and deletes another pool", "shop: MachinePool cheap (0 to 2 Machines)")
	s.pullRequest(paused, renamed(file, 0), gate...).exits(1, "shop: MachinePool cheap\n")
	s.pullRequest(paused, renamed(paused, 2), gate...).exits(0, "0 Machines to create")
	s.pullRequest(paused, file.without(spotPool), gate...).exits(0, "3 to delete")
	s.pullRequest(paused, append(file, renamed(file, 2).only(spotPool.named("cheap"))...), gate...).exits(0, "2 Machines to create")
}

func TestCheckFailsAChangeThatDeletesACluster(t *testing.T) {
	s := parallel(t)
	s.given(shop())
	home := parse(`{apiVersion: v1, kind: Namespace, metadata: {name: ` + s.ns + `}}`)

	gone := s.pullRequest(shop(), nil, s.asCI(), "-o", "json").exits(1, "this change deletes Cluster shop", "--ignore ClusterDeleted")
	assert.Equal(t, []string{"error ClusterDeleted"}, gone.reasons())
	s.pullRequest(shop(), nil, "--ignore", "ClusterDeleted").exits(0, "deletes shop-cp", "0 denied")
	s.pullRequest(shop(), shop().without(awsCluster)).exits(1, "does not survive the loss of its infrastructure")
	s.pullRequest(slices.Concat(home, shop()), shop()).exits(1, "since its Namespace is deleted", "this change deletes Cluster shop")

	s.check(shop().with(cluster, annotated("argocd.argoproj.io/hook", "Sync"))).exits(1, "it is a hook", "this change deletes Cluster shop")
	s.check(shop().with(cluster, annotated("argocd.argoproj.io/hook", "Skip"))).exits(0)

	s.edit(cluster, annotated("capiguard.io/ignore", "ClusterDeleted")).allowed()
	s.pullRequest(shop(), nil).exits(0, "that capiguard.io/ignore silences: ClusterDeleted on Cluster "+s.ns+"/shop")
	s.pullRequest(shop(), shop().without(awsCluster)).exits(1, "silences: ClusterDeleted on AWSCluster", "Keep it, or remove both")
}

func TestCheckFailsADowngradeThatAnApplyOnlyWarnsOf(t *testing.T) {
	s := parallel(t)
	file := shop().with(cluster, pausedCluster)
	s.given(file)
	machine := id{capi.Machine, "running"}
	s.given(parse(`{apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine,
  metadata: {name: running, labels: {cluster.x-k8s.io/control-plane: ""}},
  spec: {clusterName: shop, version: v1.34.3, bootstrap: {dataSecretName: a},
    infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AWSMachine, name: running}}}`))
	require.NoError(t, env.Client.Status().Patch(t.Context(), s.object(machine), mergePatch(`status: {nodeRef: {name: a}}`)))
	const older = `spec: {version: v1.33.4}`
	back := file.with(kcp, older).with(md, `spec: {template: {spec: {version: v1.33.4}}}`)

	r := s.check(back, "-o", "json").exits(1, "Keep it at v1.34.3")
	assert.Equal(t, []string{"error Downgrade", "warning Paused"}, r.reasons())
	assert.NotContains(t, strings.ToLower(r.stdout), "upgrade")
	s.check(back, "--ignore", "Downgrade").exits(0)
	s.check(back.with(kcp, annotated("capiguard.io/ignore", "Downgrade"))).exits(0, "silences: Downgrade on KubeadmControlPlane")
	s.eventually("the server has seen the Machine", func(c *assert.CollectT) {
		answer := s.edit(kcp, older, client.DryRunAll)
		require.NoError(c, answer.err)
		assert.Contains(c, strings.Join(answer.warnings, "\n"), "Downgrade: ")
	})
}

func TestFailOnDeleteCountsMachinesAndNotTemplates(t *testing.T) {
	s := parallel(t)
	s.given(shop())

	s.check(shop().with(md, replicas(0)), "--fail-on=delete").exits(1, "scales from 2 to 0", "--fail-on=delete is set")
	rotated := append(shop().without(mdTemplate).with(md, pointMD("next")), copyOf(mdTemplate, "next"))
	s.pullRequest(shop(), rotated, "--fail-on=delete").exits(0, "AWSMachineTemplate "+s.ns+"/shop-workers: deletes")
}

func TestCheckPlansAForcedReplacementAsADeletion(t *testing.T) {
	long(t)
	s := parallel(t)
	always := annotated("argocd.argoproj.io/sync-options", "Force=true,Replace=true")
	const labelled = `metadata: {labels: {team: a}}`
	file := shop().with(md, eagerMD, always).with(kcp, annotated("kustomize.toolkit.fluxcd.io/force", "enabled"))
	s.withoutHouseRules().kubectl(file, "apply").exits(0)
	s.eventually("the pool counts its Machines", func(c *assert.CollectT) {
		assert.EqualValues(c, 2, number(s.get(md), "status", "replicas"))
	})
	asCI := s.asCI()

	s.check(file, asCI, "--fail-on=delete,warning").exits(0)
	s.check(file.with(md, labelled), asCI, "--fail-on=delete").exits(1, "shop-workers: is deleted with its 2 Machines and created again",
		"Plan: 2 Machines to create, 0 to replace, 0 to change in place, 2 to delete; 1 object to create, 0 to update, 1 to delete.")
	s.check(file.with(kcp, labelled), asCI).exits(0, "0 to delete.", "deletes and creates it at every sync")
	s.check(file.with(kcp, `spec: {kubeadmConfigSpec: {clusterConfiguration: {certificatesDir: /pki}}}`), asCI).
		exits(1, "deletes KubeadmControlPlane shop-cp before it is created again")
	s.check(file.with(cluster, always), asCI).exits(1, "deletes Cluster shop before", "created again, since its Cluster is deleted")

	then := s.mark()
	s.edit(md, tier("batch")).allowed()
	assert.NotContains(t, s.plugin("undo cluster/shop --to-time "+then).exits(0, "in place").stdout, "created again", "an undo patches")
}
