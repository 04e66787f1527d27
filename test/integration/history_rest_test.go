package integration

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/test/lab"
)

// The rest of a cluster is its infrastructure, health checks, MachinePools and managed control plane.

var (
	spotInstances = id{awsKind("AWSMachinePool"), "spot"}
	eks           = id{kcp.kind.GroupVersion().WithKind("AWSManagedControlPlane"), "eks"}
)

// givenEKS installs the provider's CRD until the test ends, and returns an object of it. The test must run alone.
func (s *sandbox) givenEKS() manifests {
	s.t.Cleanup(func() {
		assert.NoError(s.t, env.RemoveCRD(context.Background(), capi.Resource(eks.kind.Kind)+"."+eks.kind.Group))
	})
	require.NoError(s.t, env.InstallEKSCRD(s.t.Context()))
	return parse(`{apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: AWSManagedControlPlane, metadata: {name: eks},
		spec: {region: eu-west-1, version: v1.33.0}}`)
}

func TestTheRestOfAClusterHasAHistoryThatCausesNoDriftUnderFlux(t *testing.T) {
	long(t)
	withFlux := flux(must(env.Flux(t.Context())))
	s := alone(t).withoutHouseRules()
	file := slices.Concat(shop().with(cluster, pausedCluster).only(cluster, awsCluster), machinePoolOf("shop"),
		manifests{healthCheckOf("workers")}, s.givenEKS())
	withFlux(s, file).exits(0, "created")

	const tagged = `spec: {additionalTags: {team: data}}`
	file = file.with(awsCluster, tagged).with(eks, `spec: {version: v1.34.0}`).
		with(healthCheck, `spec: {checks: {nodeStartupTimeoutSeconds: 900}}`).
		with(spotPool, `spec: {template: {spec: {version: v1.34.4}}}`).with(spotInstances, tagged)
	withFlux(s, file).exits(0, "configured")
	s.edit(spotPool, `spec: {providerIDList: ["aws:///i-1"]}`).allowed()
	assert.Equal(t, len(file), strings.Count(withFlux(s, file).exits(0).stdout, " unchanged"))

	for object, effect := range map[id]string{
		awsCluster: "InPlace", eks: "InPlace", healthCheck: "InPlace", spotPool: "Rollout", spotInstances: "InPlace",
	} {
		assert.Equal(t, []string{"2 " + effect, "1 Initial"}, s.revisions(object), object.kind.Kind)
	}
	s.remove(eks)
	assert.True(t, must(history.ReadRemains(must(s.awaitTombstone(eks).Deleted().MarshalJSON()))).Managed)
}

func TestAHistoryOnATopologysInfrastructureHealthCheckAndMachinePoolCausesNoLoop(t *testing.T) {
	long(t)
	s := alone(t).withoutHouseRules()
	s.installKind("infrastructure", "PlainMachinePool", anyObject, atomicConditions)
	s.installKind("infrastructure", "PlainMachinePoolTemplate", anyObject, atomicConditions)
	const startup = `healthCheck: {checks: {nodeStartupTimeoutSeconds: %d}}`
	poolTemplate := id{awsKind("PlainMachinePoolTemplate").GroupKind().WithVersion("v1"), "plain"}
	s.given(parse(`{apiVersion: infrastructure.cluster.x-k8s.io/v1, kind: PlainMachinePoolTemplate, metadata: {name: plain},
		spec: {template: {spec: {size: small}}}}`))
	s.given(topology().
		with(class, fmt.Sprintf(`spec: {controlPlane: {`+startup+`}, workers: {machinePools: [{class: plain,
			bootstrap: {templateRef: %s}, infrastructure: {templateRef: %s}}]}}`, 900, classWorkers.reference(), poolTemplate.reference())).
		with(depot, `spec: {topology: {workers: {machinePools: [{class: plain, name: plain, replicas: 0}]}}}`))
	m := s.managed()
	check := healthCheck.named(m.controlPlane.name)
	s.edit(depot, fmt.Sprintf(`spec: {topology: {controlPlane: {`+startup+`}}}`, 1200)).allowed()
	s.awaitRevision(check, "2")
	s.await(depot, "TopologyReconciled", "True", "ReconcileSucceeded")

	// A controller that saw a difference would log a patch at each reconcile.
	patches := func() (count int) {
		for line := range strings.Lines(string(must(os.ReadFile(env.Process(lab.CoreManager).Log)))) {
			if strings.Contains(line, `"`+s.ns+"/") && strings.Contains(line, `"Patching `) {
				count++
			}
		}
		return count
	}
	settled := patches()
	require.Positive(t, settled, "the log shows the real change")
	for _, gate := range []string{"A", "B", "C"} {
		s.edit(depot, `spec: {availabilityGates: [{conditionType: `+gate+`}]}`).allowed()
		s.await(depot, "TopologyReconciled", "True", "ReconcileSucceeded")
	}
	assert.Equal(t, settled, patches())

	assert.Equal(t, []string{"2 InPlace", "1 Initial"}, s.revisions(check))
	assert.Equal(t, capi.TopologyManager, s.history(spotPool.named(s.list(spotPool.kind)[0].GetName())).Revisions[0].Manager)
	infrastructure := s.history(awsCluster.named(s.list(awsCluster.kind)[0].GetName())).Revisions
	require.Len(t, infrastructure, 2)
	assert.Equal(t, "cloud-simulator", infrastructure[0].Manager, "it has written the endpoint")
}
