package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/undo"
)

func TestAnEveningsEditsToAClassicClusterAreShownAndTakenBack(t *testing.T) {
	long(t)
	s := parallel(t)
	s.given(living().with(kcp, replicas(1), `spec: {kubeadmConfigSpec: `+fileWith(secretContent)+`}`).with(md, replicas(1)).templatesFirst())
	s.converges("shop")
	before, evening := s.specs(), s.mark()

	s.stage("a file's content is restored while an old Machine has it", func(s *sandbox) {
		s.edit(cluster, pausedCluster).allowed()
		s.edit(kcp, `spec: {kubeadmConfigSpec: `+fileWith("another")+`}`).allowed()
		undone := s.plugin("undo kcp/shop-cp").exits(0, "rolled back", "content: (hidden")
		assert.NotContains(s.t, undone.stdout+undone.stderr, secretContent)
		assert.Equal(s.t, before, s.specs())
		s.assertNoSecretInAnnotations()
		s.edit(cluster, `spec: {paused: false}`).allowed()
		evening = s.mark()
	})

	s.editAs("ana", md, `spec: {template: {spec: {`+taint+`}}}`, "batch only")
	s.editAs("ben", configTemplate, kubeletFlag("50"), "fewer pods")
	s.editAs("ben", kcp, `spec: {kubeadmConfigSpec: `+apiServerFlag("30")+`}`, "audit")
	s.editAs("cho", md, tier("batch"), "relabel")
	s.edit(md, replicas(2)).allowed()
	s.given(manifests{copyOf(md, "late", replicas(0))})
	s.converges("shop")

	s.stage("one history has all of it", func(s *sandbox) {
		assertHolds(s.t, strings.Join(s.timelineOf("shop", evening), "\n"),
			`MachineDeployment by ana (batch only): spec.template.spec.taints=[{"effect":"NoSchedule"`,
			`KubeadmConfigTemplate by ben (fewer pods): `+
				`spec.template.spec.joinConfiguration.nodeRegistration.kubeletExtraArgs[max-pods]={"name":"max-pods","value":"50"}`,
			`KubeadmControlPlane by ben (audit): spec.kubeadmConfigSpec.clusterConfiguration.apiServer.extraArgs[audit-log-maxage]=`,
			`MachineDeployment by cho (relabel): spec.template.metadata.labels[node.cluster.x-k8s.io/tier]="batch"`)
		s.plugin("history cluster/shop --since "+evening).exits(0, "kubeletExtraArgs[max-pods]: <none> -> 50", "5 revisions since "+evening)
		s.plugin("history -A --since "+evening).exits(0, s.ns+"   shop", "fewer pods")
		s.plugin("diff cluster/shop --since "+evening).
			exits(0, "+++ kubeadmconfigtemplate/shop-workers", "+        - name: audit-log-maxage", "--- /dev/null\n+++ md/late")
		s.plugin("status cluster/shop").exits(0, "note:  1 Machine made before kubeadmconfigtemplate/shop-workers was last edited")
	})
	s.stage("one undo takes it back", func(s *sandbox) {
		edited := s.specs()
		s.plugin("undo cluster/shop --dry-run=server -o yaml --to-time "+evening).
			exits(0, "kind: List", "kind: KubeadmConfigTemplate", "(server dry run)")
		require.Equal(s.t, edited, s.specs())

		undone := s.plugin("undo cluster/shop --to-time "+evening).
			exits(0, "Taking cluster/shop back to "+evening, "Created since, and left alone: md/late",
				"0 Machines to create, 1 to replace, 2 to change in place, 0 to delete; 3 objects to restore",
				"md/shop-workers has 1 Machine made from the content that is taken back")
		assert.Regexp(s.t, "(?s)kubeadmconfigtemplate/shop-workers restored\nkcp/shop-cp restored\nmd/shop-workers restored\ncluster/shop "+
			"rolled back", undone.stdout)
		s.remove(md.named("late"))
		s.edit(md, replicas(1)).allowed()
		s.converges("shop")
		assert.Equal(s.t, before, s.specs())
		s.plugin("undo cluster/shop --to-time "+evening).exits(0, "there is nothing to restore")
		s.assertNoSecretInAnnotations()
	})
	s.stage("the command for the Machines of a template works as it is printed", func(s *sandbox) {
		command := undo.RollCommand(s.get(md), nil)
		s.run(s.command("sh", "-c", command+" --dry-run=server -o jsonpath={.spec.rollout.after}")).exits(0, "Z")
	})
}

func TestAnEveningsEditsToAClusterWithAClassAreShownAndTakenBack(t *testing.T) {
	long(t)
	s := parallel(t).withoutHouseRules()
	const poolB = `{class: general, name: pool-b, replicas: 1}`
	pool := func(fields string) string { return `{class: general, name: pool-a, replicas: 1, ` + fields + `}` }
	const web, batch = `metadata: {labels: {node.cluster.x-k8s.io/tier: web}}`, `metadata: {labels: {node.cluster.x-k8s.io/tier: batch}}`
	// Cluster API lets nobody edit the spec of a control plane's template.
	audited := patched(livingTopology().get(classKCP),
		`{metadata: {name: audited}, spec: {template: {spec: {kubeadmConfigSpec: `+apiServerFlag("30")+`}}}}`)
	s.given(append(livingTopology().with(depot, pools(pool(web), poolB)), audited))
	s.converges("depot")
	s.awaitHealth(depot, "Current", "Healthy", "")
	before, evening := s.specs(), s.mark()
	workers := id{md.kind, s.list(md.kind, client.MatchingLabels{clusterv1.ClusterTopologyMachineDeploymentNameLabel: "pool-a"})[0].GetName()}

	for i, edit := range []struct {
		user         string
		object       id
		patch, cause string
	}{
		{"ana", depot, pools(pool(web + ", " + taint)), "batch only"},
		{"ben", classWorkers, kubeletFlag("50"), "fewer pods"},
		{"cho", depot, pools(pool(batch + ", " + taint)), "relabel"},
	} {
		s.editAs(edit.user, edit.object, edit.patch, edit.cause)
		s.awaitRevision(workers, fmt.Sprint(i+2))
		s.mark()
	}
	s.editAs("ben", class, `spec: {controlPlane: {templateRef: {name: audited}}}`, "audit")
	s.awaitRevision(id{kcp.kind, s.list(kcp.kind)[0].GetName()}, "2")
	s.mark()
	s.editAs("cho", depot, throughput(500), "faster disks")
	s.awaitRevision(workers, "5")
	s.awaitHealth(depot, "InProgress", "Progressing", "")

	assertHolds(t, strings.Join(s.timelineOf("depot", evening), "\n"),
		"Cluster by ana (batch only): spec.topology.workers.machineDeployments[pool-a].taints=",
		"machineDeployments[pool-b]=\nMachineDeployment by ana (batch only): spec.template.spec.taints",
		"\nMachineDeployment by ben (fewer pods): spec.template.spec.bootstrap.configRef.name=",
		`[node.cluster.x-k8s.io/tier]="batch"`+"\nMachineDeployment by cho (relabel)",
		`ClusterClass by ben (audit): spec.controlPlane.templateRef.name="audited"`,
		"\nKubeadmControlPlane by ben (audit): spec.kubeadmConfigSpec",
		"Cluster by cho (faster disks): spec.topology.variables[diskThroughput].value=500", "\nMachineDeployment by cho (faster disks)")
	s.plugin("history cluster/depot").exits(0, "└─md/"+workers.name, "topology, for cho", "variables[diskThroughput].value: 250 -> 500")

	s.plugin("undo cluster/depot --to-time "+evening).exits(0, "(pool pool-b): is created, with 1 Machine", "cluster/depot rolled back")
	assert.Equal(t, before, s.specs())
	s.converges("depot")
	s.awaitHealth(depot, "Current", "Healthy", "")
	assert.Empty(t, must(s.history(workers).Between(1, s.history(workers).Revisions[0].Revision)).AlsoChanged)
	assert.Equal(t, "web", tierOf(s.get(workers)))
}
