package integration

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/test/lab"
)

const (
	anyObject        = `{type: object, x-kubernetes-preserve-unknown-fields: true}`
	atomicConditions = `{type: array, items: ` + anyObject + `}`
	keyedConditions  = `{type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [type],
		items: {type: object, required: [type], properties: {type: {type: string},
			observedGeneration: {type: integer}}, x-kubernetes-preserve-unknown-fields: true}}`
	awsRef = `{apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSMachineTemplate, name: %s}`
)

// installKind creates a CRD of our own until the test ends. Spec and conditions are schemas.
func (s *sandbox) installKind(group, kind, spec, conditions string) {
	name := capi.Resource(kind) + "." + group + ".cluster.x-k8s.io"
	require.NoError(s.t, env.Client.Create(s.t.Context(),
		parse(fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
		metadata: {name: %s, labels: {cluster.x-k8s.io/v1beta1: v1}}, spec: {group: %s.cluster.x-k8s.io,
			scope: Namespaced, names: {kind: %s, plural: %s},
		versions: [{name: v1, served: true, storage: true, subresources: {status: {}}, schema: {openAPIV3Schema: {type: object,
		properties: {spec: %s, status: {type: object, properties: {conditions: %s}}}}}}]}}`, name, group, kind,
			capi.Resource(kind), spec, conditions))[0]))
	s.t.Cleanup(func() { assert.NoError(s.t, env.RemoveCRD(context.Background(), name)) })
	s.kubectl(nil, "wait", "--for=condition=Established", "crd/"+name).exits(0)
}

// schemaWith is that of an object that has one field at a dotted path, and takes any other.
func schemaWith(path string) string {
	schema := anyObject
	for _, name := range slices.Backward(strings.Split(path, ".")) {
		schema = `{type: object, x-kubernetes-preserve-unknown-fields: true, properties: {` + name + `: ` + schema + `}}`
	}
	return schema
}

// setAt is a merge patch of one field below spec.
func setAt(path, value string) string {
	for _, name := range slices.Backward(strings.Split("spec."+path, ".")) {
		value = "{" + name + ": " + value + "}"
	}
	return value
}

// controlPlaneCase is a kind of control plane, with where it has its reference and, if we know that, a setting of its bootstrap config.
type controlPlaneCase struct {
	apiVersion, kind, ref string
	spec                  string
	setting, config       string
	keyed                 bool
}

// assertGetsEverything tries preflight, history, undo, check, status and both conditions.
func (s *sandbox) assertGetsEverything(c controlPlaneCase) {
	pointAt := func(name string) string { return setAt(c.ref, fmt.Sprintf(awsRef, name)) }
	object := patched(parse(
		fmt.Sprintf(`{apiVersion: controlplane.cluster.x-k8s.io/%s, kind: %s, metadata: {name: shop-cp}, spec: {replicas: 1, version: v1.34.3}}`,
			c.apiVersion, c.kind))[0],
		pointAt(kcpTemplate.name), cmp.Or(c.spec, "{}"))
	owner, short := id{object.GroupVersionKind(), "shop-cp"}, strings.ToLower(c.kind)+"/shop-cp"
	s.given(append(shop().with(cluster, `spec: {controlPlaneRef: {kind: `+c.kind+`}}`).only(cluster, awsCluster, kcpTemplate),
		copyOf(kcpTemplate, "next"), copyOf(kcpTemplate, "forbidden", badKey)))

	s.create(patched(object, pointAt("forbidden"))).refused(c.kind+" shop-cp could not create machines", "sshKeyName must be one of")
	s.check(manifests{patched(object, pointAt("forbidden"))}).exits(1, "Denied     "+c.kind)
	s.create(object).noWordFromUs()
	const own = `status: {conditions: [{type: Own, status: "True", reason: Own, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}]}`
	require.NoError(s.t, env.Client.Status().Patch(s.t.Context(), s.object(owner), mergePatch(own)))
	s.await(cluster, admissible, "True", "Admitted")
	s.await(cluster, converged, "False", "Bootstrapping")

	s.check(manifests{patched(object, pointAt("next"))}).exits(0, "rolls out")
	s.edit(owner, pointAt("next")).noWordFromUs()
	assert.Equal(s.t, []string{"2 Rollout", "1 Initial"}, s.revisions(owner))
	s.plugin("history cluster/shop").exits(0, "shop-cp -> next")
	s.plugin("undo "+short).exits(0, "Machines will be replaced")
	assert.Equal(s.t, kcpTemplate.name, capi.InfrastructureRef(s.get(owner)).Name)

	if c.setting != "" {
		before := s.get(owner).Object["spec"]
		s.policy(capi.Resource(c.config), "false", "not like that")
		s.edit(owner, setAt(c.setting, "[a]")).warned("its "+c.config+" was not checked: capiguard only imitates", "not like that")
		s.plugin("undo " + short).exits(0)
		assert.Equal(s.t, before, s.get(owner).Object["spec"])
	}

	s.policy("awsmachines", "false", "sold out")
	assert.Contains(s.t, s.await(cluster, admissible, "False", "InfrastructureDenied").Message, c.kind+" shop-cp")
	s.await(cluster, converged, "False", "Blocked")
	s.plugin("status "+short).exits(1, "Blocked", "sold out")
	s.eventually("an Event on the control plane tells of it", func(c *assert.CollectT) {
		assert.Contains(c, s.events(owner, admissible), "Warning/InfrastructureDenied")
	})
	stored := s.get(owner)
	assert.EqualValues(s.t, "True", conditionOf(stored, "Own").Status)
	assert.Len(s.t, capi.Conditions(stored), map[bool]int{false: 1, true: 3}[c.keyed])
}

// The CRDs are our own, in the shape that the providers' source gives.
func TestAnyControlPlaneThatFollowsTheContractGetsEverything(t *testing.T) {
	long(t)
	for _, c := range []controlPlaneCase{
		{kind: "UnheardOfControlPlane", ref: "machineTemplate.spec.infrastructureRef", keyed: true},
		{kind: "RKE2ControlPlane", ref: "machineTemplate.infrastructureRef", setting: "agentConfig.nodeLabels", config: "RKE2Config"},
		{kind: "TalosControlPlane", ref: "infrastructureTemplate", setting: "controlPlaneConfig.controlplane.roles", config: "TalosConfig"},
	} {
		t.Run(c.kind, func(t *testing.T) {
			s := parallel(t)
			s.installKind("controlplane", c.kind, schemaWith(c.ref), map[bool]string{false: atomicConditions, true: keyedConditions}[c.keyed])
			if c.apiVersion = "v1"; c.config != "" {
				s.installKind("bootstrap", c.config, anyObject, atomicConditions)
			}
			s.assertGetsEverything(c)
			s.plugin("doctor").exits(0, "control plane "+c.kind)
		})
	}
}

func TestAControlPlaneWithNoMachinesHasNothingToProbeButAHistory(t *testing.T) {
	long(t)
	s := alone(t)
	s.installKind("controlplane", "HostedControlPlane", `{type: object, properties: {version: {type: string}}}`, atomicConditions)
	file := append(workersInCluster().with(cluster,
		`spec: {controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: HostedControlPlane, name: hosted}}`),
		parse(`{apiVersion: controlplane.cluster.x-k8s.io/v1, kind: HostedControlPlane, metadata: {name: hosted}, spec: {version: v1.34.3}}`)...)
	s.check(file).exits(0, "of an object that clones no machines: HostedControlPlane hosted")
	s.kubectl(file, "apply", "--warnings-as-errors").exits(0)
	s.await(cluster, admissible, "True", "Admitted")
	s.plugin("status hostedcontrolplane/hosted").exits(2, "has no machines")
	s.plugin("doctor").exits(0, "it has no machines")
	assert.Zero(t, conditionOf(s.get(cluster), converged))

	hosted, then := idOf(file[len(file)-1]), s.mark()
	s.edit(hosted, `spec: {version: v1.34.4}`, client.FieldOwner("kubectl-patch")).allowed()
	s.plugin("history cluster/shop --since "+then).exits(0, "hostedcontrolplane/hosted", "version: v1.34.3 -> v1.34.4")
	s.plugin("undo hostedcontrolplane/hosted").exits(1, "does not support a downgrade of a control plane")
	s.plugin("undo cluster/shop --allow-downgrade --to-time "+then).exits(0, "hostedcontrolplane/hosted restored")
	assert.Equal(t, "v1.34.3", capi.StringAt(s.get(hosted), "spec.version"))
}

// host installs a real provider until the test ends.
func host(t *testing.T, guest lab.Guest) *lab.Visit {
	visit, err := env.Host(t.Context(), guest)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, visit.End(context.Background())) })
	return visit
}

func TestK0sGetsEverythingUnderItsOwnSchema(t *testing.T) {
	long(t)
	host(t, lab.K0s)
	alone(t).assertGetsEverything(controlPlaneCase{
		apiVersion: "v1beta1", kind: "K0sControlPlane", ref: "machineTemplate.infrastructureRef",
		spec:    `spec: {k0sConfigSpec: {useSystemHostname: true}}`,
		setting: "k0sConfigSpec.args", config: "K0sControllerConfig",
	})
	t.Run("its published templates", func(t *testing.T) {
		tryPublished(t, publishedBy(t, lab.K0s, "templates/cluster-template*.yaml"), 0, 2)
		tryPublished(t, publishedBy(t, lab.K0s, "e2e/data/infrastructure-aws/cluster-template-*"), 2, 0)
	})
}
