package integration

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/test/lab"
)

func TestClusterctlMoveKeepsEveryHistoryAndIsNeverRefused(t *testing.T) {
	long(t)
	clusterctl := must(env.Clusterctl(t.Context()))
	s := alone(t).withoutHouseRules()
	// The house rules of the target will deny the pool's machines. It has none, or they could not be moved themselves.
	s.given(living().with(kcp, `spec: {replicas: 1}`).with(md, `spec: {replicas: 0}`).with(mdTemplate, badKey).templatesFirst())
	s.edit(md, tier("batch")).silent()
	s.edit(md, tier("edge")).silent()
	s.edit(kcp, kcpTier("system")).silent()
	s.edit(configTemplate, kubeletFlag("50")).allowed()
	s.given(topology().without(depot))
	s.edit(class, `spec: {controlPlane: {metadata: {labels: {a: b}}}}`).allowed()

	target := must(lab.Start(t.Context(), lab.Options{Dir: t.TempDir(), Race: raced, Stretch: stretch, Progress: io.Discard}))
	t.Cleanup(func() { assert.NoError(t, target.Stop()) })
	for _, policy := range example("policies.yaml") {
		require.NoError(t, target.Client.Create(t.Context(), policy))
	}
	require.NoError(t, target.Client.Create(t.Context(), &corev1.Namespace{
		ObjectMeta: metav1.ObjectMeta{Name: s.ns, Labels: map[string]string{"house-rules": "on"}},
	}))
	s.eventually("the target refuses such a control plane", func(c *assert.CollectT) {
		assert.ErrorContains(c, target.Client.Create(t.Context(), patched(shop().get(kcp), unbilledKCP, "metadata: {namespace: "+s.ns+"}"),
			client.DryRunAll), "cost-center")
	})
	// clusterctl moves the kinds that it has installed itself, which it knows by a label.
	var crds apiextensionsv1.CustomResourceDefinitionList
	require.NoError(t, env.Client.List(t.Context(), &crds))
	for _, crd := range crds.Items {
		if strings.HasSuffix(crd.Name, "cluster.x-k8s.io") {
			require.NoError(t, env.Client.Patch(t.Context(), &crd, mergePatch(`metadata: {labels: {clusterctl.cluster.x-k8s.io: ""}}`)))
		}
	}
	s.await(kcp, "ControlPlaneConverged", "True", "Converged")
	s.await(cluster, "ControlPlaneInitialized", "True", "Initialized")
	// Or the target's simulator would start the cluster a second time.
	s.edit(cluster, `metadata: {labels: {lab.capiguard.io/run: null}}`).silent()
	s.edit(cluster, protect).silent()
	s.awaitProtection(cluster)
	before := map[id]map[string]string{kcp: s.get(kcp).GetAnnotations(), md: s.get(md).GetAnnotations()}
	others := map[id]map[string]string{}
	for _, other := range []id{configTemplate, mdTemplate, class, classWorkers} {
		others[other] = s.get(other).GetAnnotations()
		require.NotEmpty(t, others[other][history.Annotation], other.name)
	}
	require.Equal(t, "3", before[md][history.RevisionAnnotation])

	refusals := func() float64 {
		return must(target.Metric(t.Context(), target.Server, "capiguard_admission_answers_total{", `answer="refused"`))
	}
	earlier := refusals()

	move := s.command(clusterctl, "move", "--kubeconfig", env.Kubeconfig(), "--to-kubeconfig", target.Kubeconfig(), "--namespace", s.ns)
	move.Env = append(move.Env, "CLUSTERCTL_DISABLE_VERSIONCHECK=true", "XDG_CONFIG_HOME="+t.TempDir())
	s.run(move).exits(0, "Allowed because Cluster shop is paused")

	assert.InDelta(t, earlier, refusals(), 0, "clusterctl retries, so it could hide a refusal")
	assert.Empty(t, s.list(kcp.kind))
	assert.Empty(t, s.recordedDeletions(), "what was moved has no tombstone")
	for other, annotations := range others {
		moved := s.object(other)
		require.NoError(t, target.Client.Get(t.Context(), client.ObjectKeyFromObject(moved), moved))
		assert.Equal(t, annotations[history.Annotation], moved.GetAnnotations()[history.Annotation], other.name)
	}
	for owner, annotations := range before {
		moved := s.object(owner)
		s.eventually("the target judges "+owner.name, func(c *assert.CollectT) {
			require.NoError(c, target.Client.Get(t.Context(), client.ObjectKeyFromObject(moved), moved))
			condition := meta.FindStatusCondition(capi.Conditions(moved), admissible)
			require.NotNil(c, condition)
			assert.Equal(c, map[id]string{kcp: "Admitted", md: "InfrastructureDenied"}[owner], condition.Reason)
		})
		for _, key := range []string{history.Annotation, history.RevisionAnnotation} {
			assert.Equal(t, annotations[key], moved.GetAnnotations()[key], "%s of %s", key, owner.name)
		}
	}
}
