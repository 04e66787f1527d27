package cli

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/policy"
)

const (
	pausedSpec       = `spec: {paused: true}`
	pausedAnnotation = `metadata: {annotations: {cluster.x-k8s.io/paused: ""}}`
)

// editing is a step that patches one object.
func editing(key string, patches ...string) func(*ownerAPI) {
	return func(api *ownerAPI) { api.edit(key, patches...) }
}

func TestAnUndoThatCannotWorkIsRefusedWithItsCause(t *testing.T) {
	api := newOwnerAPI(t)
	api.run("undo md/shop-workers")

	api.edit(shopWorkers, `spec: {template: {spec: {infrastructureRef: {name: shop-cp}}}}`)
	delete(api.objects, shopWorkerTemplate)
	api.run("undo md/shop-workers --to-revision=7")
	api.run("undo md/shop-workers --force")

	api.edit(shopWorkers, `spec: {selector: {matchLabels: {pool: batch}}}`, machineLabel("pool", "batch"))
	api.run("undo md/shop-workers --force")

	api.edit(shopWorkers, `metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}`)
	api.run("undo md/shop-workers")
	api.matches("undo-refusals")
	assert.Len(t, api.history(shopWorkers).Revisions, 3)
}

func TestAnUndoDoesNotCrossAChangeOfFieldsBetweenAPIVersions(t *testing.T) {
	api := newOwnerAPI(t)
	api.unrecorded = true
	stored := api.objects[shopWorkers].GetAnnotations()[history.Annotation]
	older := strings.NewReplacer("/v1beta2", "/v1alpha9", `"version":`, `"kubernetes":`).Replace(stored)
	api.edit(shopWorkers, withAnnotation(history.Annotation, older))
	api.unrecorded = false
	api.edit(shopWorkers, machineLabel(tierKey, "batch"))

	_, stderr, code := api.run("undo md/shop-workers --to-revision=1")
	assert.Equal(t, 1, code)
	assert.Contains(t, stderr, "revision 1 was recorded in cluster.x-k8s.io/v1alpha9")
	_, stderr, code = api.run("undo md/shop-workers")
	assert.Zero(t, code, stderr)
}

func TestAnUndoIsRefusedOnlyWhereTheWebhookWouldRefuseIt(t *testing.T) {
	const refused = "could not create machines: its Machine is denied"
	for _, test := range []struct {
		name  string
		given func(*ownerAPI)
		want  string
	}{
		{"nothing excuses a denial", func(*ownerAPI) {}, refused},
		{
			"the server ignores the denier", func(api *ownerAPI) { api.settings.IgnoreDenialsFrom = []string{"billing.example.com"} },
			"refusals are ignored",
		},
		{"the server ignores another", func(api *ownerAPI) { api.settings.IgnoreDenialsFrom = []string{"other.example.com"} }, refused},
		{"the owner's spec pauses it", editing(shopWorkers, pausedSpec), "Allowed because MachineDeployment shop-workers is paused"},
		{"an annotation pauses the owner", editing(shopWorkers, pausedAnnotation), "Allowed because MachineDeployment shop-workers is paused"},
		{"the Cluster is paused", editing(shopCluster, pausedSpec), "Allowed because Cluster shop is paused"},
		{"the owner's mode is warn", editing(shopWorkers, withAnnotation(policy.ModeKey, "warn")), "is warn on MachineDeployment shop-workers"},
		{"the namespace's mode is off", editing(shopNamespace, `metadata: {labels: {capiguard.io/preflight: "off"}}`), "is off on the namespace"},
		{"the server's mode is warn", func(api *ownerAPI) { api.settings.Mode = "warn" }, "is warn on the server"},
		{"the owner's mode overrides the server's", func(api *ownerAPI) {
			api.settings.Mode = "warn"
			api.edit(shopWorkers, withAnnotation(policy.ModeKey, "enforce"))
		}, refused},
		{
			"the present machines are denied too", editing(shopWorkers, machineLabel("cost-center", "none")),
			"not admitted before this change either",
		},
		{
			"the caller cannot read the namespace, and a dry run passes", func(api *ownerAPI) { api.forbidden = []string{"GET namespaces"} },
			"a dry run of this undo is admitted",
		},
		{
			"the caller cannot read the Cluster, and a dry run fails",
			func(api *ownerAPI) { api.forbidden = []string{"GET clusters", "PATCH machinedeployments"} }, refused,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			api := newOwnerAPI(t, shopWorkers, machineLabel("cost-center", "none"))
			api.edit(shopWorkers, machineLabel("cost-center", "shop"), machineLabel(tierKey, "batch"))
			test.given(api)

			_, stderr, code := api.run("undo md/shop-workers --to-revision=1")
			assert.Contains(t, stderr, test.want)
			assert.Equal(t, map[bool]string{true: "1 batch", false: "0 web"}[test.want == refused],
				fmt.Sprint(code, " ", capi.String(api.objects[shopWorkers], "spec", "template", "metadata", "labels", tierKey)))
		})
	}
}

func TestAnUndoDoesNotPromiseToKeepMachinesThatOnlyCheckCanCount(t *testing.T) {
	const mayRoll, inPlace = "Some machines may be replaced", "No machine will be replaced"
	for change, want := range map[string]string{
		`spec: {rollout: {before: {certificatesExpiryDays: 30}}}`:                                  mayRoll,
		`spec: {kubeadmConfigSpec: {initConfiguration: {skipPhases: [addon/kube-proxy]}}}`:         mayRoll,
		`spec: {kubeadmConfigSpec: {clusterConfiguration: {dns: {imageRepository: example.com}}}}`: inPlace,
	} {
		api := newOwnerAPI(t)
		api.edit(shopControlPlane, change)
		stdout, stderr, code := api.run("undo kcp/shop-cp --dry-run")
		assert.Zero(t, code, stderr)
		assert.Contains(t, stdout+stderr, want, change)
	}
}

func TestAnUndoSaysWhatAPauseHoldsBack(t *testing.T) {
	rollout, inPlace := workerVersion("v1.34.2"), machineLabel(tierKey, "batch")
	const ownerIsPaused = "Nothing happens while MachineDeployment shop-workers is paused."
	const clusterIsPaused = "Nothing happens while Cluster shop is paused."
	for _, test := range []struct {
		name, change string
		pause        func(*ownerAPI)
		want         string
	}{
		{
			"the owner's spec holds back a rollout", rollout, editing(shopWorkers, pausedSpec),
			ownerIsPaused + " After that, machines will be replaced",
		},
		{"the owner's spec lets a change in place through", inPlace, editing(shopWorkers, pausedSpec), "spec.paused holds back only rollouts"},
		{
			"the owner's annotation holds back everything", inPlace, editing(shopWorkers, pausedSpec, pausedAnnotation),
			ownerIsPaused + " After that, no machine",
		},
		{"the Cluster's spec holds back everything", inPlace, editing(shopCluster, pausedSpec), clusterIsPaused},
		{"the Cluster's annotation holds back everything", rollout, editing(shopCluster, pausedAnnotation), clusterIsPaused},
		{"the owner's condition tells of a Cluster that the caller cannot read", rollout, func(api *ownerAPI) {
			api.forbidden = []string{"GET clusters"}
			api.edit(shopWorkers, `status: {conditions: [{type: Paused, status: "True"}]}`)
		}, "Nothing happens while its Cluster is paused."},
	} {
		t.Run(test.name, func(t *testing.T) {
			api := newOwnerAPI(t)
			api.edit(shopWorkers, test.change)
			test.pause(api)

			stdout, stderr, code := api.run("undo md/shop-workers")
			require.Zero(t, code, stderr)
			assert.Contains(t, stdout+stderr, test.want)
			assert.NotContains(t, stdout, "Machines will be replaced")
			assert.Equal(t, 1, strings.Count(stderr, "is paused"), stderr)
		})
	}
}

func TestAnUndoWarnsOfATemplateThatIsNotAsItWas(t *testing.T) {
	// The pool was created 40 days ago. Revision 1 is as old, unless the pool was adopted. The next is 10 days old.
	day := func(ago int) string { return time.Now().AddDate(0, 0, -ago).UTC().Format(time.RFC3339) }
	created := func(ago int) string { return fmt.Sprintf(`metadata: {creationTimestamp: %q}`, day(ago)) }
	written := func(field string, ago int) string {
		return fmt.Sprintf(`metadata: {generation: 2, managedFields: [{manager: m, time: %q, fieldsV1: {"f:spec": {"f:a": {}}}},
			{manager: o, time: %q, fieldsV1: {"f:%s": {"f:b": {}}}}]}`, day(45), day(ago), field)
	}
	for _, test := range []struct {
		name, template string
		adopted        bool
		want           string
	}{
		{name: "an untouched template draws no warning", template: created(50)},
		{name: "an edit before the revision draws none", template: written("spec", 41)},
		{name: "an edit of its metadata draws none", template: written("metadata", 20)},
		{name: "an edit after the revision draws one", template: written("spec", 20), want: "was edited after revision 1"},
		{name: "an edit that left no time draws one", template: `metadata: {generation: 2}`, want: "was edited after revision 1"},
		{name: "a newer template draws one", template: created(20), want: "was recreated after revision 1"},
		{
			name: "an edit before the adoption draws one", adopted: true, template: written("spec", 20),
			want: "was edited, perhaps after revision 1",
		},
		{name: "an edit before an adopted pool was created draws none", adopted: true, template: written("spec", 41)},
		{name: "a template that was there at the adoption draws none", adopted: true, template: created(20)},
		{name: "a template that came after the adoption draws one", adopted: true, template: created(5), want: "was recreated after revision 1"},
	} {
		t.Run(test.name, func(t *testing.T) {
			api := newOwnerAPI(t, shopConfigTemplate, created(50), shopConfigTemplate, test.template)
			if api.unrecorded = test.adopted; test.adopted {
				api.addWorkers("shop-workers")
			}
			api.unrecorded = false
			api.daysAgo(10)
			api.edit(shopWorkers, machineLabel(tierKey, "batch"))

			_, stderr, code := api.run("undo md/shop-workers")
			require.Zero(t, code, stderr)
			if test.want == "" {
				assert.Empty(t, stderr)
			} else {
				assert.Equal(t, "Warning: KubeadmConfigTemplate shop-workers "+test.want+", so new machines may differ from those of that time\n",
					stderr)
			}
		})
	}
}

func TestAnUndoWarnsOfWhatWillHoldItBackOrRevertIt(t *testing.T) {
	api := newOwnerAPI(t, shopCluster, pausedSpec, shopWorkers, workerVersion("v1.30.1"), shopWorkers,
		`spec: {rollout: {strategy: {type: OnDelete, rollingUpdate: null}}}`)
	api.edit(shopWorkers, `spec: {rollout: {after: "2026-01-01T00:00:00Z"}}`, workerVersion("v1.34.3"),
		`metadata: {managedFields: [{manager: argocd-controller, operation: Update}]}`)
	api.run("undo md/shop-workers --partial")
	api.matches("undo-warnings")
}

func TestInPlaceOnlyLeavesWhatReplacesMachines(t *testing.T) {
	api := newOwnerAPI(t)
	api.edit(shopWorkers, machineLabel(tierKey, "batch"), workerVersion("v1.34.4"))

	api.run("undo md/shop-workers --in-place-only")
	assert.Equal(t, "web", capi.String(api.objects[shopWorkers], "spec", "template", "metadata", "labels", tierKey))
	assert.Equal(t, "v1.34.4", capi.KubernetesVersion(api.objects[shopWorkers]))
	newest := api.history(shopWorkers).Revisions[0]
	assert.Equal(t, "3 InPlace", fmt.Sprint(newest.Revision, " ", newest.Effect))

	api.run("undo md/shop-workers --in-place-only --to-revision=1")
	api.run("undo md/shop-workers --to-revision=1")
	assert.Equal(t, "v1.34.3", capi.KubernetesVersion(api.objects[shopWorkers]))
	api.matches("undo-in-place-only")
}

func TestAControlPlaneKeepsItsVersionUnlessADowngradeIsAllowed(t *testing.T) {
	api := newOwnerAPI(t)
	api.edit(shopControlPlane, `spec: {version: v1.34.4, kubeadmConfigSpec: {clusterConfiguration: {imageRepository: example.com}}}`,
		`spec: {machineTemplate: {spec: {deletion: {nodeDrainTimeoutSeconds: 60}}}}`)

	api.run("undo kcp/shop-cp")
	api.run("undo kcp/shop-cp --partial")
	assert.Equal(t, "v1.34.4", capi.KubernetesVersion(api.objects[shopControlPlane]))
	api.run("undo kcp/shop-cp --to-revision=1 --partial")
	api.run("undo kcp/shop-cp --to-revision=1 --allow-downgrade")
	assert.Equal(t, "v1.34.3", capi.KubernetesVersion(api.objects[shopControlPlane]))
	api.run("undo kcp/shop-cp")
	api.matches("undo-control-plane")
}

func TestHalfAnUndoOfOneObjectNeedsPartial(t *testing.T) {
	const label = `spec: {machineTemplate: {metadata: {labels: {team: a}}}}`
	for _, test := range []struct{ name, change, want string }{
		{"a secret that no Machine has", `spec: {kubeadmConfigSpec: {files: [{path: /etc/motd, content: new}]}}`, "files[0].content"},
		{"a version that stays", `spec: {version: v1.34.4}`, "the version stays at v1.34.4"},
		{"a rollout that was asked for", `spec: {rollout: {after: "2026-01-01T00:00:00Z"}}`, "spec.rollout.after has changed"},
	} {
		given := func(t *testing.T, patches ...string) *ownerAPI {
			api := newOwnerAPI(t)
			api.edit(shopControlPlane, `spec: {kubeadmConfigSpec: {files: [{path: /etc/motd, content: old}]}}`)
			api.daysAgo(10)
			api.edit(shopControlPlane, patches...)
			return api
		}
		t.Run(test.name+" is refused, and then restored only in part", func(t *testing.T) {
			api := given(t, test.change, label)
			stdout, stderr, code := api.run("undo kcp/shop-cp")
			assert.Equal(t, 1, code)
			assert.Contains(t, stderr, "--partial restores the rest")
			assert.Contains(t, stderr, test.want)
			assert.NotContains(t, stdout, "rolled back")
			require.Len(t, api.history(shopControlPlane).Revisions, 3)

			stdout, stderr, code = api.run("undo kcp/shop-cp --partial")
			assert.Zero(t, code, stderr)
			assert.Contains(t, stderr, test.want)
			assert.True(t, strings.HasSuffix(stdout, "\nkcp/shop-cp restored only in part\n"), stdout)
			assert.Empty(t, capi.StringAt(api.objects[shopControlPlane], "spec.machineTemplate.metadata.labels.team"))
		})
		t.Run(test.name+" is left by choice with --in-place-only", func(t *testing.T) {
			api := given(t, test.change)
			api.edit(shopControlPlane, label)
			stdout, stderr, code := api.run("undo kcp/shop-cp --to-revision=2 --in-place-only")
			assert.Zero(t, code, stderr)
			assert.Contains(t, stdout, "rolled back")
			assert.Contains(t, stderr, "because of --in-place-only")
		})
		t.Run(test.name+" alone is refused even with --partial", func(t *testing.T) {
			for _, line := range []string{"undo kcp/shop-cp --partial", "undo cluster/shop --partial --to-time=20d"} {
				_, stderr, code := given(t, test.change).run(line)
				assert.Equal(t, 1, code, line)
				assert.Contains(t, stderr, test.want)
				assert.NotContains(t, stderr, "--partial")
			}
		})
	}
}

func TestAClusterIsNotAsItWasWithoutOneOfItsObjects(t *testing.T) {
	for want, happens := range map[string]func(*ownerAPI){
		"md/shop-workers: it is being deleted":        editing(shopWorkers, `metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}`),
		"shop-workers, which it uses, does not exist": func(api *ownerAPI) { delete(api.objects, shopWorkerTemplate) },
	} {
		api := newOwnerAPI(t)
		stdout, stderr, code := api.run("undo cluster/shop --to-time=20d")
		require.Zero(t, code, stderr)
		require.Contains(t, stdout, "there is nothing to restore")

		happens(api)
		_, stderr, code = api.run("undo cluster/shop --to-time=20d")
		assert.Equal(t, 1, code)
		assert.Contains(t, stderr, want)
	}
}
