package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/tombstone"
	"github.com/capiguard/capiguard/test/lab"
)

var workersCheck = id{capi.HealthCheck, "workers"}

// awaitBuried waits until an object is gone, and the timeline shows that.
func (s *sandbox) awaitBuried(i id, uid types.UID) {
	s.t.Helper()
	s.eventually(i.name+" is gone, and has a tombstone", func(c *assert.CollectT) {
		_, err := s.find(i)
		assert.True(c, apierrors.IsNotFound(err))
		assert.True(c, slices.ContainsFunc(s.list(tombstone.Kind), func(t unstructured.Unstructured) bool {
			return capi.String(&t, "spec", "object", "metadata", "uid") == string(uid)
		}))
	})
}

func (s *sandbox) deleteAs(user string, i id) {
	s.t.Helper()
	uid := s.get(i).GetUID()
	s.kubectl(nil, "delete", strings.ToLower(i.kind.Kind), i.name, "--wait=false", "--as", user, "--as-group", "system:masters").exits(0)
	s.awaitBuried(i, uid)
}

func (s *sandbox) expireTombstones() {
	require.NoError(s.t, env.Client.DeleteAllOf(s.t.Context(), capi.New(tombstone.Kind), client.InNamespace(s.ns)))
}

func (s *sandbox) machineTemplateOf(pool id) id {
	return mdTemplate.named(capi.InfrastructureRef(s.get(pool)).Name)
}

// helmRelease returns what installs or upgrades the example chart, with a health check added, as the release shop.
func (s *sandbox) helmRelease(values string, flags ...string) func(user string, settings ...string) run {
	helm, chart := must(lab.Helm(s.t.Context(), s.t.Output())), s.t.TempDir()
	require.NoError(s.t, os.CopyFS(chart, os.DirFS(filepath.Join(env.Root, "examples", "fleet", "charts", "cluster"))))
	s.writeFiles(chart, repository{"templates/health.yaml": manifests{healthCheckOf("web")}.String(), "shop.yaml": values})
	return func(user string, settings ...string) run {
		return s.run(s.command(helm, slices.Concat([]string{
			"upgrade", "--install", "shop", chart, "--namespace", s.ns, "--values", filepath.Join(chart, "shop.yaml"),
			"--kube-as-user", user, "--kube-as-group", "system:masters",
		}, flags, settings)...))
	}
}

func TestANightWithHelmIsOneTimelineAndOneUndo(t *testing.T) {
	long(t)
	s := parallel(t).withoutHouseRules()
	web, jobs := md.named("shop-web"), md.named("shop-jobs")
	upgrade := s.helmRelease(`{labels: {lab.capiguard.io/run: "true"}, controlPlane: {replicas: 1, kubeadmConfigSpec: ` + externalEtcd + `},
  pools: {web: {replicas: 1, instanceType: m6i.large}, jobs: {replicas: 2, instanceType: c7i.large}}}`)
	upgrade("ana").exits(0)
	s.converges("shop")
	specs := func() map[string]any {
		all := map[string]any{}
		for _, i := range []id{web, jobs, s.machineTemplateOf(web), workersCheck, awsCluster} {
			all[i.kind.Kind+" "+i.name] = s.get(i).Object["spec"]
		}
		return all
	}
	before, old, evening := specs(), s.get(s.machineTemplateOf(web)), s.mark()
	oldTemplate := mdTemplate.named(old.GetName())

	upgrade("ana", "--set=pools.web.instanceType=m7i.large").exits(0)
	s.awaitBuried(oldTemplate, old.GetUID())
	upgraded := s.mark()
	s.deleteAs("ben", workersCheck)
	s.deleteAs("cho", jobs)
	s.editAs("dev", awsCluster, `spec: {additionalTags: {team: night}}`, "tags")
	s.converges("shop")

	s.stage("one timeline has all five, with their authors", func(s *sandbox) {
		table := s.plugin("history cluster/shop --since "+evening).exits(0, "Not recorded: ").stdout
		for _, row := range []string{
			`md/shop-web +2 +\S+ +ana +Rollout +<none> +instanceType: m6i.large -> m7i.large, infrastructureRef.name: `,
			`awsmachinetemplate/` + old.GetName() + ` +- +\S+ +ana +Deleted`,
			`machinehealthcheck/workers +- +\S+ +ben +Deleted`,
			`md/shop-jobs +- +\S+ +cho +Deleted`,
			`awscluster/shop +\d+ +\S+ +dev +InPlace +tags +additionalTags.team: <none> -> night`,
		} {
			assert.Regexp(s.t, row, table)
		}
		assert.NotContains(s.t, s.plugin("history cluster/shop --since "+evening+" --until "+upgraded).exits(0, "m7i.large").stdout, "ben")
		assert.Regexp(s.t, s.ns+` +shop +md/shop-jobs +- +\S+ +cho +Deleted`, s.plugin("history -A --since "+evening).exits(0).stdout)
		s.plugin("diff md/shop-web").exits(0, "-      instanceType: m6i.large\n+      instanceType: m7i.large")
		s.plugin("diff cluster/shop --since "+evening).exits(0, "--- md/shop-jobs\n+++ /dev/null\tdeleted by cho at ", "+    team: night")
		assert.NotContains(s.t, s.plugin("diff cluster/shop --since "+evening+" --until "+upgraded).exits(0, "m7i.large").stdout, "night")
	})
	s.stage("one undo takes it back", func(s *sandbox) {
		s.plugin("undo cluster/shop --to-time "+evening).exits(0, "Creating md/shop-jobs again at revision 1, with 2 replicas",
			"2 Machines to create, 1 to replace", "The next upgrade of its release shop applies the chart and its values over this undo",
			"awsmachinetemplate/"+old.GetName()+" restored\nmd/shop-web restored", "cluster/shop rolled back")
		s.converges("shop")
		assert.Equal(s.t, before, specs())
		s.plugin("undo cluster/shop --to-time "+evening).exits(0, "there is nothing to restore")
	})
	s.stage("the next upgrades work", func(s *sandbox) {
		upgrade("ana", "--set=pools.jobs.replicas=1").exits(0)
		assert.Equal(s.t, oldTemplate, s.machineTemplateOf(web))
		assert.EqualValues(s.t, 1, number(s.get(jobs), "spec", "replicas"))
		assert.Len(s.t, s.list(mdTemplate.kind), 3, "Helm has pruned the template of the night")
	})
}

func TestATemplateThatWasCreatedAgainByHandCountsAsTheSameAndGoesBackToHelm(t *testing.T) {
	long(t)
	s, web := parallel(t).withoutHouseRules(), md.named("shop-web")
	upgrade := s.helmRelease(`pools: {web: {replicas: 0, instanceType: m6i.large}}`, "--server-side=false")
	upgrade("ana").exits(0)
	old, evening := s.get(s.machineTemplateOf(web)), s.mark()
	oldTemplate := mdTemplate.named(old.GetName())
	upgrade("ana", "--set=pools.web.instanceType=m7i.large").exits(0)
	s.awaitBuried(oldTemplate, old.GetUID())
	byHand := s.object(oldTemplate)
	byHand.Object["spec"] = old.Object["spec"]

	s.given(manifests{patched(byHand, `spec: {template: {spec: {instanceType: t3.nano}}}`)})
	s.plugin("undo cluster/shop --to-time "+evening).exits(1, "differs, and cannot be changed. Delete it, and run the undo again")
	s.deleteAs("ben", oldTemplate)
	s.given(manifests{byHand})

	s.plugin("undo cluster/shop --to-time "+evening).exits(0, "Giving awsmachinetemplate/"+old.GetName()+" back to its Helm release",
		"leaves this undo in place", "cluster/shop rolled back")
	upgrade("ana").exits(0)
	assert.Equal(t, oldTemplate, s.machineTemplateOf(web))
}

func TestTheUndoThatStatusOffersGoesThroughThoughATemplateIsDeleted(t *testing.T) {
	s := parallel(t)
	s.given(append(shop().with(md, eagerMD).templatesFirst(), copyOf(mdTemplate, "next")))
	offered := func(words string) string {
		var command string
		s.eventually("status offers an undo", func(c *assert.CollectT) {
			shown := s.plugin("status md/shop-workers").stdout
			assert.Contains(c, shown, words)
			command = regexp.MustCompile(`undo -n .*`).FindString(shown)
		})
		return command
	}
	before := s.specs()

	s.deleteAs("ana", mdTemplate)
	s.deleteAs("ana", configTemplate)
	s.plugin(offered("bring back awsmachinetemplate/shop-workers, which was deleted by ana")).
		exits(0, "kubeadmconfigtemplate/shop-workers restored\nawsmachinetemplate/shop-workers restored")

	s.edit(md, pointMD("missing")).allowed()
	s.deleteAs("ana", mdTemplate)
	s.plugin(offered("take back revision 2 of md/shop-workers")).
		exits(0, "awsmachinetemplate/shop-workers restored\nmd/shop-workers restored\nmd/shop-workers rolled back")
	assert.Equal(t, before, s.specs())

	s.edit(md, pointMD("missing")).allowed()
	s.deleteAs("ana", mdTemplate)
	s.expireTombstones()
	assert.Empty(t, offered("create the template"), "without its tombstone, the undo would be refused")
}

func TestATemplateWithASecretComesBackOnlyWhileAMachineHasThat(t *testing.T) {
	long(t)
	s := parallel(t)
	withFile := `spec: {template: {metadata: {annotations: {example.com/password: hunter22}}, spec: ` + fileWith(secretContent) + `}}`
	s.given(append(shop().with(md, eagerMD, replicas(1)).with(configTemplate, withFile).templatesFirst(),
		copyOf(configTemplate, "unused", withFile)))
	s.eventually("the pool has a Machine", func(c *assert.CollectT) { assert.NotEmpty(c, s.list(capi.Machine)) })
	before := s.specs()
	s.deleteAs("ana", configTemplate)
	s.deleteAs("ana", configTemplate.named("unused"))

	s.plugin("undo kubeadmconfigtemplate/unused").exits(1, "spec.template.spec.files[0].content", "helm rollback")
	s.plugin("undo kubeadmconfigtemplate/shop-workers --dry-run -o yaml").exits(0, "has values that may be secrets")
	undone := s.plugin("undo kubeadmconfigtemplate/shop-workers").exits(0, "content: (hidden)", "rolled back")
	assert.NotContains(t, undone.stdout+undone.stderr, secretContent)
	assert.Equal(t, before["kubeadmconfigtemplate/shop-workers"], s.specs()["kubeadmconfigtemplate/shop-workers"])
}

func TestADeletedClusterIsShownAndNeverCreatedAgain(t *testing.T) {
	s := parallel(t)
	s.given(shop().with(md, replicas(0)).templatesFirst())
	s.eventually("the Cluster has its finalizer", func(c *assert.CollectT) { assert.NotEmpty(c, s.get(cluster).GetFinalizers()) })
	then := s.mark()
	s.deleteAs("ana", cluster)

	for _, command := range []string{"history cluster/shop", "history --since " + then} {
		assert.Regexp(t, `cluster/shop +- +\S+ +ana +Deleted`, s.plugin(command).exits(0, "kcp/shop-cp", "md/shop-workers").stdout)
	}
	s.plugin("diff cluster/shop --since "+then).exits(0, "cluster/shop was deleted by ana at ", "--- kcp/shop-cp\n+++ /dev/null")
	s.plugin("undo cluster/shop --to-time "+then).exits(1, "cannot be brought back: its etcd is gone")
	s.plugin("undo kcp/shop-cp").exits(1, "would not have its etcd")
	s.plugin("undo md/shop-workers").exits(1, "its Cluster shop is deleted")
	assert.Empty(t, s.list(md.kind))
}

func TestWhatAClusterUndoCannotBringBackIsNamed(t *testing.T) {
	s := parallel(t).withoutHouseRules()
	s.given(append(shop().with(cluster, pausedCluster).templatesFirst(), topology()...))
	controlPlane := s.managed().controlPlane
	then := s.mark()
	s.deleteAs("ana", awsCluster)
	s.kubectl(nil, "delete", "kcp", controlPlane.name, "--wait=false").exits(0)
	s.eventually("both have a tombstone", func(c *assert.CollectT) { assert.Len(c, s.list(tombstone.Kind), 2) })

	s.plugin("undo cluster/depot --to-time "+then).exits(1, "kcp/"+controlPlane.name+": it ")
	s.plugin("undo cluster/shop --to-time "+then).exits(1, "awscluster/shop: it was deleted by ana", "Apply it from Git")
	s.expireTombstones()
	s.plugin("undo cluster/shop --to-time "+then).exits(1, "AWSCluster shop, which it uses, does not exist")
}

func TestAPoolThatWasCreatedAgainKeepsWhatItsProviderWrote(t *testing.T) {
	s, provider := parallel(t), client.FieldOwner("provider")
	s.given(append(shop().with(cluster, pausedCluster).templatesFirst(), machinePoolOf("shop")...))
	then := s.mark()
	s.deleteAs("ana", spotMachines)
	s.given(machinePoolOf("shop").with(spotMachines, `spec: {maxSize: 9}`).only(spotMachines))
	s.edit(spotMachines, `spec: {additionalTags: {group: new}}`, provider).allowed()
	require.NoError(t, env.Client.Status().Patch(t.Context(), s.object(spotMachines), mergePatch(`status: {ready: true}`), provider))

	assert.Regexp(t, `Initial +<none> +maxSize: 3 -> 9`, s.plugin("history cluster/shop --since "+then).exits(0).stdout)
	s.plugin("undo cluster/shop --to-time "+then).exits(0, "-  maxSize: 9\n+  maxSize: 3")
	assert.Equal(t, "new", capi.StringAt(s.get(spotMachines), "spec.additionalTags.group"))
}

func TestTheUndoOfAnObjectThatWasOnlyCreatedAgainGoesToTheDeletedOne(t *testing.T) {
	s := parallel(t)
	s.given(append(shop().templatesFirst(), healthCheckOf("workers")))
	s.deleteAs("ana", workersCheck)
	s.given(manifests{healthCheckOf("others")})

	s.plugin("undo mhc/workers").exits(0, "the one that was deleted by ana", "rolled back")
	assert.Equal(t, "workers", capi.StringAt(s.get(workersCheck), "spec.selector.matchLabels.pool"))
}

func TestAnAutoscaledPoolComesBackWithItsReplicasAndTheNextApplyLeavesThem(t *testing.T) {
	s := parallel(t)
	file := shop().with(md, `spec: {replicas: null}`, annotated(clusterv1.AutoscalerMinSizeAnnotation, "1"),
		annotated(clusterv1.AutoscalerMaxSizeAnnotation, "9")).templatesFirst()
	s.kubectl(file, "apply", "--server-side").exits(0)
	s.kubectl(nil, "scale", "md/shop-workers", "--replicas=4").exits(0)
	s.deleteAs("ana", md)

	assert.NotContains(t, s.plugin("undo md/shop-workers").exits(0, "with 4 replicas").stderr, "Autoscaler")
	s.kubectl(file.with(md, tier("batch")), "apply", "--server-side").exits(0)
	assert.EqualValues(t, 4, number(s.get(md), "spec", "replicas"))
}

func TestAForgedTombstoneCannotMakeUndoWriteElsewhere(t *testing.T) {
	s, victim := parallel(t), alone(t)
	s.given(shop().with(cluster, pausedCluster).templatesFirst())
	server := must(client.New(must(clientcmd.BuildConfigFromFlags("", env.ServerKubeconfig())), client.Options{}))
	forge := func(object *unstructured.Unstructured) {
		object.SetUID(types.UID(unique("forged")))
		object.SetCreationTimestamp(metav1.NewTime(time.Now().Add(-time.Hour)))
		forged := must(tombstone.New(object, "nobody", time.Now()))
		forged.SetNamespace(s.ns)
		remains := patched(&unstructured.Unstructured{Object: forged.Object["spec"].(map[string]any)["object"].(map[string]any)},
			`metadata: {namespace: `+victim.ns+`, finalizers: [example.com/hold], ownerReferences: [{apiVersion: v1, kind: Pod, name: a, uid: a}]}`)
		forged.Object["spec"].(map[string]any)["object"] = remains.Object
		require.NoError(t, server.Create(t.Context(), forged))
	}
	forge(copyOf(mdTemplate, "elsewhere"))
	forge(parse(`{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: claim}, spec: {template: {spec: {}}}}`)[0])
	const pointAt = `spec: {template: {spec: {infrastructureRef: {apiGroup: %s, kind: %s, name: %s}}}}`
	s.edit(md, fmt.Sprintf(pointAt, "resource.k8s.io", "ResourceClaimTemplate", "claim")).allowed()
	s.edit(md, fmt.Sprintf(pointAt, mdTemplate.kind.Group, mdTemplate.kind.Kind, mdTemplate.name)).allowed()

	s.plugin("undo md/shop-workers --force").exits(1, "undo creates only the kinds in Cluster API's groups")
	s.plugin("undo resourceclaimtemplate.resource.k8s.io/claim").exits(1, "undo creates only the kinds in Cluster API's groups")
	s.plugin("undo awsmachinetemplate/elsewhere").exits(0)
	assert.Empty(t, victim.list(mdTemplate.kind))
	assert.Empty(t, s.get(mdTemplate.named("elsewhere")).GetFinalizers())
	assert.Empty(t, s.get(mdTemplate.named("elsewhere")).GetOwnerReferences())
}
