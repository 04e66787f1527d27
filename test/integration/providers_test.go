package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/test/lab"
)

// metal is a made-up provider of machines and of bootstrap configs, in a group of its own.
type metal struct {
	s     *sandbox
	group string
}

// Each version allows more disks than the one before, which shows in which a clone was made.
var maxDisks = map[string]int{"v1alpha1": 1, "v1beta1": 2, "v1": 3}

func (s *sandbox) metal() metal { return metal{s, unique("metal") + ".example.com"} }

// install creates the CRDs with the given labels, and returns how to remove them.
func (m metal) install(labels string, versions ...string) (remove func()) {
	var crds manifests
	for _, kind := range []string{"MetalMachine", "MetalMachineTemplate", "MetalConfig", "MetalConfigTemplate"} {
		var served []string
		for i, version := range versions {
			spec := fmt.Sprintf(`{type: object, properties: {disks: {type: integer, maximum: %d}}}`, maxDisks[version])
			if strings.HasSuffix(kind, "Template") {
				spec = `{type: object, x-kubernetes-preserve-unknown-fields: true}`
			}
			served = append(served, fmt.Sprintf(
				`{name: %s, served: true, storage: %t, schema: {openAPIV3Schema: {type: object, properties: {spec: %s}}}}`, version, i == 0, spec))
		}
		crds = append(crds, parse(
			fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[1]s.%[2]s, labels: %[3]s},
			spec: {group: %[2]s, scope: Namespaced, names: {kind: %[4]s, plural: %[1]s}, versions: [%[5]s]}}`,
				capi.Resource(kind), m.group, labels, kind, strings.Join(served, ",")))...)
	}
	remove = m.s.clusterWide(crds)
	for _, crd := range crds {
		m.s.kubectl(nil, "wait", "--for=condition=Established", "crd/"+crd.GetName()).exits(0)
	}
	return remove
}

// adopt does what the docs tell users to do for a provider in another group.
func (m metal) adopt() {
	m.s.clusterWide(parse(fmt.Sprintf(`
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %[1]s}, rules: [
  {apiGroups: [%[1]s], resources: [metalmachinetemplates, metalconfigtemplates], verbs: [get, list, watch]},
  {apiGroups: [%[1]s], resources: [metalmachines, metalconfigs], verbs: [create]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %[1]s},
  roleRef: {kind: ClusterRole, name: %[1]s}, subjects: [{kind: User, name: %[2]q}]}`, m.group, ourAccount)))

	var ours admissionv1.ValidatingWebhookConfiguration
	require.NoError(m.s.t, env.Client.Get(m.s.t.Context(), client.ObjectKey{Name: "capiguard"}, &ours))
	for i, webhook := range ours.Webhooks {
		if webhook.Name == "templates.preflight.capiguard.io" {
			m.s.kubectl(nil, "patch", "validatingwebhookconfiguration", "capiguard", "--type=json",
				fmt.Sprintf(`-p=[{"op":"add","path":"/webhooks/%d/rules/0/apiGroups/-","value":%q}]`, i, m.group)).exits(0)
		}
	}
}

func (m metal) awaitAdoption(version string) {
	m.s.eventually("templates of the new group are judged", func(c *assert.CollectT) {
		assert.Contains(c, fmt.Sprint(m.s.create(m.template("Machine", version, "canary", "{disks: 9}"), client.DryRunAll).warnings), "is denied")
	})
}

func (m metal) template(kind, version, name, spec string) *unstructured.Unstructured {
	return parse(fmt.Sprintf(`{apiVersion: %s/%s, kind: Metal%sTemplate, metadata: {name: %s}, spec: {template: {spec: %s}}}`,
		m.group, version, kind, name, spec))[0]
}

// workers use the templates that have their name.
func (m metal) workers(name string) *unstructured.Unstructured {
	return copyOf(md, name, fmt.Sprintf(
		`spec: {template: {spec: {infrastructureRef: {apiGroup: %[1]s, kind: MetalMachineTemplate, name: %[2]s},
		bootstrap: {configRef: {apiGroup: %[1]s, kind: MetalConfigTemplate, name: %[2]s}}}}}`, m.group, name))
}

func TestAProviderIsProbedInTheVersionThatClusterAPIPicks(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		labels   string
		versions []string
		picked   string
	}{
		"only v1alpha1":                  {`{cluster.x-k8s.io/v1beta1: v1alpha1}`, []string{"v1alpha1"}, "v1alpha1"},
		"two versions meet the contract": {`{cluster.x-k8s.io/v1beta2: v1beta1_v1alpha1}`, []string{"v1alpha1", "v1beta1", "v1"}, "v1beta1"},
		"the newer contract wins": {`{cluster.x-k8s.io/v1beta1: v1, cluster.x-k8s.io/v1beta2: v1beta1}`,
			[]string{"v1alpha1", "v1beta1", "v1"}, "v1beta1"},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			m, written := s.metal(), test.versions[0]
			m.install(test.labels, test.versions...)
			m.adopt()
			m.awaitAdoption(written)
			most, tooMany := fmt.Sprintf("{disks: %d}", maxDisks[test.picked]), fmt.Sprintf("{disks: %d}", maxDisks[test.picked]+1)
			limit := fmt.Sprint("less than or equal to ", maxDisks[test.picked])

			s.create(m.workers("a")).silent()
			s.create(m.template("Machine", written, "a", tooMany)).refused(
				"the MetalMachine cloned from MetalMachineTemplate a is denied: spec.disks", limit)
			if unknownField := s.create(m.template("Config", written, "a", "{colour: red}"), client.DryRunAll); lab.RunsV111() {
				unknownField.silent()
			} else {
				unknownField.refused(`unknown field "spec.colour"`)
			}
			s.create(m.template("Machine", written, "a", most)).silent()
			s.create(m.template("Config", written, "a", most)).silent()
			s.await(md.named("a"), admissible, "True", "Admitted")

			s.create(m.template("Machine", written, "b", tooMany)).warned(limit)
			s.create(m.workers("b")).refused(limit)
			s.create(shop().with(kcp, `spec: {machineTemplate: {spec: {infrastructureRef: {apiGroup: `+m.group+
				`, kind: MetalMachineTemplate, name: b}}}}`).get(kcp)).refused(limit)
		})
	}
}

func TestAProviderCanComeAndGoWhileWeRun(t *testing.T) {
	s := parallel(t)
	m, workers := s.metal(), md.named("a")
	unchecked := func(words string) {
		s.eventually("the condition says "+words, func(c *assert.CollectT) {
			assert.Contains(c, s.await(workers, admissible, "Unknown", "Unchecked").Message, words)
		})
	}
	s.create(m.workers("a")).warned("there is no CRD metalmachinetemplates." + m.group)
	unchecked("there is no CRD")

	remove := m.install(`{cluster.x-k8s.io/v1beta2: v1alpha1}`, "v1alpha1", "v1beta1")
	s.given(manifests{m.template("Machine", "v1alpha1", "a", "{disks: 2}"), m.template("Config", "v1alpha1", "a", "{}")})
	grant := fmt.Sprintf(`grant %s get, list and watch on metalmachinetemplates and create on metalmachines in the API group %q`,
		ourAccount, m.group)
	s.create(m.workers("b")).warned(grant)
	unchecked(grant)

	m.adopt()
	s.await(workers, admissible, "False", "InfrastructureDenied")

	s.kubectl(nil, "label", "--overwrite", "crd/metalmachinetemplates."+m.group, "cluster.x-k8s.io/v1beta2=v1beta1").exits(0)
	s.await(workers, admissible, "True", "Admitted")

	remove()
	unchecked("there is no CRD")
}
