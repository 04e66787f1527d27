package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
)

func TestAControlPlanesFirstSectionIsUndoneToItsDefaults(t *testing.T) {
	const registration = `{nodeRegistration: {kubeletExtraArgs: [{name: max-pods, value: "50"}]}}`
	s := parallel(t)
	s.given(shop().with(cluster, pausedCluster).with(kcp, `spec: {kubeadmConfigSpec: null}`).templatesFirst())
	then := s.mark()
	config := func() string { return fmt.Sprint(s.get(kcp).Object["spec"].(map[string]any)["kubeadmConfigSpec"]) }

	s.edit(kcp, `spec: {kubeadmConfigSpec: {verbosity: 4}}`).allowed()
	s.plugin("undo kcp/shop-cp").exits(0, "rolled back")
	assert.Equal(t, "map[format:cloud-config]", config())

	s.edit(kcp, `spec: {kubeadmConfigSpec: {joinConfiguration: `+registration+`}}`).allowed()
	s.plugin("undo cluster/shop --to-time "+then).exits(0, "rolled back", "does not let that section be removed")
	assert.Equal(t, "map[joinConfiguration:map[nodeRegistration:map[imagePullPolicy:IfNotPresent]]]", config())
	s.plugin("undo cluster/shop --to-time "+then).exits(0, "there is nothing to restore", "Replicas are not restored")

	s.edit(kcp, `spec: {kubeadmConfigSpec: {initConfiguration: `+registration+`}}`).allowed()
	s.edit(kcp, `spec: {kubeadmConfigSpec: `+apiServerFlag("30")+`}`).allowed()
	s.plugin("undo kcp/shop-cp --to-revision=1").exits(0, "rolled back")
	assert.NotRegexp(t, "max-pods|audit-log", config())
}

func TestTheOriginalFileCanBeAppliedAfterAFirstSectionIsUndone(t *testing.T) {
	t.Parallel()
	const clientSide, serverSide = "apply", "apply --server-side"
	const first = `spec: {kubeadmConfigSpec: {joinConfiguration: {nodeRegistration: {kubeletExtraArgs: [{name: max-pods, value: "50"}]}}}}`
	for name, test := range map[string]struct{ earlier, later, original string }{
		"client-side":                           {clientSide, clientSide, `{}`},
		"server-side":                           {serverSide, serverSide, `{}`},
		"server-side for the first time":        {clientSide, serverSide, `{}`},
		"client-side with no kubeadmConfigSpec": {clientSide, clientSide, `spec: {kubeadmConfigSpec: null}`},
		"server-side with no kubeadmConfigSpec": {serverSide, serverSide, `spec: {kubeadmConfigSpec: null}`},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			s.given(shop().only(kcpTemplate))
			file := shop().only(kcp).with(kcp, test.original)
			s.kubectl(file, strings.Fields(test.earlier)...).exits(0)
			s.kubectl(file.with(kcp, first), strings.Fields(test.earlier)...).exits(0)
			s.plugin("undo kcp/shop-cp").exits(0, "does not let that section be removed")
			undone := s.get(kcp).Object["spec"]

			s.kubectl(file, strings.Fields(test.later)...).exits(0)
			assert.Equal(t, undone, s.get(kcp).Object["spec"])
		})
	}
}

func TestAnUndoBackToAnEditedTemplateNeedsThatTemplateRestored(t *testing.T) {
	s := parallel(t)
	s.given(append(workers(), copyOf(configTemplate, "next")))
	s.edit(md, `spec: {template: {spec: {bootstrap: {configRef: {name: next}}}}}`).allowed()
	s.edit(configTemplate, kubeletFlag("50")).allowed()

	const first = "kubeadmconfigtemplate/shop-workers --to-revision=1"
	s.plugin("undo md/shop-workers").exits(1, "--partial restores the rest", "kubectl capiguard undo -n "+s.ns+" "+first)
	s.plugin("undo " + first).exits(0)
	s.plugin("undo md/shop-workers").exits(0, "rolled back")
}

// grantAllBut lets a new user do everything with the resources of Cluster API and its providers, but one verb on some of them.
func (s *sandbox) grantAllBut(verb string, resources ...string) (user string) {
	s.t.Helper()
	user = unique("oncall")
	var others []string
	for _, name := range strings.Fields(s.kubectl(nil, "api-resources", "-o", "name").exits(0).stdout) {
		if resource, _, _ := strings.Cut(name, "."); !slices.Contains(resources, resource) {
			others = append(others, resource)
		}
	}
	verbs := slices.DeleteFunc([]string{"get", "list", "create", "patch"}, func(other string) bool { return other == verb })
	for _, object := range parse(fmt.Sprintf(`
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %[1]s}, rules: [
  {verbs: [%[2]s], apiGroups: ["*"], resources: ["*"]}, {verbs: [%[3]s], apiGroups: ["*"], resources: [%[4]s]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %[1]s},
  roleRef: {kind: ClusterRole, name: %[1]s}, subjects: [{kind: User, name: %[1]s}]}
`, user, strings.Join(verbs, ", "), verb, strings.Join(others, ", "))) {
		require.NoError(s.t, env.Client.Create(s.t.Context(), object))
	}
	s.eventually("the rights hold", func(c *assert.CollectT) {
		assert.Zero(c, s.kubectl(nil, "auth", "can-i", "get", "machines.cluster.x-k8s.io", "--as", user).code)
	})
	return user
}

func TestATemplateWhoseUsersMayNotBeListedIsNotTakenToBeUnshared(t *testing.T) {
	long(t)
	s := parallel(t)
	s.given(shop().with(cluster, pausedCluster).templatesFirst())
	then := s.mark()
	s.edit(configTemplate, kubeletFlag("50")).allowed()
	edited, user := s.specs(), ""

	for _, resource := range []string{"machinesets", "kubeadmcontrolplanes", "clusterclasses"} {
		user = s.grantAllBut("list", resource)
		s.plugin("undo cluster/shop --partial --as "+user+" --to-time "+then).exits(1, "other clusters may use it", resource)
		s.plugin("undo kubeadmconfigtemplate/shop-workers --as "+user).exits(1, "not all that uses it could be listed", resource)
	}
	require.Equal(t, edited, s.specs())
	s.plugin("undo kubeadmconfigtemplate/shop-workers --partial --as "+user).exits(0, "restored only in part")
	assert.NotContains(t, s.specs()["kubeadmconfigtemplate/shop-workers"], "max-pods")
}

func TestTheUndoOfAClassesTemplateReachesThePoolsOfItsClusters(t *testing.T) {
	long(t)
	s := parallel(t).withoutHouseRules()
	s.given(topology())
	s.managed()
	poolsHave := func(clusters int, flag bool) {
		t.Helper()
		s.eventually(fmt.Sprint("that each pool has max-pods is ", flag), func(c *assert.CollectT) {
			pools := s.list(md.kind)
			require.Len(c, pools, clusters)
			for _, pool := range pools {
				template, err := s.find(configTemplate.named(capi.StringAt(&pool, "spec.template.spec.bootstrap.configRef.name")))
				require.NoError(c, err)
				assert.Equal(c, flag, strings.Contains(fmt.Sprint(template.Object["spec"]), "max-pods"))
			}
		})
	}
	spoil := func(clusters int) {
		s.edit(classWorkers, kubeletFlag("50")).allowed()
		s.edit(class, annotated("edit", unique("edit"))).allowed()
		poolsHave(clusters, true)
	}
	// The lab's Clusters are written to while they start, so the pools alone would not show whose write it was.
	undone := func(line string, touched id) {
		t.Helper()
		before, seen := s.get(touched), s.record(touched.kind)
		s.plugin(line).exits(0, "rolled back")
		s.eventually("the undo has written to "+touched.name, func(c *assert.CollectT) {
			assert.True(c, slices.ContainsFunc(seen(), func(object sighting) bool {
				return object.GetAnnotations()["capiguard.io/reconcile-requested-at"] != ""
			}))
		})
		assert.Equal(t, before.GetAnnotations(), s.get(touched).GetAnnotations(), "no drift is left")
	}

	then := s.mark()
	spoil(1)
	undone("undo cluster/depot --to-time "+then, class)
	poolsHave(1, false)

	s.given(manifests{patched(topology().get(depot), `metadata: {name: second}`)})
	spoil(2)
	const line = "undo kubeadmconfigtemplate/standard-worker"
	s.plugin(line+" --as "+s.grantAllBut("list", "clusters")).exits(1, "not all that uses it could be listed")
	s.plugin(line+" --as "+s.grantAllBut("patch", "clusters", "clusterclasses")).exits(1, "can take 10 minutes", "patch", "--partial")
	undone(line, class)
	poolsHave(2, false)

	spoil(2)
	undone(line+" --as "+s.grantAllBut("patch", "clusterclasses"), depot)
	poolsHave(2, false)
}

func TestTheUndoOfATopologyTellsWhatClusterAPIAllows(t *testing.T) {
	long(t)
	s := parallel(t).withoutHouseRules()
	s.given(topology())
	m := s.managed()
	const skipCheck = clusterv1.ClusterTopologyUnsafeUpdateVersionAnnotation
	version := func() string { return capi.StringAt(s.get(depot), "spec.topology.version") }
	// The lab's control plane never comes up, so Cluster API admits its upgrade only unchecked. The pause holds it back.
	s.edit(depot, both(annotated(skipCheck, "yes"), pausedCluster)).allowed()
	const upgrade = `spec: {topology: {version: v1.35.0}}`
	undo := "undo cluster/depot --to-time " + s.mark()

	s.edit(depot, upgrade).allowed()
	s.edit(depot, `metadata: {annotations: {`+skipCheck+`: null}}`).allowed()
	for _, flags := range []string{"", " --allow-downgrade", " --allow-downgrade --partial --force"} {
		assert.NotContains(t, s.plugin(undo+flags).exits(1, "Cluster API refuses to lower", skipCheck).stderr, "--allow-downgrade")
	}
	s.edit(depot, annotated(skipCheck, "yes")).allowed()
	s.plugin(undo).exits(1, "--allow-downgrade restores it anyway")
	s.plugin(undo+" --allow-downgrade").exits(0, "rolled back")
	assert.Equal(t, "v1.34.3", version())

	s.edit(m.pool, `spec: {template: {spec: {failureDomain: by-hand}}}`).allowed()
	s.plugin(undo).exits(1, "spec.template.spec.failureDomain was changed on the object itself")
	s.plugin("undo md/"+m.pool.name).exits(0, "rolled back")
	s.plugin(undo).exits(0, "there is nothing to restore")

	s.edit(depot, upgrade).allowed()
	s.edit(depot, throughput(500)).allowed()
	s.edit(m.controlPlane, `spec: {version: v1.35.0}`, client.FieldOwner(capi.TopologyManager)).allowed()
	for _, line := range []string{undo, undo + " --allow-downgrade", "undo cluster/depot --to-revision=1"} {
		assert.NotContains(t, s.plugin(line).exits(1, "never lowers the control plane's", "--partial").stderr, "--allow-downgrade")
	}
	s.plugin(undo+" --partial").exits(0, "cluster/depot restored only in part")
	assert.Equal(t, "v1.35.0", version())
	assert.Contains(t, s.specs()["cluster/depot"], "250")
}

func TestAllowDowngradeIsNotOfferedForAVersionThatClusterAPIRefuses(t *testing.T) {
	s := parallel(t)
	s.given(shop().only(kcpTemplate, kcp))
	s.edit(kcp, `spec: {version: v1.32.3}`).allowed()
	assert.NotContains(t, s.plugin("undo kcp/shop-cp").exits(1, "cannot update Kubernetes version").stderr, "--allow-downgrade")
}

func TestAllowDowngradeTakesAClusterBackAlthoughItsMachinesRunANewerMinor(t *testing.T) {
	s := parallel(t).withoutHouseRules()
	s.given(shop().with(cluster, pausedCluster).templatesFirst())
	then := s.mark()
	s.edit(kcp, `spec: {version: v1.35.0}`).allowed()
	s.given(parse(`{apiVersion: cluster.x-k8s.io/v1beta2, kind: Machine, metadata: {name: upgraded, labels: {
  cluster.x-k8s.io/cluster-name: shop, cluster.x-k8s.io/control-plane: "", cluster.x-k8s.io/control-plane-name: shop-cp}},
  spec: {clusterName: shop, version: v1.35.0, bootstrap: {dataSecretName: upgraded},
    infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AWSMachine, name: upgraded}}}`))
	joined := mergePatch(`status: {nodeRef: {name: upgraded}}`)
	require.NoError(t, env.Client.Status().Patch(t.Context(), s.object(id{capi.Machine, "upgraded"}), joined))

	s.plugin("undo cluster/shop --allow-downgrade --to-time "+then).exits(0,
		"Warning: Downgrade: KubeadmControlPlane", "no downgrade", "rolled back")
	assert.Equal(t, "v1.34.3", capi.KubernetesVersion(s.get(kcp)))
}
