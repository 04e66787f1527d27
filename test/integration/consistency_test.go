package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/test/lab"
)

const specConsistent = "SpecConsistent"

func (s *sandbox) delete(i id, options ...client.DeleteOption) *outcome {
	object := s.object(i)
	return s.write(object, func(c client.Client) error { return c.Delete(s.t.Context(), object, options...) })
}

func TestAnApplyWarnsOfWhatItBringsIn(t *testing.T) {
	s := parallel(t)
	s.given(append(shop().templatesFirst(), healthCheckOf("workers")))
	s.eventually("the Cluster has its failure domains", func(c *assert.CollectT) { assert.Contains(c, s.text(cluster), "zone-a") })
	s.await(cluster, specConsistent, "True", "Consistent")

	s.edit(md, workersAhead, client.DryRunAll).warned("VersionSkew: ", "workers may not be newer")
	s.edit(kcp, newerKCP, client.DryRunAll).warned("VersionSkew: ", "until it follows")
	s.edit(configTemplate, `spec: {template: {spec: {preKubeadmCommands: [a]}}}`).warned("TemplateEdited: ", "MachineDeployment shop-workers")
	s.edit(healthCheck, `spec: {selector: {matchLabels: {pool: wrokers}}}`, client.DryRunAll).warned("HealthCheckMatchesNothing: ")
	s.create(copyOf(cluster, "annex"), client.DryRunAll).warned("ReferenceTaken: ", "belongs to Cluster shop")
	s.edit(md, both(workersAhead, annotated("capiguard.io/ignore", "VersionSkew")), client.DryRunAll).silent()
	s.edit(md, both(workersAhead, mode("off")), client.DryRunAll).silent()

	s.edit(md, `spec: {template: {spec: {failureDomain: zone-q}}}`).warned("UnknownFailureDomain: ", "zone-a")
	s.edit(md, tier("batch")).silent()
	s.eventually("the condition has the warning", func(c *assert.CollectT) {
		condition := conditionOf(s.get(cluster), specConsistent)
		assert.Equal(c, metav1.ConditionTrue, condition.Status)
		assert.Contains(c, condition.Message, "UnknownFailureDomain: MachineDeployment shop-workers")
	})

	s.edit(cluster, pausedCluster).silent()
	s.eventually("the server has seen the pause", func(c *assert.CollectT) {
		assert.Contains(c, fmt.Sprint(s.edit(md, replicas(3), client.DryRunAll).warnings),
			"Paused: the change to MachineDeployment shop-workers will do nothing yet")
	})
}

func TestARunawaySelectorIsRefusedUnlessExcused(t *testing.T) {
	s := parallel(t)
	s.given(shop().only(mdTemplate, configTemplate))
	s.create(copyOf(md, "copy", runawaySelector)).refused("SelectorRunaway: ", "without end")
	s.create(copyOf(md, "copy", runawaySelector, mode("warn")), client.DryRunAll).warned("SelectorRunaway: ",
		"Allowed because capiguard.io/preflight is warn")

	set := copyOf(md, "bare", `kind: MachineSet`, strings.ReplaceAll(runawaySelector, "deployment-name", "set-name"))
	assert.ErrorContains(t, s.create(set, client.DryRunAll).err, "SelectorRunaway: MachineSet bare")
}

func TestATopologyThatRendersARefusedObjectIsRefused(t *testing.T) {
	s := parallel(t).givenClass(topology().get(class))
	const even = "Rejected: the API server would refuse the KubeadmControlPlane of the control plane of Cluster depot: " +
		"spec.replicas: Forbidden: cannot be an even number"
	s.create(topology().with(depot, evenTopology).get(depot)).refused(even)
	s.create(topology().with(depot, evenTopology, mode("warn")).get(depot), client.DryRunAll).warned(even, "Allowed because")
	s.create(topology().with(depot, evenTopology, annotated("capiguard.io/ignore", "Rejected")).get(depot), client.DryRunAll).silent()

	s.create(topology().get(depot)).silent()
	s.edit(depot, evenTopology).refused(even)
	s.edit(depot, `spec: {topology: {controlPlane: {replicas: 3}}}`, client.DryRunAll).silent()

	s.edit(depot, both(evenTopology, mode("warn"))).warned(even)
	s.edit(depot, `{metadata: {annotations: null}, spec: {topology: {controlPlane: {replicas: 4}}}}`).warned(
		"it was not admitted before this change either")
}

func TestDeletingATemplateInUseWarnsAndGoesThrough(t *testing.T) {
	s := parallel(t).givenClass(topology().get(class))
	s.given(append(shop().templatesFirst(), copyOf(mdTemplate, "spare"), copyOf(mdTemplate, "next")))
	s.await(md, admissible, "True", "Admitted")

	s.delete(mdTemplate.named("spare")).silent()
	s.delete(awsClusterTemplate, client.DryRunAll).warned("TemplateInUse: ", "ClusterClass standard")
	s.delete(kcpTemplate, client.DryRunAll).warned(
		"TemplateInUse: AWSMachineTemplate shop-cp is deleted while in use by KubeadmControlPlane shop-cp")
	asController := s.kubectl(nil, "delete", "awsmachinetemplate/shop-cp", "--dry-run=server", "--as="+lab.CAPIUser,
		"--as-group=system:masters").exits(0)
	assert.Empty(t, asController.stderr)

	s.edit(md, pointMD("next")).allowed()
	s.delete(mdTemplate).silent()

	s.delete(configTemplate).warned("MachineDeployment shop-workers")
	_, err := s.find(configTemplate)
	assert.True(t, apierrors.IsNotFound(err))

	s.edit(cluster, `metadata: {finalizers: [example.com/held]}`).allowed()
	s.edit(kcp, `metadata: {annotations: {cluster.x-k8s.io/paused: ""}}`).allowed()
	s.remove(cluster)
	s.delete(kcpTemplate).silent()
}

var awsClusterTemplate = id{awsKind("AWSClusterTemplate"), "standard"}

func TestAMissingPartnerMakesNoConditionFalseUntilTheFileHasHadItsTime(t *testing.T) {
	long(t)
	s := parallel(t)
	clusters, pools := s.record(capi.Cluster), s.record(md.kind)
	s.given(shop().without(awsCluster, mdTemplate))

	message := s.await(cluster, specConsistent, "False", "ReferenceNotFound").Message
	assert.Contains(t, message, "Cluster shop refers to AWSCluster shop, which does not exist")
	s.await(md, admissible, "False", "TemplateNotFound")
	for conditionType, seen := range map[string][]sighting{specConsistent: clusters(), admissible: pools()} {
		for _, version := range seen {
			if condition := conditionOf(version.Unstructured, conditionType); condition.Status == metav1.ConditionFalse {
				assert.GreaterOrEqual(t, condition.LastTransitionTime.Sub(version.GetCreationTimestamp().Time), rules.Grace, conditionType)
			}
		}
	}
	s.given(shop().only(mdTemplate))
	s.await(cluster, admissible, "True", "Admitted")
	s.awaitHealth(cluster, "Failed", "Degraded", "ReferenceNotFound")
	s.plugin("status cluster/shop").exits(1, "Blocked", "AWSCluster shop, which does not exist")
	s.check(nil, "cluster/shop").exits(1, "AWSCluster shop, which does not exist")
	assert.Positive(t, s.metric("capiguard_conditions{", specConsistent, "ReferenceNotFound"))

	s.edit(cluster, pausedCluster).allowed()
	assert.Contains(t, s.await(cluster, specConsistent, "True", "Consistent").Message, "ReferenceNotFound")
	assert.NotContains(t, s.plugin("status cluster/shop").exits(1).stdout, "Blocked")

	s.edit(cluster, `spec: {paused: false}`).allowed()
	s.await(cluster, specConsistent, "False", "ReferenceNotFound")
	s.edit(cluster, annotated("capiguard.io/ignore", "ReferenceNotFound")).allowed()
	s.await(cluster, specConsistent, "True", "Consistent")
	s.edit(cluster, `metadata: {annotations: null}`).allowed()
	s.await(cluster, specConsistent, "False", "ReferenceNotFound")

	s.given(shop().only(awsCluster))
	assert.Empty(t, s.await(cluster, specConsistent, "True", "Consistent").Message)
}
