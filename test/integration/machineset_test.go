package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
)

var bare = id{capi.MachineSet, "bare"}

// bareSet is the example's pool as a MachineSet that no MachineDeployment controls.
// It has the Cluster's label already, since its controller would add that in a revision of its own.
func bareSet() *unstructured.Unstructured {
	const labels = `{pool: bare, cluster.x-k8s.io/cluster-name: shop}`
	return copyOf(md, bare.name, `{kind: MachineSet, spec: {selector: {matchLabels: `+labels+`}, template: {metadata: {labels: `+labels+`}}}}`)
}

func TestABareMachineSetGetsPreflightHistoryAndTheCondition(t *testing.T) {
	s := parallel(t)
	s.given(append(workersInCluster(), copyOf(mdTemplate, "next"), copyOf(mdTemplate, "forbidden", badKey)))
	s.create(patched(bareSet(), pointMD("forbidden"))).refused("MachineSet bare could not create machines", "sshKeyName must be one of")
	s.check(manifests{patched(bareSet(), pointMD("forbidden"))}).exits(1, "Denied     MachineSet")
	s.create(bareSet()).silent()
	s.await(bare, admissible, "True", "Admitted")

	s.check(manifests{patched(bareSet(), pointMD("next"))}).exits(0, "changes, but replaces no Machine")
	s.edit(bare, pointMD("next")).silent()
	assert.Equal(t, []string{"2 NewMachinesOnly", "1 Initial"}, s.revisions(bare))
	s.plugin("undo ms/bare").exits(0, "only new ones get all of the change")
	assert.Equal(t, mdTemplate.name, capi.InfrastructureRef(s.get(bare)).Name)

	var made []unstructured.Unstructured
	s.eventually("the pool has a set", func(c *assert.CollectT) { made = s.ofPool(anyMachineSet, md.name); assert.NotEmpty(c, made) })
	assert.Zero(t, conditionOf(&made[0], admissible), "a pool's own set is not judged")
	s.plugin("history ms/"+made[0].GetName()).exits(2, "belongs to a MachineDeployment")
}

func TestASetThatOutlivesItsMachineDeploymentIsAnOwnerToAll(t *testing.T) {
	long(t)
	s := parallel(t)
	s.given(workersInCluster())
	var made []unstructured.Unstructured
	s.eventually("the pool has a set", func(c *assert.CollectT) { made = s.ofPool(anyMachineSet, md.name); assert.NotEmpty(c, made) })
	orphan := id{capi.MachineSet, made[0].GetName()}

	// As the garbage collector does for kubectl delete --cascade=orphan. The set keeps the pool's label.
	s.edit(md, annotated(clusterv1.PausedAnnotation, "")).allowed()
	s.await(md, clusterv1.PausedCondition, "True", clusterv1.PausedReason)
	s.edit(md, `metadata: {finalizers: null}`).allowed()
	s.edit(orphan, `metadata: {ownerReferences: null}`).allowed()
	s.remove(md)

	s.await(orphan, admissible, "True", "Admitted")
	s.plugin("check ms/"+orphan.name).exits(0, "Admitted   MachineSet")
	s.remove(mdTemplate)
	s.create(shop().with(mdTemplate, badKey).get(mdTemplate)).refused("MachineSet " + orphan.name + " could not create machines")
	assert.Contains(t, s.await(cluster, admissible, "False", "TemplateRefused").Message, orphan.name)
}

func TestTheTemplatesOfATopologysMachinePoolMustExist(t *testing.T) {
	s := parallel(t).withoutHouseRules()
	file := topology().with(class, `spec: {workers: {machinePools: [{class: spot,
		bootstrap: {templateRef: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta2, kind: KubeadmConfigTemplate, name: misspelt}},
		infrastructure: {templateRef: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSMachineTemplate,
			name: standard-machine}}}]}}`).
		with(depot, `spec: {topology: {workers: {machinePools: [{class: spot, name: spot}]}}}`)
	s.check(file).exits(1, "KubeadmConfigTemplate misspelt does not exist", "the MachinePool spot of Cluster depot")
}
