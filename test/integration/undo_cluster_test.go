package integration

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/internal/capi"
)

func TestAnAPIServerFlagIsUndoneOnTheControlPlane(t *testing.T) {
	s := parallel(t)
	s.given(shop().with(cluster, pausedCluster).with(kcp, `spec: {kubeadmConfigSpec: `+apiServerFlag("10")+`}`).templatesFirst())
	before := s.specs()
	s.edit(kcp, `spec: {kubeadmConfigSpec: `+apiServerFlag("30")+`}`).allowed()
	s.plugin("undo kcp/shop-cp --in-place-only").exits(1, "because of --in-place-only")
	s.plugin("undo kcp/shop-cp").exits(0, `-          value: "30"`, `+          value: "10"`, "machines will be replaced")
	assert.Equal(t, before, s.specs())
}

func TestWhatCannotBeRestoredIsNamedAndNeedsPartial(t *testing.T) {
	s := parallel(t)
	s.given(append(shop().with(cluster, pausedCluster).with(kcp, `spec: {kubeadmConfigSpec: `+fileWith(secretContent)+`}`).templatesFirst(),
		copyOf(mdTemplate, "next", `spec: {template: {spec: {instanceType: m6i.2xlarge}}}`), copyOf(configTemplate, "shared"),
		copyOf(cluster, "other", pausedCluster, `spec: {controlPlaneRef: null, infrastructureRef: {name: other}}`),
		copyOf(md, "theirs", `spec: {clusterName: other, template: {spec: {clusterName: other}}}`, pointMD("next"))))
	then := s.mark()
	s.edit(kcp, both(kcpTier("system"))).allowed()
	s.edit(kcp, `spec: {kubeadmConfigSpec: {files: null, clusterConfiguration: {imageRepository: example.com}}}`).allowed()
	s.edit(configTemplate, kubeletFlag("50")).allowed()
	s.edit(md, pointMD("next")).allowed()
	s.plugin("diff md/shop-workers").exits(0, "+++ awsmachinetemplate/next", "+      instanceType: m6i.2xlarge")
	s.deleteAs("ana", mdTemplate)
	s.expireTombstones()
	edited := s.specs()

	s.plugin("undo cluster/shop --to-time "+then).exits(1, "nothing was written", "--partial",
		"does not keep the secret in spec.kubeadmConfigSpec.files[0].content",
		"AWSMachineTemplate shop-workers, which it used then, no longer exists",
		"is also used by Cluster "+s.ns+"/other. To restore it for all: kubectl capiguard undo -n "+s.ns+
			" kubeadmconfigtemplate/shop-workers --to-time "+then)
	require.Equal(t, edited, s.specs())
	s.plugin("undo cluster/shop --to-time 2000-01-01T00:00:00Z").exits(1, "did not exist yet")

	s.plugin("undo cluster/shop --partial --to-time "+then).exits(0, "Warning: not restored: ", "kcp/shop-cp restored")
	assert.NotContains(t, s.specs()["kcp/shop-cp"], "system")
	assert.Contains(t, s.specs()["kcp/shop-cp"], "example.com", "no half of a bootstrap configuration is restored")
	s.plugin("undo kubeadmconfigtemplate/shop-workers --to-time "+then).exits(0, "had revision 1", "rolled back")
	assert.NotContains(t, s.specs()["kubeadmconfigtemplate/shop-workers"], "max-pods")
	s.assertNoSecretInAnnotations()
}

func TestTheWorkersVersionStaysWithTheControlPlanes(t *testing.T) {
	s := parallel(t)
	s.given(shop().with(cluster, pausedCluster).templatesFirst())
	before, then := s.specs(), s.mark()
	s.edit(kcp, `spec: {version: v1.34.4}`).allowed()
	s.edit(md, `spec: {template: {metadata: {labels: {team: a}}, spec: {version: v1.34.4}}}`).allowed()

	s.plugin("undo cluster/shop --to-time "+then).exits(1, "kubeadm does not support a downgrade", "the control plane's version stays too")
	s.plugin("undo cluster/shop --partial --to-time "+then).exits(0, "md/shop-workers restored\ncluster/shop restored only in part\n")
	s.plugin("undo cluster/shop --partial --to-time "+then).exits(1, "nothing that differs in cluster/shop can be restored")
	assert.Equal(t, "v1.34.4", capi.KubernetesVersion(s.get(md)))
	s.plugin("undo cluster/shop --allow-downgrade --to-time " + then).exits(0)
	assert.Equal(t, before, s.specs())
}

// rejectUpdates refuses updates of a resource, unless an expression holds.
func (s *sandbox) rejectUpdates(resource, unless string) rule {
	name := unique("policy")
	objects := policyObjects(name, s.ns, "unused", "request.kind.kind == 'ConfigMap' || "+unless, "not today")
	objects[0] = patched(objects[0], `spec: {matchConstraints: {resourceRules: [
		{apiGroups: ["*"], apiVersions: ["*"], operations: [UPDATE], resources: [`+resource+`]},
		{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps], resourceNames: [`+name+`]}]}}`)
	return s.enact(name, objects)
}

func TestAnUndoWritesNothingIfADryRunFailsAndCanBeFinishedIfItIsCutOff(t *testing.T) {
	long(t)
	s := parallel(t)
	s.given(shop().templatesFirst())
	before, then := s.specs(), s.mark()
	s.edit(configTemplate, kubeletFlag("50")).allowed()
	s.edit(md, tier("batch")).allowed()
	edited, command := s.specs(), "undo cluster/shop --to-time "+then

	always := s.rejectUpdates("machinedeployments", "false")
	s.plugin(command).exits(1, "nothing was written", "not today")
	require.Equal(t, edited, s.specs())
	always.lift()

	denied := s.policy("machines", "object.metadata.labels[?'node.cluster.x-k8s.io/tier'].orValue('') != 'web'", "no more web")
	s.plugin(command).exits(1, "the result would not work", "no more web")
	require.Equal(t, edited, s.specs())
	denied.lift()

	forReal := s.rejectUpdates("machinedeployments", "request.dryRun")
	s.plugin(command).exits(1, "kubeadmconfigtemplate/shop-workers restored", "1 of 2 objects restored. Still to do: md/shop-workers",
		"To finish: kubectl capiguard undo -n "+s.ns+" cluster/shop --to-time "+then)
	forReal.lift()
	s.plugin(command).exits(0, "1 object to restore")
	assert.Equal(t, before, s.specs())
}

func TestAClassAndItsClusterGoBackTogether(t *testing.T) {
	long(t)
	s := parallel(t).withoutHouseRules()
	s.given(append(topology(), shop().get(mdTemplate)))
	m := s.managed()
	before, then := s.specs(), s.mark()
	poolClass := func(name string, machines id) string {
		return fmt.Sprintf(`{class: %s, bootstrap: {templateRef: %s}, infrastructure: {templateRef: %s}}`, name, classWorkers.reference(),
			machines.reference())
	}
	s.edit(class, `spec: {workers: {machineDeployments: [`+poolClass("general", classMachines)+`, `+poolClass("extra", mdTemplate)+`]}}`).
		allowed()
	s.await(class, "VariablesReady", "True", "VariablesReady")
	s.edit(depot, pools(`{class: general, name: pool-a, replicas: 1, metadata: {labels: {node.cluster.x-k8s.io/tier: web}}}`,
		`{class: extra, name: added, replicas: 1}`)).allowed()
	s.eventually("the pool is there", func(c *assert.CollectT) { assert.Len(c, s.list(md.kind), 2) })
	s.edit(m.pool, `spec: {template: {metadata: {labels: {by: hand}}}}`).allowed()

	s.plugin("undo cluster/depot --to-time "+then).exits(0, "deletes added", "cluster/depot restored\nclusterclass/standard restored")
	assert.Equal(t, before, s.specs())
	assert.NotContains(t, fmt.Sprint(s.get(m.pool).Object["spec"]), "hand")
}

func TestRandomEditsAreTakenBackToARandomTimeOrHonestlyRefused(t *testing.T) {
	long(t)
	t.Parallel()
	var restored, refused atomic.Int32
	t.Cleanup(func() {
		assert.Positive(t, restored.Load(), "a run that restores nothing proves too little")
		assert.Positive(t, refused.Load(), "a run that refuses nothing proves too little")
	})
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s, random := parallel(t).withoutHouseRules(), rand.New(rand.NewPCG(seed, 0))
			s.given(append(shop().with(cluster, pausedCluster).templatesFirst(), topology().with(depot, pausedCluster)...))
			var times []string
			var states []map[string]string
			for range 4 {
				for range 5 {
					object, patch := randomEdit(random)
					s.edit(object, patch).allowed()
				}
				states, times = append(states, s.specs()), append(times, s.mark())
			}
			pick, now := random.IntN(3), s.specs()
			for name, objects := range map[string]string{"shop": "shop", "depot": "depot|standard"} {
				want, undone := states[pick], s.plugin("undo cluster/"+name+" --to-time "+times[pick])
				if undone.code == 0 {
					restored.Add(1)
				} else {
					refused.Add(1)
					want = now
					undone.exits(1, "nothing was written", "does not keep the secret")
				}
				for key, spec := range s.specs() {
					if regexp.MustCompile(objects).MatchString(key) {
						assert.JSONEq(t, want[key], spec, "%s after:\n%s%s", key, undone.stdout, undone.stderr)
					}
				}
			}
			s.assertNoSecretInAnnotations()
		})
	}
}

// randomEdit is a sound change to one of the kinds that have a history. Few values are drawn, so that they come back.
func randomEdit(random *rand.Rand) (id, string) {
	n := random.IntN(3)
	value := fmt.Sprint(10 * (n + 1))
	var entries []string
	for _, i := range random.Perm(3)[:n+1] {
		entries = append(entries, fmt.Sprintf(`{class: general, name: pool-%d, replicas: %d, metadata: {labels: {a: "%d"}}}`, i, i,
			random.IntN(2)))
	}
	edits := []struct {
		object id
		patch  string
	}{
		{md, tier("t" + value)},
		{md, `spec: {template: {spec: {` + []string{taint, "taints: null", "minReadySeconds: 5"}[n] + `}}}`},
		{kcp, kcpTier("t" + value)},
		{kcp, `spec: {kubeadmConfigSpec: ` + apiServerFlag(value) + `}`},
		{kcp, `spec: {kubeadmConfigSpec: ` + fileWith(secretContent+value) + `}`},
		{configTemplate, kubeletFlag(value)},
		{depot, throughput(200 + n)},
		{depot, pools(entries...)},
		{class, `spec: {controlPlane: {metadata: {labels: {a: "` + value + `"}}}}`},
		{classWorkers, kubeletFlag(value)},
		{classWorkers, `spec: {template: {spec: ` + fileWith(secretContent+value) + `}}`},
		{classKCP, `spec: {template: {metadata: {labels: {a: "` + value + `"}}}}`}, // The rest of it is immutable.
	}
	edit := edits[random.IntN(len(edits))]
	return edit.object, edit.patch
}
