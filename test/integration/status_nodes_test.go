package integration

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
)

func TestStatusNamesTheHealthCheckThatReplacesMachinesWithNoNode(t *testing.T) {
	long(t)
	s := parallel(t).withoutHouseRules()
	s.given(living().with(kcp, replicas(1)).with(md, replicas(1)).templatesFirst())
	s.converges("shop")
	s.givenDespite(parse(`{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineHealthCheck, metadata: {name: workers},
		spec: {clusterName: shop, selector: {matchLabels: {pool: workers}}, checks: {nodeStartupTimeoutSeconds: 30}}}`))
	s.given(manifests{copyOf(configTemplate, "broken", `spec: {template: {spec: {preKubeadmCommands: ["exit 1"]}}}`)})

	// The lab's cloud boots no Machine that has a provider ID already.
	const neverBoots = "aws:///simulated/never"
	s.edit(md, `spec: {template: {spec: {providerID: "`+neverBoots+`", bootstrap: {configRef: {name: broken}}}}}`).allowed()
	newMachineOtherThan := func(name string) (found *unstructured.Unstructured) {
		s.eventually("the pool has a new Machine", func(c *assert.CollectT) {
			for _, machine := range s.ofPool(anyMachine, md.name) {
				if capi.String(&machine, "status", "nodeRef", "name") == "" && machine.GetName() != name {
					found = &machine
				}
			}
			require.NotNil(c, found)
		})
		return found
	}
	first := newMachineOtherThan("")
	assert.NotContains(t, s.says("status md/shop-workers", "is starting", "next:  wait").stdout, "never got a Node")

	second := newMachineOtherThan(first.GetName())
	said := s.says("status cluster/shop -o json", second.GetName()+" is without a Node",
		"its Machines never got a Node, and MachineHealthCheck workers keeps replacing such Machines (nodeStartupTimeoutSeconds: 30)")
	assert.WithinDuration(t, first.GetCreationTimestamp().Time, gjson.Get(said.stdout, "clusters.0.since").Time(), 10*time.Second)
	assert.Contains(t, s.nextOf("cluster/shop"),
		"take back revision 2 of md/shop-workers, which changed spec.template.spec.bootstrap.configRef.name: "+
			"kubectl capiguard undo -n "+s.ns+" md/shop-workers --to-revision=1")
	s.plugin("status cluster/shop --wait --stall-timeout=25s").exits(1, "no progress for 25s")

	s.plugin("undo md/shop-workers --to-revision=1").exits(0)
	s.converges("shop")

	// An edit in place rolls nothing, so it shows at the next scale-up.
	s.edit(configTemplate, `spec: {template: {spec: {preKubeadmCommands: ["exit 1"]}}}`).allowed()
	set := id{capi.MachineSet, s.ofPool(anyMachine, md.name)[0].GetOwnerReferences()[0].Name}
	s.edit(set, `spec: {template: {spec: {providerID: "`+neverBoots+`"}}}`).allowed()
	s.edit(md, replicas(2)).allowed()
	first = newMachineOtherThan("")
	second = newMachineOtherThan(first.GetName())
	said = s.says("status md/shop-workers -o json", second.GetName()+" is without a Node", "MachineHealthCheck workers keeps replacing",
		"kubectl capiguard undo -n "+s.ns+" kubeadmconfigtemplate/shop-workers --to-revision=1")
	assert.WithinDuration(t, first.GetCreationTimestamp().Time, gjson.Get(said.stdout, "clusters.0.since").Time(), 10*time.Second)
}

func TestStatusShowsVersionsAndImagesOfTheSelectedClusters(t *testing.T) {
	s := parallel(t).withoutHouseRules()
	s.given(shop().with(cluster, `metadata: {labels: {env: prod}}`).
		with(mdTemplate, `spec: {template: {spec: {ami: {id: ami-0a1b}}}}`).templatesFirst())
	s.givenDespite(append(manifests{copyOf(awsCluster, "idle")},
		parse(`{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {name: idle, labels: {env: test}},
		spec: {paused: true, infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AWSCluster, name: idle}}}`)...))

	table := s.plugin("status -l env=prod -o wide").exits(1).stdout
	assert.Regexp(t, `shop .* v1\.34\.3 +ami-0a1b `, table)
	assert.NotContains(t, table, "idle")
	data := s.plugin("status cluster/shop -o json").exits(1).stdout
	assert.Equal(t, "v1.34.3", gjson.Get(data, "clusters.0.version").Str)
	assert.JSONEq(t, `{"ami.id": "ami-0a1b"}`, gjson.Get(data, "clusters.0.owners.1.image").Raw)
	assert.NotContains(t, s.plugin("status -l env=test --wait --stall-timeout=1s").exits(1, "cluster/idle").stdout, "shop")

	s.plugin("history -l env=prod").exits(0, "md/shop-workers")
	assert.NotContains(t, s.plugin("history -l env=test").exits(0).stdout, "shop")
	for _, command := range []string{"status", "status --wait", "history"} {
		s.plugin(command+" -l env=prd").exits(2, "no Cluster in "+s.ns+" matches -l env=prd")
	}
}
