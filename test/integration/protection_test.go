package integration

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/doctor"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/install/shipped"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/test/lab"
)

const (
	protect   = `metadata: {labels: {capiguard.io/protect: "true"}}`
	unprotect = `metadata: {labels: {capiguard.io/protect: null}}`
)

// awaitProtection waits until the API server's cache has a Cluster's label, and removes the label when the test ends.
func (s *sandbox) awaitProtection(protected id) {
	s.t.Helper()
	s.t.Cleanup(func() { (&sandbox{t: lasting{s.t}, ns: s.ns}).edit(protected, unprotect) })
	s.eventually(protected.name+" is protected", func(c *assert.CollectT) {
		assert.ErrorContains(c, s.delete(protected, client.DryRunAll).err, shipped.ProtectionPolicy)
	})
}

// staying has the objects of some kinds that are not being deleted.
func (s *sandbox) staying(of ...schema.GroupVersionKind) (uids []types.UID) {
	for _, kind := range of {
		for _, object := range s.list(kind) {
			if object.GetDeletionTimestamp() == nil {
				uids = append(uids, object.GetUID())
			}
		}
	}
	return uids
}

func (s *sandbox) awaitNone(kind schema.GroupVersionKind) {
	s.t.Helper()
	s.eventually("no "+kind.Kind+" is left", func(c *assert.CollectT) { assert.Empty(c, s.list(kind)) })
}

func TestAProtectedClusterSurvivesEveryDeletionWhileTheServerIsDown(t *testing.T) {
	long(t)
	helmProgram, fluxProgram := must(lab.Helm(t.Context(), os.Stderr)), must(env.Flux(t.Context()))
	s := alone(t).withoutHouseRules()
	s.stop(lab.Capiguard)
	file, chart := living().with(cluster, protect).with(kcp, replicas(1)).templatesFirst(), t.TempDir()
	s.writeFiles(chart, map[string]string{"Chart.yaml": "{apiVersion: v2, name: shop, version: 1.0.0}", "templates/all.yaml": file.String()})
	helm := func(args ...string) run { return s.run(s.command(helmProgram, append(args, "--namespace", s.ns)...)) }
	helm("install", "shop", chart).exits(0)
	s.awaitProtection(cluster)
	s.converges("shop")

	parts := []schema.GroupVersionKind{cluster.kind, awsCluster.kind, kcp.kind, md.kind, capi.MachineSet, capi.Machine}
	before := s.staying(parts...)
	require.Len(t, before, 8)
	const cure = "has the label capiguard.io/protect"
	// Each deletion takes the templates, and the next apply brings them back.
	survives := func(name string, deletion func(s *sandbox)) {
		s.stage(name, func(s *sandbox) {
			deletion(s)
			assert.ElementsMatch(s.t, before, s.staying(parts...))
		})
	}
	survives("helm uninstall", func(s *sandbox) {
		require.NotZero(s.t, helm("uninstall", "shop").code)
		assert.Empty(s.t, s.list(configTemplate.kind))
	})
	survives("a prune by Flux", func(s *sandbox) {
		flux(fluxProgram)(s, file).exits(0)
		prune := s.command(fluxProgram, "--kubeconfig", env.Kubeconfig(), "--namespace", s.ns, "--prune")
		prune.Stdin = strings.NewReader(file.String())
		s.run(prune).exits(1, cure)
	})
	survives("kubectl delete -f", func(s *sandbox) {
		s.kubectl(file, "apply").exits(0)
		s.kubectl(file, "delete").exits(1, cure, "kubectl label -n "+s.ns+" cluster/shop capiguard.io/protect-", "Scale this pool to 0")
		s.kubectl(file, "apply").exits(0)
	})
	survives("the deletion of a collection", func(s *sandbox) {
		assert.ErrorContains(s.t, env.Client.DeleteAllOf(s.t.Context(), capi.New(kcp.kind), client.InNamespace(s.ns)), cure)
	})
	survives("the deletion of its Namespace", func(s *sandbox) { s.kubectl(nil, "delete", "namespace", s.ns).exits(1, cure) })

	s.stage("a rollout and a scale-down go through", func(s *sandbox) {
		s.given(manifests{copyOf(mdTemplate, "next")})
		s.edit(md, pointMD("next")).allowed()
		s.edit(md, replicas(1)).allowed()
		s.converges("shop")
		machines := s.staying(capi.Machine)
		assert.Len(s.t, machines, 2)
		assert.Len(s.t, slices.DeleteFunc(machines, func(uid types.UID) bool { return slices.Contains(before, uid) }), 1, "the worker is new")
	})
	s.stage("it can be deleted once the label is removed", func(s *sandbox) {
		s.edit(cluster, unprotect).allowed()
		s.delete(cluster).allowed()
		s.awaitNone(cluster.kind)
		assert.Empty(s.t, s.staying(parts...))
	})
}

func TestAProtectedTopologyCanDropAPool(t *testing.T) {
	s := parallel(t).givenClass(topology().get(class))
	s.given(topology().with(depot, protect).only(depot))
	s.awaitProtection(depot)
	s.eventually("the topology has made its pool", func(c *assert.CollectT) { assert.Len(c, s.list(md.kind), 1) })
	require.ErrorContains(t, s.delete(md.named(s.list(md.kind)[0].GetName())).err, shipped.ProtectionPolicy)

	s.edit(depot, `spec: {topology: {workers: null}}`).allowed()
	s.awaitNone(md.kind)
}

func TestCheckPredictsWhatTheProtectionRefuses(t *testing.T) {
	s := parallel(t).withoutHouseRules()
	const (
		instances = `{metadata: {labels: {cluster.x-k8s.io/cluster-name: shop}}, spec: {providerIDList: [a]}}`
		dropped   = `metadata: {labels: {topology.cluster.x-k8s.io/owned: "", topology.cluster.x-k8s.io/pool-name: gone}}`
		owned     = `metadata: {ownerReferences: [{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineDeployment, name: a, uid: a}]}`
		elsewhere = `spec: {clusterName: other, template: {spec: {clusterName: other}}}`
	)
	file, spot := shop().with(cluster, protect, pausedCluster).templatesFirst(), machinePoolOf("shop")
	named := func(name string) string { return "metadata: {name: " + name + "}" }
	refused := append(file.only(cluster, awsCluster, kcp, md), spot[1], patched(spot[0], instances), copyOf(md, "bare", "kind: MachineSet"))
	allowed := append(file.only(mdTemplate, kcpTemplate, configTemplate),
		copyOf(md, "empty", replicas(0)), copyOf(md, "moved", annotated(capi.MoveAnnotation, "")), copyOf(md, "neighbours", elsewhere),
		copyOf(md, "part", "kind: MachineSet", owned), copyOf(awsCluster, "unused"),
		copyOf(cluster, "other", pausedCluster, `spec: {controlPlaneRef: null, infrastructureRef: {name: unused}}`),
		patched(spot[0], instances, `spec: {providerIDList: null}`, named("empty")),
		patched(spot[0], instances, dropped, named("dropped")), patched(spot[1], dropped, named("dropped")))
	all := slices.Concat(refused, allowed)
	s.givenDespite(all)
	s.awaitProtection(cluster)

	for i, object := range all {
		stored := id{object.GroupVersionKind(), object.GetName()}
		key := graph.KeyOf(s.object(stored))
		err := s.delete(stored, client.DryRunAll).err
		assert.Equal(t, i < len(refused), apierrors.IsForbidden(err), "whether the API server refuses to delete %s: %v", key, err)
		found := rules.Review(t.Context(), rules.Change{Live: fleet.Objects(env.Client), Deleted: []graph.Key{key}}).Findings
		isPredicted := slices.ContainsFunc(found, func(f finding.Finding) bool { return f.Reason == rules.Protected })
		assert.Equal(t, i < len(refused), isPredicted, "whether the rule reports %s", key)
	}
	asClusterAPI := asAdminNamed("system:serviceaccount:capi-system:capi-manager")
	s.kubectl(nil, append(asClusterAPI, "delete", "awsmachinepool/spot", "--dry-run=server")...).exits(0)
	older := id{schema.GroupVersionKind{Group: md.kind.Group, Version: "v1beta1", Kind: md.kind.Kind}, md.name}
	require.ErrorContains(t, s.delete(older, client.DryRunAll).err, shipped.ProtectionPolicy)

	s.pullRequest(file, file.without(md), s.asCI()).exits(1, "will refuse to delete MachineDeployment shop-workers")
	s.pullRequest(file, nil, s.asCI(), "--ignore=ClusterDeleted").exits(1, "will refuse to delete Cluster shop")
	s.doctor("").finds("policy "+shipped.ProtectionPolicy, doctor.OK)
}

func TestTheProtectionLetsByWhatIsLeftOfARemovedNamespace(t *testing.T) {
	s := parallel(t).withoutHouseRules()
	s.given(shop().only(mdTemplate))
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.ns}}
	require.NoError(t, env.Client.Delete(t.Context(), namespace))
	require.NoError(t, env.Client.SubResource("finalize").Update(t.Context(), namespace))
	s.eventually("admission has seen the Namespace go", func(c *assert.CollectT) {
		assert.True(c, apierrors.IsNotFound(s.create(shop().get(configTemplate), client.DryRunAll).err))
	})
	s.delete(mdTemplate).allowed()
}

func TestWithoutProtectionADeletionDrawsAWarningAndStatusNamesWhatItHangsOn(t *testing.T) {
	s := parallel(t).withoutHouseRules()
	s.given(shop().templatesFirst())
	s.eventually("the control plane has a Machine", func(c *assert.CollectT) { assert.NotEmpty(c, s.controlPlaneMachines()) })
	// A provider keeps its finalizer on a machine whose cluster it cannot find.
	machine := id{awsKind("AWSMachine"), s.list(awsKind("AWSMachine"))[0].GetName()}
	s.edit(machine, `metadata: {finalizers: [lab.capiguard.io/provider]}`).allowed()
	s.edit(cluster, `metadata: {labels: {capiguard.io/protect: "True"}}`).warned(`only "true" counts`)
	s.awaitWarning("loss of its control plane", func() *outcome { return s.delete(kcp, client.DryRunAll) })
	s.awaitWarning("loss of its infrastructure", func() *outcome { return s.delete(awsCluster, client.DryRunAll) })

	s.delete(cluster).silent()
	assert.NotContains(t, s.says("status cluster/shop", "Deleting").stdout, "is gone")
	s.delete(awsCluster).silent()
	s.says("status", "AWSCluster shop is gone")
	assert.Contains(t, s.nextOf("cluster/shop"), "create AWSCluster shop again")
}
