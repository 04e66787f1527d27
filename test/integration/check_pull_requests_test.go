package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
)

// Edits of the examples, as merge patches.
const (
	workersAhead    = `spec: {template: {spec: {version: v1.35.0}}}`
	newerKCP        = `spec: {version: v1.35.0}`
	evenTopology    = `spec: {topology: {controlPlane: {replicas: 2}}}`
	needsSecret     = `spec: {template: {spec: {files: [{path: /etc/registry.json, contentFrom: {secret: {name: registry, key: config}}}]}}}`
	runawayLabels   = `{cluster.x-k8s.io/deployment-name: shop-workers}`
	runawaySelector = `spec: {selector: {matchLabels: ` + runawayLabels + `}, template: {metadata: {labels: ` + runawayLabels + `}}}`
)

var healthCheck = id{capi.HealthCheck, "workers"}

func healthCheckOf(pool string) *unstructured.Unstructured {
	return parse(`{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineHealthCheck, metadata: {name: workers},
		spec: {clusterName: shop, selector: {matchLabels: {pool: ` + pool + `}}}}`)[0]
}

func pointBootstrap(template string) string {
	return fmt.Sprintf(`spec: {template: {spec: {bootstrap: {configRef: {name: %s}}}}}`, template)
}

// asAnnex is a file of the example cluster under another name.
func asAnnex(file manifests) manifests {
	return parse(strings.ReplaceAll(file.String(), "shop", "annex"))
}

// givenBothClusters applies the two examples, and waits until the pools have their Machines.
func (s *sandbox) givenBothClusters() (classic, managed manifests) {
	classic = shop().with(md, eagerMD)
	managed = topology().with(depot, pools(`{class: general, name: pool-a, replicas: 1, `+eagerMD+`}`))
	s.withoutHouseRules().kubectl(slices.Concat(classic, managed.without(depot)), "apply").exits(0)
	s.await(class, "VariablesReady", "True", "VariablesReady")
	s.kubectl(managed.only(depot), "apply").exits(0)
	s.eventually("both pools count their Machines", func(c *assert.CollectT) {
		var counted int64
		for _, pool := range s.list(md.kind) {
			counted += number(&pool, "status", "replicas")
		}
		assert.EqualValues(c, 3, counted)
		assert.Contains(c, s.text(cluster), "zone-a")
	})
	s.awaitUpgradable()
	return classic, managed
}

// reasons lists the findings of what -o json printed, as "severity Reason".
func (r run) reasons() (found []string) {
	out := r.report()
	findings := out.Findings
	for _, o := range out.Objects {
		findings = append(findings, o.Findings...)
	}
	for _, f := range findings {
		found = append(found, string(f.Severity)+" "+string(f.Reason))
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func TestCheckJudgesPullRequestsUnderTheShippedRole(t *testing.T) {
	long(t)
	s := parallel(t)
	asCI := s.asCI()
	classic, managed := s.givenBothClusters()
	add := func(file manifests, more ...*unstructured.Unstructured) manifests { return slices.Concat(file, more) }
	second := asAnnex(shop())
	annex := cluster.named("annex")
	withClassVariable := parse(strings.Replace(managed.String(), "  variables:\n  - name: diskThroughput\n    required",
		"  variables:\n  - {name: team, required: false, schema: {openAPIV3Schema: {type: string}}}\n  - name: diskThroughput\n    required", 1))

	for _, test := range []struct {
		name    string
		file    manifests
		finding string
		words   []string
	}{
		{
			"a control plane skips a minor version",
			classic.with(kcp, `spec: {version: v1.36.0}`).with(md, `spec: {template: {spec: {version: v1.36.0}}}`), "error Rejected",
			[]string{"cannot update Kubernetes version from v1.34.3 to v1.36.0"},
		},
		{"a control plane has an even size", classic.with(kcp, replicas(2)), "error Rejected", []string{"cannot be an even number"}},
		{
			"workers are ahead", classic.with(md, workersAhead, `metadata: {annotations: null}`), "error VersionSkew",
			[]string{"workers may not be newer"},
		},
		{
			"a reference is misspelt", second.with(annex, `spec: {controlPlaneRef: {name: annex-pc}}`), "error ReferenceNotFound",
			[]string{"did you mean annex-cp?"},
		},
		{
			"a control plane is another Cluster's",
			second.only(annex, awsCluster.named("annex")).with(annex, `spec: {controlPlaneRef: {name: shop-cp}}`), "error ReferenceTaken",
			[]string{"belongs to Cluster shop"},
		},
		{"a copied pool keeps its selector", add(classic, copyOf(md, "copy", runawaySelector)), "error SelectorRunaway", []string{"without end"}},
		{
			"a topology's control plane has an even size", managed.with(depot, evenTopology), "error Rejected", []string{"cannot be an even number"},
		},
		{"replicas is dropped", classic.with(md, `spec: {replicas: null}`), "warning ReplicasDropped", []string{"from 2 to 1"}},
		{
			"a failure domain is unknown", classic.with(md, `spec: {template: {spec: {failureDomain: zone-q}}}`), "warning UnknownFailureDomain",
			[]string{"has only zone-a"},
		},
		{
			"the control plane leaves its workers behind", classic.with(kcp, newerKCP).with(md, `metadata: {annotations: null}`),
			"warning VersionSkew", []string{"shop-workers", "can make no Machine until it follows"},
		},
		{
			"a bootstrap template is edited", classic.with(configTemplate, `spec: {template: {spec: {preKubeadmCommands: [a]}}}`),
			"warning TemplateEdited", []string{"spec.template.spec.preKubeadmCommands"},
		},
		{"a health check selects nothing", add(classic, healthCheckOf("wrokers")), "warning HealthCheckMatchesNothing", nil},
		{
			"a change comes with a pause", classic.with(cluster, pausedCluster).with(md, replicas(3)), "warning Paused",
			[]string{"will do nothing yet"},
		},

		{"nothing changes", add(classic, managed...), "", nil},
		{"a cluster is new", add(second, asAnnex(manifests{healthCheckOf("workers")})...), "", nil},
		{"control plane and workers are upgraded together", classic.with(kcp, newerKCP).with(md, workersAhead), "", nil},
		{"a topology is upgraded", managed.with(depot, `spec: {topology: {version: v1.34.4}}`), "", nil},
		{
			"a template gets a new name",
			add(classic.with(md, pointMD("larger")), copyOf(mdTemplate, "larger", `spec: {template: {spec: {instanceType: m6i.2xlarge}}}`)), "",
			[]string{"m6i.2xlarge"},
		},
		{
			"a Cluster sets a variable that its class gains",
			withClassVariable.with(depot, `spec: {topology: {variables: [{name: diskThroughput, value: 250}, {name: team, value: a}]}}`), "", nil,
		},
		{
			"a rule is silenced",
			classic.with(md, `spec: {template: {spec: {failureDomain: zone-q}}}`, annotated("capiguard.io/ignore", "UnknownFailureDomain")), "", nil,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			s, code := &sandbox{t: t, ns: s.ns}, 0
			if strings.HasPrefix(test.finding, "error") {
				code = 1
			}
			r := s.check(test.file, asCI, "-o", "json").exits(code, test.words...)
			assert.Equal(t, test.finding, strings.Join(r.reasons(), ", "), r.stdout)
			assert.Empty(t, r.report().Skipped)
		})
	}

	edited := classic.with(mdTemplate, `spec: {template: {spec: {instanceType: m6i.2xlarge}}}`)
	refusal := s.check(edited, asCI).exits(1, "immutable", "what differs: spec.template.spec.instanceType",
		atLineOf(edited, "m6i.2xlarge")).stdout
	assert.NotContains(t, refusal, "managedFields")
	assert.NotContains(t, refusal, "sshKeyName")
	s.check(edited.with(mdTemplate, annotated("kustomize.toolkit.fluxcd.io/force", "enabled")), asCI).exits(0, "is edited in place")
	s.check(classic.with(md, `spec: {replicas: null}`), asCI).exits(0, "scales from 2 to 1")
	s.check(managed.with(depot, `spec: {topology: {workers: null}}`), asCI).exits(0, "deletes pool-a and its 1 Machine")
	s.check(add(classic, managed...), asCI).
		exits(0, "Plan: 0 Machines to create, 0 to replace, 0 to change in place, 0 to delete; 0 objects to create, 0 to update, 0 to delete.")

	// The role reads no Secret, so only a caller with more rights gets this rule.
	withFile := add(classic.with(md, pointBootstrap("registry")), copyOf(configTemplate, "registry", needsSecret))
	s.check(withFile, asCI).exits(0, "0 warnings", "Skipped 1 check for lack of a right: the rule SecretNotFound")
	s.check(withFile).exits(0, "1 warning", "needs Secret registry, which does not exist")
	s.check(add(withFile, parse(`{apiVersion: v1, kind: Secret, metadata: {name: registry}}`)...)).
		exits(0, "0 warnings", "whose kind is not judged: Secret")
}

func TestCheckDryRunsNoObjectThatEqualsTheLiveOne(t *testing.T) {
	s := parallel(t)
	file := shop().with(cluster, pausedCluster)
	s.kubectl(file, "apply").exits(0)
	requests := s.relay()

	s.check(file, requests.flag).exits(0)
	assert.Zero(t, requests.count("fieldManager=capiguard-check"))
	s.check(file.with(md, replicas(3)), requests.flag).exits(0)
	assert.Equal(t, 1, requests.count("fieldManager=capiguard-check"))
}

func TestLiveCheckStartsFromClusters(t *testing.T) {
	s := parallel(t)
	s.given(append(shop().templatesFirst(), copyOf(cluster, "lonely", `spec: {controlPlaneRef: {name: absent}, infrastructureRef: null}`)))

	for _, args := range [][]string{{"cluster/lonely"}, {"--problems-only"}} {
		r := s.check(nil, args...).exits(1, "Cluster "+s.ns+"/lonely", "refers to KubeadmControlPlane absent, which does not exist")
		assert.NotContains(t, r.stdout, "shop-workers")
	}
	s.check(nil).exits(1, "Admitted   MachineDeployment "+s.ns+"/shop-workers")
}

func TestLiveCheckFailsATopologyThatClusterAPICannotApply(t *testing.T) {
	long(t)
	s := parallel(t).withoutHouseRules()
	s.given(topology())
	s.managed()
	s.await(depot, "TopologyReconciled", "True", "ReconcileSucceeded")
	s.check(nil, "cluster/depot").exits(0)

	s.edit(class, `spec: {patches: [{name: broken, definitions: [{jsonPatches: [{op: replace, path: /spec/template/spec/hunter2/a, value: a}],
  selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSMachineTemplate, matchResources: {controlPlane: true}}}]}]}`)
	s.awaitWords(depot, "TopologyReconciled", "hunter2")
	for _, args := range [][]string{{"cluster/depot"}, nil} {
		assert.NotContains(t, s.check(nil, args...).exits(1, "cannot apply its topology").stdout, "hunter2")
	}
}
