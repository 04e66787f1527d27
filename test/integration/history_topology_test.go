package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/internal/capi"
)

func TestAHistoryOnAClassAndItsTemplatesCausesNoDriftNoLoopAndNoRotation(t *testing.T) {
	long(t)
	withFlux := flux(must(env.Flux(t.Context())))
	s := parallel(t).withoutHouseRules()
	withFlux(s, topology()).exits(0, "created")
	m := s.managed()
	file := topology().with(classWorkers, kubeletFlag("50")).with(depot, throughput(300))
	withFlux(s, file).exits(0, "configured")
	s.eventually("both templates of the pool have rotated", func(c *assert.CollectT) {
		pool := s.get(m.pool)
		assert.Contains(c, fmt.Sprint(must(s.find(configTemplate.named(capi.BootstrapRef(pool).Name))).Object["spec"]), "max-pods")
		assert.Contains(c, fmt.Sprint(must(s.find(mdTemplate.named(capi.InfrastructureRef(pool).Name))).Object["spec"]), "300")
	})
	s.await(depot, "TopologyReconciled", "True", "ReconcileSucceeded")

	templates := func() map[string]string {
		versions := map[string]string{}
		for _, template := range append(s.list(mdTemplate.kind), s.list(configTemplate.kind)...) {
			versions[template.GetName()] = fmt.Sprint(template.GetGeneration(), template.GetAnnotations())
		}
		return versions
	}
	settled, revisions := templates(), s.revisions(m.pool)
	for _, gate := range []string{"A", "B", "C"} {
		assert.Equal(t, len(file), strings.Count(withFlux(s, file).exits(0).stdout, " unchanged"))
		s.edit(depot, `spec: {availabilityGates: [{conditionType: `+gate+`}]}`).silent()
		s.await(depot, "TopologyReconciled", "True", "ReconcileSucceeded")
	}
	assert.Subset(t, settled, templates())
	assert.Equal(t, revisions, s.revisions(m.pool))
	assert.Equal(t, []string{"2 NewMachinesOnly", "1 Initial"}, s.revisions(classWorkers))
	assert.Equal(t, []string{"2 Topology", "1 Initial"}, s.revisions(depot))

	s.edit(classMachines, `metadata: {annotations: {capiguard.io/history: null, note: a}}`).allowed()
	assert.Equal(t, []string{"1 Initial"}, s.revisions(classMachines), "the provider lets us put the history of an immutable template back")
	s.plugin("history awsmachinetemplate/"+capi.InfrastructureRef(s.get(m.pool)).Name).exits(0, "has no history of its own")
}

func TestAClusterOfAHundredPoolsAndAClassOf200KBKeepAHistory(t *testing.T) {
	long(t)
	s := alone(t).withoutHouseRules()
	s.label("capiguard.io/preflight", `"off"`)
	var entries []string
	for i := range 100 {
		entries = append(entries, fmt.Sprintf(`{class: general, name: pool-%d, replicas: 1, `+
			`metadata: {labels: {node.cluster.x-k8s.io/tier: web}}}`, i))
	}
	// No Cluster uses the large class, which spares Cluster API the rendering.
	large, file := class.named("large"), topology()
	for i := range 200 {
		file[slices.IndexFunc(file, class.is)] = withPatch(file,
			strings.Replace(workerPatch("true", "iamInstanceProfile", strings.Repeat("x", 800)), "extra", fmt.Sprint("extra-", i), 1))
	}
	s.given(append(topology().with(depot, pausedCluster, pools(entries...)), patched(file.get(class), "metadata: {name: large}")))
	before := s.specs()
	require.Greater(t, len(before["clusterclass/large"]), 200_000)

	for i := range 10 {
		s.edit(depot, pools(entries[i+1:]...)).noWordFromUs()
		s.edit(large, fmt.Sprintf(`spec: {controlPlane: {metadata: {labels: {a: "%d"}}}}`, i)).noWordFromUs()
	}
	for name, object := range map[string]id{"cluster/depot": depot, "clusterclass/large": large} {
		assert.Len(t, s.revisions(object), 11, name)
		s.plugin("undo --to-revision=1 "+name).exits(0, "rolled back")
	}
	assert.Equal(t, before, s.specs())
}
