package integration

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/preflight"
)

const tooSlow = "throughput must be between 125 Mib/s and 2000 MiB/s"

func topology() manifests { return example("topology.yaml") }

func throughput(value int) string {
	return fmt.Sprintf(`spec: {topology: {variables: [{name: diskThroughput, value: %d}]}}`, value)
}

func pools(entries ...string) string {
	return `spec: {topology: {workers: {machineDeployments: [` + strings.Join(entries, ",") + `]}}}`
}

const slowPool = `{class: general, name: slow, variables: {overrides: [{name: diskThroughput, value: 50}]}}`

// withPatch adds a patch to the example's class, and returns the class.
func withPatch(file manifests, patch string) *unstructured.Unstructured {
	object := file.get(class)
	spec := object.Object["spec"].(map[string]any)
	spec["patches"] = append(spec["patches"].([]any), parse(`{kind: Patch, it: ` + patch + `}`)[0].Object["it"])
	return object
}

// workerPatch sets a field of the workers' machines, if enabledIf gives "true".
func workerPatch(enabledIf, path, value string) string {
	return fmt.Sprintf(`{name: extra, enabledIf: %q, definitions: [{
		selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSMachineTemplate,
			matchResources: {machineDeploymentClass: {names: [general]}}},
		jsonPatches: [{op: add, path: /spec/template/spec/%s, valueFrom: {template: %q}}]}]}`, enabledIf, path, value)
}

// givenClass creates a class, then the templates of the example's, and waits until Cluster API has taken it in.
func (s *sandbox) givenClass(object *unstructured.Unstructured) *sandbox {
	s.withoutHouseRules().given(append(manifests{object}, topology().without(class, depot)...))
	s.await(class, "VariablesReady", "True", "VariablesReady")
	return s
}

// editClass replaces the class's spec.
func (s *sandbox) editClass(object *unstructured.Unstructured, options ...client.PatchOption) *outcome {
	return s.edit(class, fmt.Sprintf(`spec: %s`, must(json.Marshal(object.Object["spec"]))), options...)
}

func TestABadVariableIsRefusedInTheProvidersWords(t *testing.T) {
	s := parallel(t).givenClass(topology().get(class))
	s.create(topology().with(depot, throughput(50)).get(depot)).refused(
		"the control plane of Cluster depot could not create machines: the AWSMachine cloned from AWSMachineTemplate "+
			"standard-machine is denied: ",
		"the pool pool-a of Cluster depot could not create machines", tooSlow)

	s.create(topology().get(depot)).silent()
	s.edit(depot, throughput(50)).refused("the control plane of", "the pool pool-a of", tooSlow)
	added := s.edit(depot, pools(`{class: general, name: pool-a}`, slowPool))
	added.refused("the pool slow of Cluster depot", tooSlow)
	assert.NotContains(t, added.err.Error(), "pool-a")
	s.edit(depot, throughput(300)).silent()
}

func TestAClusterIsRefusedOnlyForADenialThatTheWriteBringsIn(t *testing.T) {
	s := parallel(t).givenClass(topology().get(class))
	s.create(topology().with(depot, throughput(50), mode("warn")).get(depot)).warned(tooSlow, "is warn on Cluster depot")
	s.await(depot, admissible, "False", "InfrastructureDenied") // So Cluster API's own writes have passed.
	s.edit(depot, `metadata: {annotations: null}`).silent()

	s.edit(depot, `spec: {topology: {controlPlane: {replicas: 3}}}`).silent()
	s.edit(depot, pools(`{class: general, name: pool-a, replicas: 4, metadata: {labels: {node.cluster.x-k8s.io/tier: web}}}`)).silent()
	s.edit(depot, throughput(100)).warned(tooSlow, "not admitted before this change either")
	s.edit(depot, pools(`{class: general, name: pool-a}`, slowPool)).refused("the pool slow of")
	s.edit(depot, pausedCluster).silent()
	s.edit(depot, pools(`{class: general, name: pool-a}`, slowPool), client.DryRunAll).warned("Cluster depot is paused")
	s.await(depot, "Paused", "True", "Paused")
	s.edit(depot, `spec: {paused: false}`).silent()
	// The API server first tries a patch on its cached copy, and keeps the warnings of that try.
	s.await(depot, "Paused", "False", "NotPaused")

	s.edit(depot, throughput(250)).silent()
	s.await(depot, admissible, "True", "Admitted")
	s.edit(depot, `metadata: {finalizers: [example.com/hold]}`).silent()
	s.remove(depot)
	s.edit(depot, throughput(50)).silent()
}

func TestAnUpgradeIsJudgedAtItsVersionForTheWorkersToo(t *testing.T) {
	s := parallel(t).givenClass(withPatch(topology(),
		workerPatch(`{{ eq .builtin.machineDeployment.version "v1.35.0" }}`, "rootVolume/throughput", "50")))
	s.create(topology().get(depot)).silent()
	s.pool()
	// Cluster API refuses an upgrade of a control plane that is not up yet, unless told not to.
	upgrade := func(version string) *outcome {
		return s.edit(depot, `{metadata: {annotations: {unsafe.topology.cluster.x-k8s.io/disable-update-version-check: "true"}}, `+
			`spec: {topology: {version: `+version+`}}}`, client.DryRunAll)
	}
	refusal := upgrade("v1.35.0")
	refusal.refused("the pool pool-a of", tooSlow)
	assert.NotContains(t, refusal.err.Error(), "the control plane of")
	upgrade("v1.34.4").noWordFromUs()
}

func TestWhatWeRenderIsWhatTheTopologyControllerCreates(t *testing.T) {
	rich := patched(withPatch(topology(), workerPatch(`{{ .tagged }}`, "additionalTags",
		`{pool: "{{ .builtin.machineDeployment.topologyName }}", md: "{{ .builtin.machineDeployment.name }}", `+
			`at: "{{ .builtin.cluster.namespace }}", team: "{{ .team }}"}`)),
		`spec: {controlPlane: {naming: {template: "{{ .cluster.name }}-masters"}, metadata: {labels: {from: class}}}, variables: [
			{name: diskThroughput, required: true, schema: {openAPIV3Schema: {type: integer}}},
			{name: tagged, required: false, schema: {openAPIV3Schema: {type: boolean, default: true}}},
			{name: team, required: false, schema: {openAPIV3Schema: {type: string, default: depot-team}}}]}`)
	rich.Object["spec"].(map[string]any)["workers"].(map[string]any)["machineDeployments"].([]any)[0].(map[string]any)["naming"] =
		map[string]any{"template": "{{ .random }}-{{ .machineDeployment.topologyName }}"}
	home := parallel(t).givenClass(rich)
	s := alone(t).withoutHouseRules()
	written := patched(topology().get(depot), `{metadata: {namespace: `+s.ns+`}, spec: {topology: {classRef: {namespace: `+home.ns+`}}}}`,
		pools(
			`{class: general, name: plain, failureDomain: zone-a}`,
			`{class: general, name: tuned, variables: {overrides: [{name: diskThroughput, value: 500}, {name: tagged, value: false}]}}`))
	s.create(written).silent()

	var live []*unstructured.Unstructured
	s.eventually("the controller has made every owner", func(c *assert.CollectT) {
		live = must(fleet.Live{Reader: env.Client}.Owners(t.Context(), client.InNamespace(s.ns)))
		assert.Len(c, live, 3)
	})
	// As the user wrote it: with no defaults, and no references.
	fromFile := preflight.Topology{Cluster: must(capi.Typed[clusterv1.Cluster](written))}
	checker := preflight.NewChecker(env.Client, preflight.Options{Timeout: patience})
	unnamed := must(checker.Render(t.Context(), fromFile)).Parts
	assert.Equal(t, "depot-masters", unnamed[0].Owner.GetName())
	assert.Regexp(t, `^\w{5}-plain$`, unnamed[1].Owner.GetName())

	fromFile.Owners = live
	parts := must(checker.Render(t.Context(), fromFile)).Parts
	require.Len(t, parts, 3)
	for i, part := range parts {
		require.NotNil(t, part.Live, part)
		assert.Len(t, unnamed[i].Owner.GetName(), len(part.Live.GetName()))
		for _, field := range capi.KindOf(part.Owner).With(kinds.Cloned) {
			assert.Equal(t, field.In(part.Live.Object), field.In(part.Owner.Object), "%s of the %s", field, part)
		}
		for _, template := range part.Templates {
			assert.Equal(t, s.get(id{template.GroupVersionKind(), template.GetName()}).Object["spec"], template.Object["spec"], "%s of the %s",
				template.GetKind(), part)
		}
	}
	assertHolds(t, fmt.Sprint(parts[1].Templates[0]), "team:depot-team", "md:"+parts[1].Live.GetName(), "at:"+s.ns, "throughput:250")
	assert.Contains(t, fmt.Sprint(parts[2].Templates[0]), "throughput:500")
	assert.NotContains(t, fmt.Sprint(parts[2].Templates[0]), "additionalTags")
}

func TestEditingAClassWarnsWithTheClustersThatItWouldBreak(t *testing.T) {
	s := alone(t).givenClass(topology().get(class))
	for name, value := range map[string]int{"depot": 250, "fast": 1500, "faster": 1800} {
		s.create(patched(topology().get(depot), throughput(value), pausedCluster, "metadata: {name: "+name+"}")).silent()
	}
	doubled := withPatch(topology(), workerPatch("true", "rootVolume/throughput", "{{ mul .diskThroughput 2 }}"))
	// The server finds a class's Clusters in its cache.
	s.awaitWarning(
		fmt.Sprintf("ClusterClass standard would break 2 Clusters: %[1]s/fast, %[1]s/faster. 3 of its 3 Clusters could be checked", s.ns),
		func() *outcome { return s.editClass(doubled, client.DryRunAll) })
	s.editClass(doubled, client.DryRunAll).warned("the pool pool-a of Cluster fast could not create machines", tooSlow)
	s.editClass(withPatch(topology(), workerPatch("true", "nowhere/at/all", "1")), client.DryRunAll).warned("would break 3 Clusters",
		"could not be rendered")
	s.editClass(withPatch(topology(), workerPatch("true", "instanceType", "m7i.large")), client.DryRunAll).silent()

	failing := s.webhook(hook{resources: "awsmachines", handle: func(context.Context, admission.Request) admission.Response {
		return admission.Denied("failed to get the quota: connection refused")
	}})
	s.editClass(doubled, client.DryRunAll).warned("of its 3 Clusters could be checked: ", "failed to get the quota")
	failing.lift()

	s.withShippedDeadlines().webhook(hook{resources: "awsmachines", handle: func(ctx context.Context, r admission.Request) admission.Response {
		if objectIn(r).GetLabels()[clusterv1.ClusterNameLabel] == "faster" {
			<-ctx.Done()
		}
		return admission.Allowed("")
	}})
	s.awaitWarning("would break 1 Cluster: "+s.ns+"/fast. 2 of its 3 Clusters could be checked: "+
		"the AWSMachine cloned from AWSMachineTemplate standard-machine was not checked: no answer came in time",
		func() *outcome { return s.editClass(doubled, client.DryRunAll) })
	require.NoError(t, s.editClass(doubled).err)
}

func TestAClassWithExternalPatchesIsSilentAtAdmissionAndExplainedByCheck(t *testing.T) {
	s := parallel(t).givenClass(topology().get(class))
	external := withPatch(topology(), `{name: outside, external: {generatePatchesExtension: generate.example}}`)
	file := append(topology().with(depot, throughput(50)).without(class), external)

	// Cluster API stores such a class only with its RuntimeSDK gate on, so its webhook is told to skip this namespace.
	s.exemptFrom("validatingwebhookconfiguration/capi-validating-webhook-configuration", "validation.clusterclass.cluster.x-k8s.io")
	s.eventually("the class is stored", func(c *assert.CollectT) { assert.NoError(c, s.editClass(external).err) })
	s.kubectl(file, "capiguard", "check").exits(3, "has external patches", "never calls a runtime extension")
	s.create(file.get(depot)).noWordFromUs()
	s.editClass(patched(external, `spec: {controlPlane: {metadata: {labels: {a: b}}}}`)).silent()
}

// noWordFromUs is silent for a write that Cluster API itself warns about.
func (o *outcome) noWordFromUs() {
	o.t.Helper()
	require.NoError(o.t, o.err)
	assert.NotContains(o.t, fmt.Sprint(o.warnings), "capiguard")
}

// exemptFrom has one of Cluster API's webhooks skip the sandbox.
func (s *sandbox) exemptFrom(configuration, webhook string) {
	s.kubectl(nil, "patch", configuration, fmt.Sprintf(
		`-p={"webhooks":[{"name":%q,"matchConditions":[{"name":%q,"expression":"request.namespace != '%[2]s'"}]}]}`, webhook, s.ns)).exits(0)
}

func TestFiftyPoolsAreAnsweredInTimeBecauseIdenticalClonesAreProbedOnce(t *testing.T) {
	s := alone(t).givenClass(topology().get(class))
	var probes atomic.Int32
	s.webhook(hook{resources: "awsmachines", handle: func(context.Context, admission.Request) admission.Response {
		probes.Add(1)
		return admission.Allowed("")
	}})
	var entries []string
	for i := range 50 {
		entries = append(entries, fmt.Sprintf(`{class: general, name: pool-%d, replicas: %[1]d}`, i))
	}
	try := func(patches ...string) *outcome {
		return s.create(topology().with(depot, patches...).get(depot), client.DryRunAll)
	}

	try(pools(entries...)).silent()
	assert.EqualValues(t, 2, probes.Load(), "one for the control plane and one for all the pools")
	try(pools(append(entries, slowPool)...)).refused("the pool slow of Cluster depot could not")
	try(pools(entries...), throughput(50)).refused("the pool pool-0 of Cluster depot, and 49 pools like it, could not")
}

func TestTheProvidersPublishedClassAppliesUnchanged(t *testing.T) {
	long(t)
	// Under the race detector and beside other tests, rendering this class twice can outlast the webhook's deadline.
	s := alone(t)
	file := published(publishedByAWS(t, "cluster-template-simple-clusterclass.yaml"))
	s.kubectl(file, "capiguard", "check").exits(0, "Admitted   Cluster "+s.ns+"/shop (control plane)", "(pool md-0)")
	// Its machine templates come after the class, so they are known for placeholders.
	assert.NotContains(t, s.kubectl(file, "apply").exits(0).stderr, "capiguard")
	s.pool()
	s.await(cluster, admissible, "True", "Admitted")
	assert.NotContains(t, s.kubectl(file, "apply").exits(0).stderr, "capiguard")
	s.check(file).exits(0, "(control plane): no change to its machines", "(pool md-0): no change to its machines")

	s.kubectl(verbatim(strings.Replace(string(file), "value: ops", "value: old-laptop", 1)), "apply").exits(1,
		"the pool md-0 of Cluster shop", "sshKeyName must be one of")
}

func TestCheckJudgesAClassAndItsClusterThatDoNotExistYet(t *testing.T) {
	long(t)
	s := parallel(t).withoutHouseRules()
	source := string(must(os.ReadFile(filepath.Join(env.Root, "examples", "topology.yaml"))))
	line := lineOf(verbatim(source), "kind: Cluster\n") - 1
	check := func(old, replacement string) run {
		return s.kubectl(verbatim(strings.Replace(source, old, replacement, 1)), "capiguard", "check")
	}
	check("", "").exits(0, "2 admitted", "0 warnings")
	check("value: 250", "value: 50").exits(1, "(control plane)", "(pool pool-a)", fmt.Sprintf("<stdin>:%d: ", line), tooSlow)
	check("value: 250", "value: fast").exits(1, "the variables do not fit the ClusterClass")
	check("classRef: {name: standard}", "classRef: {name: standrd}").exits(1,
		"ClusterClass standrd, which does not exist; did you mean standard?")
	s.kubectl(topology().without(depot), "capiguard", "check").exits(0, "no Cluster uses the class")
	assert.Empty(t, s.list(capi.ClusterClass))
}

func TestCheckJudgesEveryLiveClusterOfAChangedClassAndSaysWhichPoolsRoll(t *testing.T) {
	long(t)
	long(t)
	s := parallel(t).givenClass(topology().get(class))
	s.create(topology().with(depot, pools(`{class: general, name: a}`, `{class: general, name: b}`)).get(depot)).silent()
	away := alone(t).withoutHouseRules()
	away.create(topology().with(depot, throughput(1500), `spec: {topology: {classRef: {namespace: `+s.ns+`}}}`).get(depot)).silent()
	away.pool()
	s.eventually("both pools are made", func(c *assert.CollectT) { assert.Len(c, s.list(md.kind), 2) })
	check := func(objects ...*unstructured.Unstructured) run {
		return s.kubectl(manifests(objects), "capiguard", "check")
	}

	assert.Equal(t, 5, strings.Count(check(topology().get(class)).exits(0).stdout, "no change to its machines"))
	// The copies of a template hold its schema's defaults, which a file does not.
	renamed := verbatim(strings.ReplaceAll(topology().without(depot).String(), "standard-machine", "renamed-machine"))
	assert.Equal(t, 5, strings.Count(s.check(renamed).exits(0).stdout, "no change to its machines"))
	check(withPatch(topology(), workerPatch("true", "rootVolume/throughput", "{{ mul .diskThroughput 2 }}"))).
		exits(1, "Denied     Cluster "+away.ns+"/depot (pool pool-a)", "Admitted   Cluster "+s.ns+"/depot (pool a): rolls out", tooSlow)
	check(patched(topology().get(configTemplate.named("standard-worker")), `spec: {template: {spec: {preKubeadmCommands: [a]}}}`)).
		exits(0, "(pool a): rolls out", "bootstrap.configRef.name", "(control plane): no change")

	onlyB := withPatch(topology(), workerPatch(`{{ eq .builtin.machineDeployment.topologyName "b" }}`, "instanceType", "m7i.large"))
	check(onlyB).exits(0, "(pool a): no change", "(pool b): rolls out", "infrastructureRef.name")
	s.editClass(onlyB).silent()
	s.eventually("the controller does as previewed", func(c *assert.CollectT) {
		var effects []string
		for _, pool := range s.list(md.kind) {
			effects = append(effects,
				pool.GetLabels()[clusterv1.ClusterTopologyMachineDeploymentNameLabel]+" "+s.revisions(id{md.kind, pool.GetName()})[0])
		}
		assert.ElementsMatch(c, []string{"a 1 Initial", "b 2 Rollout"}, effects)
	})
}
