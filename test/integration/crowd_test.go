package integration

import (
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
)

// crowd creates paused Clusters' worth of pools that refer to a template. They have no replicas, which spares Cluster API the work.
func (s *sandbox) crowd(size int, template string) {
	var group errgroup.Group
	group.SetLimit(8)
	for i := range size {
		group.Go(func() error {
			pool := copyOf(md, fmt.Sprintf("crowd-%03d", i), pointMD(template), `spec: {replicas: 0}`)
			pool.SetNamespace(s.ns)
			return env.Client.Create(s.t.Context(), pool, client.FieldOwner(capi.TopologyManager))
		})
	}
	require.NoError(s.t, group.Wait())
}

func TestInACrowdedNamespaceWhatWasWrittenAMomentAgoCounts(t *testing.T) {
	long(t)
	s := alone(t)
	s.given(shop().only(configTemplate, mdTemplate, kcpTemplate))
	// More than one page of a list, and the new pools sort after them all.
	const size = 210
	s.crowd(size, mdTemplate.name)
	require.Len(t, s.list(md.kind), size)

	for i := range 3 {
		name := fmt.Sprint("new-", i)
		s.create(copyOf(md, name, pointMD(name))).silent()
		owners := must(fleet.Live{Reader: env.Client}.OwnersOf(t.Context(), s.ns, capi.RefTo(copyOf(mdTemplate, name))))
		require.Len(t, owners, 1, "what the server does when its cache has not heard of the pool")
		assert.Equal(t, name, owners[0].Name)

		s.create(copyOf(mdTemplate, name, badKey)).refused("MachineDeployment " + name + " could not")
		s.edit(md.named(name), pointMD(mdTemplate.name)).silent()
		s.create(copyOf(mdTemplate, name, badKey)).warned("nothing refers to the template yet")
	}

	s.create(shop().with(kcp, unbilledKCP).get(kcp)).refused("cost-center")
	s.create(shop().with(cluster, pausedCluster).get(cluster)).silent()
	s.create(shop().with(kcp, unbilledKCP).get(kcp)).warned("Cluster shop is paused")
}

// admissionProbes counts the server's verdicts on clones for admission. Only a test that runs alone can go by it.
func (s *sandbox) admissionProbes() int {
	return int(s.metric("capiguard_verdicts_total{", `origin="admission"`))
}

func TestABadTemplateThatManyOwnersShareIsRefusedAfterAFewProbes(t *testing.T) {
	long(t)
	s := alone(t)
	s.given(shop().only(configTemplate, mdTemplate))
	s.crowd(200, mdTemplate.name)
	s.await(md.named("crowd-199"), admissible, "True", "Admitted")
	s.remove(mdTemplate)

	before := s.admissionProbes()
	s.create(shop().with(mdTemplate, `spec: {template: {spec: {marketType: CapacityBlock}}}`).get(mdTemplate)).
		refused("MachineDeployment crowd-000, ", "capacityReservationID", "197 more owners")
	assert.Equal(t, 3, s.admissionProbes()-before)
	s.await(md.named("crowd-000"), admissible, "False", "TemplateRefused")
}

// slowAnswers counts the server's answers that took over a second.
func (s *sandbox) slowAnswers() int {
	const latency = "controller_runtime_webhook_latency_seconds"
	prompt := s.metric(latency+"_bucket{", `le="1"`)
	require.Positive(s.t, prompt, "the histogram has that bucket")
	return int(s.metric(latency+"_count{") - prompt)
}

func TestConcurrentPatchesCostProbesInProportionToTheirNumber(t *testing.T) {
	s := alone(t)
	s.given(shop().only(cluster, awsCluster, configTemplate, mdTemplate, md))
	const patches, clones = 25, 3
	before, slowBefore, outcomes := s.admissionProbes(), s.slowAnswers(), make([]*outcome, patches)
	var group sync.WaitGroup
	for i := range patches {
		group.Go(func() {
			outcomes[i] = s.edit(md, fmt.Sprintf(`spec: {template: {metadata: {labels: {n%d: "on"}}}}`, i))
		})
	}
	group.Wait()

	for _, o := range outcomes {
		o.silent()
	}
	// A patch waits a second for the one ahead of it, and is then probed after all.
	probes, tiredOfWaiting := s.admissionProbes()-before, max(0, s.slowAnswers()-slowBefore)
	t.Logf("%d probes, %d slow answers", probes, tiredOfWaiting)
	assert.GreaterOrEqual(t, probes, patches*clones, "every patch that is stored has been probed")
	assert.LessOrEqual(t, probes, (3*patches+tiredOfWaiting)*clones, "the square would be %d", patches*patches/2*clones)
}
