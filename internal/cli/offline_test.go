package cli

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/preflight"
)

func TestMain(m *testing.M) {
	preflight.ServeIfChild()
	m.Run()
}

func projectFile(t *testing.T, name string) string {
	text, err := os.ReadFile(filepath.Join("..", "..", name))
	require.NoError(t, err)
	return string(text)
}

// offlineChange checks the change from one file to another.
func offlineChange(t *testing.T, before, after string, args ...string) printed {
	old, next := filepath.Join(t.TempDir(), "old.yaml"), filepath.Join(t.TempDir(), "new.yaml")
	require.NoError(t, os.WriteFile(old, []byte(before), 0o600))
	require.NoError(t, os.WriteFile(next, []byte(after), 0o600))
	return runOffline(t, append([]string{"check", "--offline", "-f", next, "--base-file", old}, args...)...)
}

// withoutKind drops the documents of a kind.
func withoutKind(file, kind string) string {
	var kept []string
	for document := range strings.SplitSeq(file, "\n---\n") {
		if !strings.Contains(document, "\nkind: "+kind+"\n") {
			kept = append(kept, document)
		}
	}
	return strings.Join(kept, "\n---\n")
}

func TestOfflineCheck(t *testing.T) {
	shop, depot := projectFile(t, "examples/cluster.yaml"), projectFile(t, "examples/topology.yaml")
	edit := func(file string, oldNew ...string) string { return strings.NewReplacer(oldNew...).Replace(file) }
	ofOthers, noClass := withoutKind(shop, "AWSMachineTemplate"), withoutKind(depot, "ClusterClass")
	protected := edit(shop, "kind: Cluster\nmetadata:", "kind: Cluster\nmetadata:\n  labels: {capiguard.io/protect: 'true'}")
	_, objects, _ := strings.Cut(shop, "apiVersion")
	kept := "---\n# Source: shop/templates/all.yaml\napiVersion" + edit(objects,
		"\n---\n", "\n---\n# Source: shop/templates/all.yaml\n",
		"kind: MachineDeployment\nmetadata:", "kind: MachineDeployment\nmetadata:\n  annotations: {helm.sh/resource-policy: keep}")
	infrastructureAs := func(kind string) string { return edit(shop, "\nkind: AWSCluster\n", "\nkind: "+kind+"\n") }
	withCRD := []string{"--crds", filepath.Join(t.TempDir(), "crd.yaml")}
	const crd = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
  metadata: {name: awsclusters.infrastructure.cluster.x-k8s.io}, spec: {group: infrastructure.cluster.x-k8s.io, names: {kind: AWSCluster},
  versions: [{name: v1beta2, served: true,
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`
	crds := crd + "\n---\n" + edit(crd, "awsclusters", "awsmachinetemplates", "AWSCluster", "AWSMachineTemplate")
	require.NoError(t, os.WriteFile(withCRD[1], []byte(crds), 0o600))
	noPrune := []string{"--prune=false"}

	for name, test := range map[string]struct {
		before, after string
		args          []string
		code          int
		says          string
	}{
		"says what it did not try": {after: shop, says: "Offline, so not tried: admission policies, providers' webhooks"},
		"skips what is unchanged":  {before: shop, after: shop, says: "Skipped 1 cluster that the change does not reach"},
		"takes a template that the base lacks too for one that is elsewhere": {
			before: ofOthers, after: edit(ofOthers, "replicas: 2", "replicas: 3"),
			says: "all that needs AWSMachineTemplate shop-workers, which the base refers to and lacks",
		},
		"takes a class that the base lacks too for one that is elsewhere": {
			before: noClass, after: edit(noClass, "v1.34.3", "v1.34.4"), says: "all that needs ClusterClass standard",
		},
		"passes no limit on a topology that it cannot render": {
			before: noClass, after: edit(noClass, "v1.34.3", "v1.34.4"), args: []string{"--fail-on=rollout"}, code: 3, says: "was not rendered",
		},
		"needs no class to refuse a downgrade": {
			before: noClass, after: edit(noClass, "v1.34.3", "v1.33.4"), code: 1, says: "version cannot be decreased",
		},
		"does not pass the deletion of what is not valid in the base": {
			before: edit(shop, "spec:\n  infra", "spec:\n  paused: 'no'\n  infra"), code: 3, says: "Cluster shop counts as not live",
		},
		"fails on a new reference to nothing": {
			before: shop, after: edit(shop, "name: shop-cp}\n  kubeadm", "name: shop-pc}\n  kubeadm"), code: 1, says: "did you mean shop-cp?",
		},
		"leaves a misspelt kind unchecked": {
			after: edit(shop, "kind: MachineDeployment", "kind: MachineDeploymnet"), code: 3, says: "no such kind",
		},
		"leaves a provider's kind in another case unchecked": {
			before: shop, after: infrastructureAs("AWSCLUSTER"), args: noPrune, code: 3, says: "no such kind",
		},
		"leaves a kind unchecked that no CRD could have": {
			before: shop, after: infrastructureAs("AWSCluster."), args: noPrune, code: 3, says: "no such kind",
		},
		"leaves a new kind unchecked that the CRDs of its group lack": {
			before: shop, after: infrastructureAs("AWSClustr"), args: append(noPrune, withCRD...), code: 3, says: "no such kind",
		},
		"leaves the clones of a misspelt template unchecked": {
			after: edit(shop, "AWSMachineTemplate", "AwsMachineTemplate"), args: withCRD, code: 3, says: "there is no CRD of AwsMachine",
		},
		"takes a kind that is referred to for another provider's": {
			after: edit(shop, "AWSCluster", "GCPCluster"), args: withCRD, says: "GCPCluster",
		},
		"refuses negative replicas": {before: shop, after: edit(shop, "replicas: 2", "replicas: -2"), code: 1, says: "non-negative"},
		"says that a base is empty": {after: shop, args: []string{"--fail-on=delete"}, says: "warning: the base holds no object"},
		"passes no limit on what is not valid in the base": {
			before: edit(shop, "replicas: 2", "replicas: '2'"), after: shop, args: []string{"--max-clusters-rolled=0"},
			code: 3, says: "counts as not live",
		},
		"passes the repair of a base without a limit": {
			before: edit(shop, "replicas: 2", "replicas: '2'"), after: shop, says: "counts as not live",
		},
		"fails on a deletion that a Cluster's label will have refused": {
			before: protected, after: withoutKind(protected, "MachineDeployment"), code: 1, says: "will refuse to delete MachineDeployment",
		},
		"spares what Helm is told to keep": {before: kept, after: withoutKind(kept, "MachineDeployment"), says: "will not be pruned"},
		"runs no naming template that has a loop": {
			after: edit(shop, "  replicas: 2", "  replicas: 2\n  machineNaming: {template: '{{range 99999999999}}{{end}}{{.random}}'}"),
			code:  3, says: "may run without end",
		},
		"counts no Machines past its limit": {
			before: edit(shop, "replicas: 2", "replicas: 2000000000"), after: edit(shop, "v1.34.3", "v1.34.4"), says: "more than 100000",
		},
		"limits the clusters that roll": {
			before: shop + "---\n" + depot, after: edit(shop+"---\n"+depot, "v1.34.3", "v1.34.4"), args: []string{"--max-clusters-rolled=1"},
			code: 1, says: "replaces Machines in 2 clusters, and --max-clusters-rolled is 1",
		},
		"passes as many as the limit": {
			before: depot, after: edit(depot, "v1.34.3", "v1.34.4"), args: []string{"--max-clusters-rolled=1"},
			says: "default/depot: control plane (1 to 2 Machines), then pool pool-a (1 to 2 Machines)",
		},
		"judges the nodes of a template that a topology replaces": {
			before: depot, after: edit(depot, "kubeletExtraArgs: [{name: cloud-provider", "kubeletExtraArgs: [{name: cloud"),
			code: 1, says: "the flag cloud does not exist (in joinConfiguration's kubeletExtraArgs of KubeadmConfigTemplate standard-worker)",
		},
		"needs a CRD in --crds": {after: shop, args: []string{"--crds", "../../examples/cluster.yaml"}, code: 2, says: "holds no Custom"},
	} {
		t.Run(name, func(t *testing.T) {
			got := offlineChange(t, test.before, test.after, test.args...)
			assert.Equal(t, test.code, got.code, got)
			assert.Contains(t, got.stdout+got.stderr, test.says)
		})
	}
}

func TestTheOfflineReportOnADeletedTopologyIsTheSameEachTime(t *testing.T) {
	depot := projectFile(t, "examples/topology.yaml")
	rows := func() string {
		got := offlineChange(t, depot, withoutKind(depot, "Cluster"), "--ignore=ClusterDeleted")
		assert.Contains(t, got.stdout, "2 to delete;")
		return got.stdout
	}
	first, second := rows(), rows()
	assert.Equal(t, first, second)
}

func TestWhatGoesWithItsClusterIsNotSaidToBeKept(t *testing.T) {
	shop := projectFile(t, "examples/cluster.yaml")
	for _, kind := range []string{"KubeadmControlPlane", "AWSCluster", "MachineDeployment", "KubeadmConfigTemplate"} {
		start := "\nkind: " + kind + "\nmetadata:"
		require.Contains(t, shop, start)
		shop = strings.Replace(shop, start, start+"\n  annotations: {kustomize.toolkit.fluxcd.io/prune: disabled}", 1)
	}
	got := offlineChange(t, shop, "")
	assert.Contains(t, got.stdout, "deletes shop-cp")
	assert.Contains(t, got.stdout, "1 removed object that will not be pruned: KubeadmConfigTemplate")
}

func TestThePreCommitHook(t *testing.T) {
	var hooks []struct {
		Entry     string
		Args      []string
		AlwaysRun bool `json:"always_run"`
	}
	require.NoError(t, yaml.Unmarshal([]byte(projectFile(t, ".pre-commit-hooks.yaml")), &hooks))
	assert.True(t, hooks[0].AlwaysRun, "pre-commit counts no deleted file as a reason to run")
	t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	t.Setenv("SHOP", projectFile(t, "examples/cluster.yaml"))
	const (
		manifests, values = `printenv SHOP > clusters/shop.yaml; `, `echo 'replicas: 1' > clusters/shop.yaml; `
		commit            = `git add .; git -c user.name=test -c user.email=test@example.com commit -m shop; `
	)
	for name, test := range map[string]struct {
		script string
		code   int
		says   string
	}{
		"stops a commit that deletes a cluster": {manifests + commit + "git rm -r clusters", 1, "this change deletes Cluster shop"},
		"passes the first commit":               {manifests + "git add .", 0, "is created"},
		"passes a README beside Helm's values":  {values + commit + "echo a > README.md; git add .", 0, "Nothing was checked."},
		"does not pass a change to the values":  {values + commit + "echo 'a: b' >> clusters/shop.yaml", 3, "was not rendered"},
		"nor one to values elsewhere":           {values + commit + "echo 'a: b' > prod.yaml; git add .", 2, "the input holds no"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			require.NoError(t, exec.Command("sh", "-ec", "git init; mkdir clusters; "+test.script).Run())
			got := runOffline(t, append(strings.Fields(hooks[0].Entry)[1:], hooks[0].Args...)...)
			assert.Equal(t, test.code, got.code, got)
			assert.Contains(t, got.stdout, test.says)
		})
	}
}
