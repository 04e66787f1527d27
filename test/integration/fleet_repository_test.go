package integration

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/test/lab"
)

// fleetRepository is a copy of examples/fleet in Git, whose main is what is live.
type fleetRepository struct {
	*sandbox
	dir, path string
	applyFlux applier
}

// shell runs in the repository, with helm and flux at hand.
func (f fleetRepository) shell(script string) run {
	f.t.Helper()
	cmd := f.command("sh", "-ec", `PATH="$TOOLS:$PATH"; `+script)
	cmd.Dir, cmd.Env = f.dir, append(cmd.Env, "TOOLS="+f.path, "GIT_CONFIG_GLOBAL="+os.DevNull)
	return f.run(cmd)
}

// replace edits a file.
func (f fleetRepository) replace(name string, oldNew ...string) {
	before := string(must(os.ReadFile(filepath.Join(f.dir, name))))
	after := strings.NewReplacer(oldNew...).Replace(before)
	require.NotEqual(f.t, before, after)
	f.writeFiles(f.dir, repository{name: after})
}

func (f fleetRepository) merge() {
	f.shell(`git add --all; git -c user.name=test -c user.email=test@example.com commit -qm change --allow-empty
		git update-ref refs/remotes/origin/main HEAD`).exits(0)
}

// manualsCommand is the first one on a page.
func manualsCommand(page string) string {
	_, rest, _ := strings.Cut(string(must(os.ReadFile(filepath.Join(env.Root, "docs", page)))), "```sh\n")
	command, _, _ := strings.Cut(rest, "\n```")
	return command
}

// deliver does what a pipeline does after the merge: Helm has a release for each values file, and Flux applies its Kustomization.
func (f fleetRepository) deliver() {
	f.shell(`for release in $(helm list --short --namespace fleet); do
			ls clusters/*/$release.yaml || helm uninstall $release --namespace fleet
		done
		for values in clusters/*/*.yaml; do
			helm upgrade --install "$(basename "$values" .yaml)" charts/cluster --namespace fleet --values "$values"
		done`).exits(0)
	built := f.shell(`flux build kustomization edge --kustomization-file flux/edge.yaml --path flux/template --dry-run`).exits(0)
	f.applyFlux(f.sandbox, parse(built.stdout).templatesFirst()).exits(0)
}

// gate checks the work tree as a page of the manual says, online and offline. It then delivers the change,
// and compares the plan with what becomes of the Machines.
func (f fleetRepository) gate(page string, code int, want report.Counts, words ...string) {
	f.t.Helper()
	online := f.shell(manualsCommand(page) + " -o json " + f.asCI()).exits(code)
	offline := f.shell("KUBECONFIG=/no/such/file " + manualsCommand(page) + " -o json --offline").exits(code)
	plan := online.report().Plan
	assert.Equal(f.t, want, plan.Machines)
	assert.Equal(f.t, verdictsOf(online.report()), verdictsOf(offline.report()))
	f.shell(manualsCommand(page)+" --offline").exits(code, words...)

	before, seen := f.machineTiers(), f.record(capi.Machine)
	f.merge()
	f.deliver()
	f.eventually("the Machines are as planned", func(c *assert.CollectT) {
		now := sets.KeySet(f.machineTiers())
		added, removed := now.Difference(sets.KeySet(before)), sets.KeySet(before).Difference(now)
		assert.Equal(c, [2]int{want.Create + want.Replace, want.Delete + want.Replace}, [2]int{len(added), len(removed)}, "added, removed")
	})
	for _, cluster := range f.list(capi.Cluster) {
		if cluster.GetDeletionTimestamp() == nil {
			f.plugin("status cluster/" + cluster.GetName() + " --wait --timeout=" + patience.String()).exits(0)
		}
	}
	f.assertRanges(plan.Rollouts, before, seen())
}

// assertRanges checks that each pool had as many Machines at its peak as planned, and never fewer than planned.
func (f fleetRepository) assertRanges(rollouts []report.ClusterRollout, before map[types.UID]string, sightings []sighting) {
	ownerOf := func(machine sighting) string {
		return machine.GetLabels()[clusterv1.MachineDeploymentNameLabel] + machine.GetLabels()[clusterv1.MachineControlPlaneNameLabel]
	}
	for _, rollout := range rollouts {
		for _, pool := range slices.Concat(rollout.Steps...) {
			_, name, _ := strings.Cut(pool.Name, " ")
			own := slices.DeleteFunc(slices.Clone(sightings), func(machine sighting) bool { return ownerOf(machine) != name })
			existing := sets.New[types.UID]()
			for _, machine := range own {
				if _, existed := before[machine.GetUID()]; existed {
					existing.Insert(machine.GetUID())
				}
			}
			got := report.Range{Lowest: len(existing), Highest: len(existing)}
			for _, machine := range own {
				if existing.Insert(machine.GetUID()); machine.gone {
					existing.Delete(machine.GetUID())
				}
				got = report.Range{Lowest: min(got.Lowest, len(existing)), Highest: max(got.Highest, len(existing))}
			}
			assert.Equal(f.t, *pool.Range, got, pool.Name)
		}
	}
}

// livingFleet has the example's clusters made small, and given what the lab needs to bring them to life.
func livingFleet(t *testing.T) fleetRepository {
	helm, fluxCLI := must(lab.Helm(t.Context(), t.Output())), must(lab.FluxCLI(t.Context(), t.Output()))
	f := fleetRepository{
		&sandbox{t: t, ns: "fleet"}, t.TempDir(), filepath.Dir(helm) + ":" + filepath.Dir(fluxCLI), flux(must(env.Flux(t.Context()))),
	}
	t.Parallel()
	require.NoError(t, env.Client.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.ns}}))
	t.Cleanup(f.clear)
	require.NoError(t, os.CopyFS(f.dir, os.DirFS(filepath.Join(env.Root, "examples", "fleet"))))

	const alive = `{lab.capiguard.io/run: "true"}`
	const etcd = `etcd: {external: {endpoints: ["https://127.0.0.1:1"], caFile: /ca, certFile: /cert, keyFile: /key}}`
	f.replace("charts/cluster/values.yaml", "labels: {}", "labels: "+alive, "replicas: 3", "replicas: 1",
		"      controllerManager:", "      "+etcd+"\n      controllerManager:")
	f.replace("flux/template/cluster.yaml", "\nkind: Cluster\nmetadata:", "\nkind: Cluster\nmetadata:\n  labels: "+alive,
		"      controllerManager:", "      "+etcd+"\n      controllerManager:")
	f.shell("git init -q -b main").exits(0)
	f.merge()
	f.deliver()
	for _, name := range []string{"shop", "preview", "edge"} {
		f.plugin("status cluster/" + name + " --wait --timeout=" + patience.String()).exits(0)
	}
	return f
}

func TestAMonthOfPullRequestsIsPlannedAsItHappens(t *testing.T) {
	long(t)
	fleet := livingFleet(t)
	const shop, preview = "clusters/prod/shop.yaml", "clusters/staging/preview.yaml"
	step := func(name string, do func(f fleetRepository)) {
		fleet.stage(name, func(s *sandbox) { do(fleetRepository{s, fleet.dir, fleet.path, fleet.applyFlux}) })
	}

	step("an upgrade", func(f fleetRepository) {
		f.replace(preview, "pools:", "version: v1.34.4\nimage: ami-0a1b2c3d4e5f60344\npools:")
		f.gate("helm.md", 0, report.Counts{Replace: 2}, "Skipped 1 cluster that the change does not reach: fleet/shop",
			"KubeadmControlPlane preview-cp (1 to 2 Machines), then MachineDeployment preview-web (1 to 2 Machines)")
	})
	step("a new image", func(f fleetRepository) {
		f.replace(shop, "pools:", "image: ami-0f0f0f0f0f0f00343\npools:")
		f.gate("helm.md", 0, report.Counts{Replace: 3}, `spec.ami.id: "ami-0a1b2c3d4e5f60343" -> "ami-0f0f0f0f0f0f00343"`,
			"shop-web (2 to 3 Machines) at once")
	})
	step("a scale and a new pool", func(f fleetRepository) {
		f.replace(shop, "  web: {replicas: 2", "  batch: {replicas: 1, instanceType: c7i.large}\n  web: {replicas: 1")
		f.gate("helm.md", 0, report.Counts{Create: 1, Delete: 1}, "shop-web: scales from 2 to 1", "shop-batch: is created")
	})
	step("a renamed pool", func(f fleetRepository) {
		f.replace(shop, "batch:", "jobs:")
		f.gate("helm.md", 0, report.Counts{Create: 1, Delete: 1}, "deletes shop-batch and its 1 Machine",
			"Rollout: 1 cluster rolls.", "fleet/shop: MachineDeployment shop-jobs (0 to 1 Machine)")
	})
	step("a removed pool", func(f fleetRepository) {
		f.replace(shop, "  jobs: {replicas: 1, instanceType: c7i.large}\n", "")
		f.gate("helm.md", 0, report.Counts{Delete: 1}, "deletes shop-jobs and its 1 Machine")
	})
	step("a moved folder", func(f fleetRepository) {
		f.shell("git mv clusters/prod clusters/eu").exits(0)
		f.gate("helm.md", 0, report.Counts{}, "Skipped 2 clusters that the change does not reach")
	})
	step("an upgrade and a scale, by substitution", func(f fleetRepository) {
		f.replace("flux/edge.yaml", `"1"`, `"2"`, "v1.34.3", "v1.34.4")
		f.gate("gitops.md", 0, report.Counts{Create: 1, Replace: 2}, "edge-workers: scales from 1 to 2, and rolls out")
	})
	step("a removed cluster", func(f fleetRepository) {
		f.shell("git rm " + preview).exits(0)
		f.gate("helm.md", 1, report.Counts{Delete: 2}, "charts/cluster/templates/cluster.yaml (built) (at ", "deletes Cluster preview")
	})
}

func TestCheckSaysWhenTheClusterOfAnInputLivesInAnotherNamespace(t *testing.T) {
	s, name := parallel(t), unique("elsewhere")
	file := parse(strings.ReplaceAll(shop().with(cluster, pausedCluster).String(), "shop", name))
	s.given(file)
	withoutNamespace := func(before, after manifests, args ...string) run {
		cmd := s.command(filepath.Join(filepath.Dir(env.Kubectl()), "kubectl-capiguard"), "check", "-f", "new.yaml", "--base-file", "old.yaml")
		cmd.Dir, cmd.Args = t.TempDir(), append(cmd.Args, args...)
		s.writeFiles(cmd.Dir, repository{"old.yaml": before.String(), "new.yaml": after.String()})
		return s.run(cmd)
	}

	withoutNamespace(nil, file).exits(0, "a Cluster "+name+" lives in "+s.ns+". If that one is meant, add -n "+s.ns)
	withoutNamespace(nil, file, "--max-clusters-rolled=0").exits(3, "add -n "+s.ns)
	withoutNamespace(file, nil).exits(3, "add -n "+s.ns)
	assert.NotContains(t, s.check(file).exits(0).stdout, "lives in")
}
