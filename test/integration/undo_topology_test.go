package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
)

// managed is examples/topology.yaml, once the topology controller has made its owners.
type managed struct {
	*sandbox
	pool, controlPlane id
}

func (s *sandbox) managed() managed {
	m := managed{sandbox: s, pool: s.pool()}
	// An undo refuses to race with this write to the spec.
	s.eventually("the Cluster has its endpoint", func(c *assert.CollectT) {
		assert.NotEmpty(c, capi.String(must(s.find(depot)), "spec", "controlPlaneEndpoint", "host"))
	})
	s.await(depot, "TopologyReconciled", "True", "ReconcileSucceeded")
	m.controlPlane = id{kcp.kind, s.list(kcp.kind)[0].GetName()}
	return m
}

// golden hides the random names.
func (m managed) golden(name string) *transcript {
	aliases := []string{}
	for _, ref := range append(capi.TemplateRefs(m.get(m.pool)), capi.TemplateRefs(m.get(m.controlPlane))...) {
		aliases = append(aliases, ref.Name, "TEMPLATE")
	}
	return m.sandbox.golden(name, append(aliases, m.pool.name, "POOL", m.controlPlane.name, "CP")...)
}

func (s *sandbox) awaitRevision(i id, revision string) {
	s.t.Helper()
	s.eventually(i.name+" is at revision "+revision, func(c *assert.CollectT) {
		assert.Equal(c, revision, must(s.find(i)).GetAnnotations()[history.RevisionAnnotation])
	})
}

func poolA(fields string) string {
	return `spec: {topology: {workers: {machineDeployments: [{class: general, name: pool-a, replicas: 1, ` + fields + `}]}}}`
}

func TestALabelChangeInATopologyIsUndoneAndStaysUndone(t *testing.T) {
	long(t)
	t.Parallel()
	for name, side := range map[string]string{"applied client-side": "--server-side=false", "applied server-side": "--server-side"} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t).withoutHouseRules()
			file := example("topology.yaml")
			s.kubectl(file, "apply", side).exits(0)
			m := s.managed()
			topology := func() any { return s.get(depot).Object["spec"].(map[string]any)["topology"] }
			original := topology()
			changed := file.with(depot, poolA(`metadata: {labels: {`+tierLabel+`: batch}}`)).only(depot)
			s.kubectl(changed, "apply", side).exits(0)
			s.awaitRevision(m.pool, "2")

			m.golden("undo-topology").plugin("undo md/" + m.pool.name + " -o yaml")
			assert.Equal(t, original, topology())
			s.awaitRevision(m.pool, "3")
			s.edit(depot, `spec: {availabilityGates: [{conditionType: Another}]}`).allowed()
			s.await(depot, "TopologyReconciled", "True", "ReconcileSucceeded")
			assert.Equal(t, "web", tierOf(s.get(m.pool)))
			assert.Len(t, s.revisions(m.pool), 3)
			assert.Contains(t, s.get(depot).GetAnnotations()[history.CauseAnnotation], "from revision 2 to 1")

			s.kubectl(changed, "apply", side).exits(0)
			assert.NotContains(t, s.get(depot).GetAnnotations(), history.CauseAnnotation)
			s.awaitRevision(m.pool, "4")
			assert.Equal(t, "batch", tierOf(s.get(m.pool)))
		})
	}
}

func TestEveryFieldThatATopologyHoldsIsRestoredThroughIt(t *testing.T) {
	long(t)
	s := parallel(t).withoutHouseRules()
	s.given(example("topology.yaml"))
	m := s.managed()
	const shared = `metadata: {labels: {a: b}, annotations: {c: d}}, taints: [{key: e, effect: NoSchedule, propagation: Always}], ` +
		`readinessGates: [{conditionType: F}]`
	s.edit(depot, poolA(shared+`, failureDomain: zone-a, minReadySeconds: 5, deletion: {order: Oldest, nodeDrainTimeoutSeconds: 60},
		rollout: {strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 3}}}, healthCheck: {remediation: {maxInFlight: 2}}`)).allowed()
	s.edit(depot, `spec: {topology: {controlPlane: {`+shared+`, deletion: {nodeDeletionTimeoutSeconds: 30}}}}`).allowed()

	for short, owner := range map[string]id{"md/": m.pool, "kcp/": m.controlPlane} {
		s.awaitRevision(owner, "2")
		for _, step := range []struct{ revision, like int64 }{{3, 1}, {4, 2}} {
			s.plugin("undo "+short+owner.name).exits(0, "through the topology of cluster/depot")
			s.awaitRevision(owner, fmt.Sprint(step.revision))
			assert.Empty(t, must(s.history(owner).Between(step.revision, step.like)).Changes, "%s at revision %d", owner.name, step.revision)
		}
	}
}

func TestWhatComesFromTheClassIsPinnedOrRefused(t *testing.T) {
	long(t)
	s := parallel(t).withoutHouseRules()
	file := example("topology.yaml")
	s.given(file)
	m := s.managed()
	out, undo := m.golden("undo-class"), "undo md/"+m.pool.name
	minReady := func(seconds string) {
		require.NoError(t, env.Client.Patch(t.Context(), s.object(class), client.RawPatch(types.JSONPatchType,
			[]byte(`[{"op":"add","path":"/spec/workers/machineDeployments/0/minReadySeconds","value":`+seconds+`}]`))))
	}

	minReady("10")
	s.awaitRevision(m.pool, "2")
	out.plugin(undo)
	minReady("20")
	s.awaitRevision(m.pool, "3")
	out.plugin(undo)
	s.awaitRevision(m.pool, "4")
	assert.Empty(t, must(s.history(m.pool).Between(4, 2)).Changes)

	// Back at the class's value, the override goes.
	out.plugin(undo)
	s.awaitRevision(m.pool, "5")
	assert.NotContains(t, fmt.Sprint(s.get(depot).Object["spec"]), "minReadySeconds")

	s.edit(m.pool, `spec: {template: {metadata: {labels: {by: hand}}}}`).allowed()
	out.plugin(undo)
	assert.Empty(t, must(s.history(m.pool).Between(7, 5)).Changes)

	s.edit(depot, `spec: {topology: {variables: [{name: diskThroughput, value: 500}]}}`).allowed()
	s.awaitRevision(m.pool, "8")
	out.plugin(undo)

	s.edit(depot, poolA(`metadata: {labels: {`+tierLabel+`: batch}}`)).allowed()
	s.awaitRevision(m.pool, "9")
	s.plugin(undo+" --to-revision=7 --in-place-only --dry-run").
		exits(0, "+        "+tierLabel+": web", "infrastructureRef.name stays as it is")
	s.edit(depot, pausedCluster).allowed()
	s.edit(depot, poolA(`metadata: {labels: {`+tierLabel+`: gpu}}`)).allowed()
	out.plugin(undo)

	// The lab's control plane never comes up, so its topology would hold an upgrade back.
	s.awaitRevision(m.controlPlane, "2")
	s.edit(m.controlPlane, `spec: {version: v1.34.4}`, client.FieldOwner(capi.TopologyManager)).allowed()
	out.plugin("undo kcp/" + m.controlPlane.name)
	s.edit(m.controlPlane, `spec: {kubeadmConfigSpec: {preKubeadmCommands: [date]}}`, client.FieldOwner(capi.TopologyManager)).allowed()
	out.plugin("undo kcp/" + m.controlPlane.name)
}
