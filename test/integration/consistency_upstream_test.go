package integration

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/rules"
)

// Each test here has a rule predict a fault, lets the fault in, and watches Cluster API's own controllers fail as predicted.

// predicts checks that a review of a change, against the live objects, finds a reason.
func (s *sandbox) predicts(reason finding.Reason, severity finding.Severity, applied manifests, deleted ...id) {
	s.t.Helper()
	change := rules.Change{Live: fleet.Objects(env.Client)}
	for _, object := range applied {
		change.Applied = append(change.Applied, patched(object, "metadata: {namespace: "+s.ns+"}"))
	}
	for _, i := range deleted {
		change.Deleted = append(change.Deleted, graph.KeyOf(s.object(i)))
	}
	report := rules.Review(s.t.Context(), change)
	require.Empty(s.t, report.Skipped)
	require.True(s.t, slices.ContainsFunc(report.Findings, func(f finding.Finding) bool {
		return f.Reason == reason && f.Severity == severity
	}), report.Findings)
}

// awaitWords waits until one of Cluster API's conditions has words in its reason or message.
func (s *sandbox) awaitWords(i id, conditionType, words string) {
	s.t.Helper()
	s.eventually(conditionType+" on "+i.name+" says "+words, func(c *assert.CollectT) {
		condition := conditionOf(s.get(i), conditionType)
		assert.Contains(c, condition.Reason+": "+condition.Message, words)
	})
}

func (s *sandbox) ofPool(kind id, pool string) []unstructured.Unstructured {
	return s.list(kind.kind, client.MatchingLabels{clusterv1.MachineDeploymentNameLabel: pool})
}

var anyMachine, anyMachineSet = id{kind: capi.Machine}, id{kind: capi.MachineSet}

func TestClusterAPIFailsOnARejectedTopology(t *testing.T) {
	long(t)
	s := parallel(t).givenClass(topology().get(class))
	s.givenDespite(topology().with(depot, `spec: {topology: {controlPlane: {replicas: 2}}}`).only(depot))

	s.awaitWords(depot, clusterv1.ClusterTopologyReconciledCondition, "cannot be an even number")
	assert.Empty(t, s.list(kcp.kind))
	s.eventually("the rule finds it", func(c *assert.CollectT) {
		findings := rules.Cluster(t.Context(), fleet.Objects(env.Client), s.ns, depot.name).Findings
		require.NotEmpty(c, findings)
		assert.Equal(c, rules.Rejected, findings[0].Reason)
	})
}

func TestClusterAPIWaitsForAReferenceThatIsNotFound(t *testing.T) {
	long(t)
	s := parallel(t).withoutHouseRules()
	misspelt := shop().with(cluster, `spec: {controlPlaneRef: {name: shop-pc}, infrastructureRef: {name: shpo}}`)
	orphan := manifests{copyOf(md, "orphan", `spec: {clusterName: none, template: {spec: {clusterName: none}}}`)}
	for _, file := range []manifests{orphan, topology().only(depot), misspelt} {
		s.predicts(rules.ReferenceNotFound, finding.Error, file)
		s.givenDespite(file)
	}

	s.awaitWords(cluster, clusterv1.ClusterControlPlaneAvailableCondition, "DoesNotExist")
	s.awaitWords(cluster, clusterv1.ClusterInfrastructureReadyCondition, "DoesNotExist")
	s.awaitWords(depot, clusterv1.ClusterTopologyReconciledCondition, "not found")
	s.eventually("the younger pool, which has a Cluster, has a MachineSet", func(c *assert.CollectT) {
		assert.NotEmpty(c, s.ofPool(anyMachineSet, md.name))
	})
	assert.Empty(t, s.ofPool(anyMachineSet, "orphan"))
}

func TestClusterAPIDeletesATakenControlPlaneWithTheSecondCluster(t *testing.T) {
	long(t)
	s, annex := parallel(t), cluster.named("annex")
	s.given(shop().without(md).templatesFirst())
	owners := func(n int) {
		s.eventually("the control plane has its owners", func(c *assert.CollectT) { assert.Len(c, s.get(kcp).GetOwnerReferences(), n) })
	}
	owners(1)
	second := manifests{copyOf(awsCluster, annex.name), copyOf(cluster, annex.name, `spec: {infrastructureRef: {name: annex}}`)}
	s.predicts(rules.ReferenceTaken, finding.Error, second)
	s.given(second)
	owners(2)

	s.remove(annex)
	s.eventually("the first Cluster's control plane is deleted", func(c *assert.CollectT) {
		object, err := s.find(kcp)
		assert.True(c, apierrors.IsNotFound(err) || object.GetDeletionTimestamp() != nil)
	})
	assert.Nil(t, s.get(cluster).GetDeletionTimestamp())
}

func TestClusterAPIMakesMachinesWithoutEndForARunawaySelector(t *testing.T) {
	long(t)
	s := parallel(t)
	s.given(shop().without(md).templatesFirst())
	const labels = `{cluster.x-k8s.io/deployment-name: shop-workers}`
	copied := manifests{
		copyOf(md, "copy", eagerMD, replicas(1), `spec: {selector: {matchLabels: `+labels+`}, template: {metadata: {labels: `+labels+`}}}`),
	}
	s.predicts(rules.SelectorRunaway, finding.Error, copied)

	// A pause of the Cluster ends the runaway, at the fourth Machine or when the wait gives up.
	defer func() { s.edit(cluster, pausedCluster).allowed() }()
	s.givenDespite(copied)
	s.eventually("one replica has four Machines", func(c *assert.CollectT) { assert.GreaterOrEqual(c, len(s.ofPool(anyMachine, "copy")), 4) })
}

func TestClusterAPIMakesNoMachineOnceATemplateInUseIsDeleted(t *testing.T) {
	long(t)
	s := parallel(t).givenClass(topology().get(class))
	s.given(shop().with(md, eagerMD, replicas(1)).templatesFirst())
	s.eventually("the pool has its Machine", func(c *assert.CollectT) { assert.Len(c, s.ofPool(anyMachine, md.name), 1) })

	for _, template := range []id{mdTemplate, mdTemplate.named("standard-machine")} {
		s.predicts(rules.TemplateInUse, finding.Error, nil, template)
		s.remove(template)
	}
	s.edit(md, replicas(2)).allowed()
	s.awaitWords(md, clusterv1.MachineDeploymentScalingUpCondition, "is blocked because AWSMachineTemplate does not exist")
	assert.Len(t, s.ofPool(anyMachine, md.name), 1)

	s.givenDespite(topology().only(depot))
	s.awaitWords(depot, clusterv1.ClusterTopologyReconciledCondition, `"standard-machine" not found`)
}

func TestClusterAPIHoldsBackWorkersWithAVersionSkew(t *testing.T) {
	long(t)
	s := parallel(t)
	s.given(shop().without(md).templatesFirst())
	// The control plane never comes up here, so that check is skipped, and only the versions decide.
	pool := func(name, version string) manifests {
		return manifests{copyOf(md, name, replicas(1), `spec: {template: {spec: {version: `+version+`}}}`,
			`metadata: {annotations: {machineset.cluster.x-k8s.io/skip-preflight-checks: ControlPlaneIsStable}}`)}
	}
	for _, test := range []struct {
		name, version, check string
		severity             finding.Severity
	}{
		{"ahead", "v1.35.0", "KubernetesVersionSkew", finding.Error},
		{"far-behind", "v1.30.0", "KubernetesVersionSkew", finding.Error},
		{"behind", "v1.33.0", "KubeadmVersionSkew", finding.Warning},
	} {
		s.predicts(rules.VersionSkew, test.severity, pool(test.name, test.version))
		s.given(pool(test.name, test.version))
		s.eventually("the pool has a MachineSet", func(c *assert.CollectT) { assert.Len(c, s.ofPool(anyMachineSet, test.name), 1) })
		s.awaitWords(anyMachineSet.named(s.ofPool(anyMachineSet, test.name)[0].GetName()), clusterv1.MachineSetScalingUpCondition, test.check)
		assert.Empty(t, s.ofPool(anyMachine, test.name))
	}

	s.given(pool("newer-patch", "v1.34.9"))
	s.eventually("a pool that the rule passes has its Machine", func(c *assert.CollectT) {
		assert.Len(c, s.ofPool(anyMachine, "newer-patch"), 1)
	})
}
