package preflight_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/preflight"
)

func TestWhichClonesAnOwnerHas(t *testing.T) {
	for _, test := range []struct {
		name  string
		owner *unstructured.Unstructured
		want  []preflight.Role
	}{
		{"a deployment has three", md(), []preflight.Role{"Infrastructure", "Bootstrap", "Machine"}},
		{
			"a ready-made Secret needs no config", md("spec: {template: {spec: {bootstrap: {configRef: null, dataSecretName: join}}}}"),
			[]preflight.Role{"Infrastructure", "Machine"},
		},
		{"a new control plane has a first config too", kcp(), []preflight.Role{"Infrastructure", "Bootstrap", "Init", "Machine"}},
		{
			"an initialized control plane does not", kcp("status: {initialization: {controlPlaneInitialized: true}}"),
			[]preflight.Role{"Infrastructure", "Bootstrap", "Machine"},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			result := preflight.NewChecker(apiServer(answering(nil)), preflight.Options{}).Check(t.Context(), preflight.Subject{Owner: test.owner})
			var roles []preflight.Role
			for _, f := range result.With(preflight.Admitted) {
				roles = append(roles, f.Role)
			}
			assert.Equal(t, test.want, roles)
		})
	}
}

func TestAReferenceThatCannotBeCloned(t *testing.T) {
	for _, test := range []struct {
		name, ref string
		verdict   preflight.Verdict
		want      string
	}{
		{"the template is missing", "name: lrage", preflight.Unchecked, "AWSMachineTemplate lrage does not exist"},
		{"the provider is not installed", "kind: GCPMachineTemplate", preflight.Unchecked, "there is no CRD gcpmachinetemplates." + infraGroup},
		{"the kind is not a template", "kind: AWSMachine", preflight.Denied,
			"AWSMachine large is not a template: did you mean the kind AWSMachineTemplate?"},
	} {
		t.Run(test.name, func(t *testing.T) {
			owner := md("spec: {template: {spec: {infrastructureRef: {" + test.ref + "}}}}")
			result := preflight.NewChecker(apiServer(answering(nil)), preflight.Options{}).Check(t.Context(), preflight.Subject{Owner: owner})
			assert.Equal(t, test.verdict, result.Verdict())
			assert.Contains(t, result[0].String(), test.want)
			assert.Len(t, result.With(preflight.Admitted), 2, "the other clones are still checked")
		})
	}
}

func TestAControlPlanesConfigsKeepFieldsThatOurTypesLack(t *testing.T) {
	owner := kcp(`
spec:
  kubeadmConfigSpec:
    future: {id: 9007199254740993}
    files: [{path: /etc/motd, future: in-a-list}]
    initConfiguration: {future: init}
    joinConfiguration: {future: join}`)

	for role, want := range map[preflight.Role]string{preflight.Bootstrap: "joinConfiguration", preflight.Init: "initConfiguration"} {
		spec := sent(t, only(role, owner))["KubeadmConfig"].Get("spec")
		assert.Equal(t, "9007199254740993", spec.Get("future.id").Raw, role)
		assert.Equal(t, "in-a-list", spec.Get("files.0.future").Str, role)
		assert.Equal(t, want[:4], spec.Get(want+".future").Str, role)
	}
}

func TestEachOfAControlPlanesConfigsDropsTheOthersSection(t *testing.T) {
	owner := kcp("spec: {kubeadmConfigSpec: {initConfiguration: {skipPhases: [a]}, joinConfiguration: {skipPhases: [b]}}}")
	const phases = "spec.[initConfiguration.skipPhases.0,joinConfiguration.skipPhases.0]"
	assert.Equal(t, `["a"]`, sent(t, only(preflight.Init, owner))["KubeadmConfig"].Get(phases).Raw)
	assert.Equal(t, `["b"]`, sent(t, only(preflight.Bootstrap, owner))["KubeadmConfig"].Get(phases).Raw)
}

func TestATemplateInTheRequestStandsInForTheStoredOne(t *testing.T) {
	for _, owner := range []*unstructured.Unstructured{md(), kcp()} {
		template := machineTemplate("spec: {template: {spec: {instanceType: t3.nano}}}")
		clones := sent(t, preflight.UseOf(template, owner))
		assert.Len(t, clones, 1)
		assert.Equal(t, "t3.nano", clones["AWSMachine"].Get("spec.instanceType").Str, owner.GetKind())
	}
}

func TestEveryCloneHasItsOwnersLabelsAndAHarmlessOwnerReference(t *testing.T) {
	const labels = "{metadata: {labels: {team: shop}}}"
	for _, owner := range []*unstructured.Unstructured{
		md("spec: {template: " + labels + "}"), kcp("spec: {machineTemplate: " + labels + "}"),
	} {
		for kind, clone := range sent(t, preflight.Subject{Owner: owner, Cluster: cluster()}) {
			about := owner.GetKind() + "'s " + kind
			assert.Equal(t, "shop", clone.Get("metadata.labels.team").Str, about)
			assert.NotEmpty(t, clone.Get("metadata.ownerReferences.0.uid").Str, about)
			assert.NotContains(t, clone.Raw, "blockOwnerDeletion", about)
			assert.False(t, clone.Get("status").Exists(), about)
		}
	}
}

func TestAControlPlaneMachineGetsTheFirstFailureDomainMeantForIt(t *testing.T) {
	subject := only(preflight.Machine, kcp())
	subject.Cluster.Status.FailureDomains = []clusterv1.FailureDomain{
		{Name: "edge"}, {Name: "a", ControlPlane: new(true)}, {Name: "b", ControlPlane: new(true)},
	}
	assert.Equal(t, "a", sent(t, subject)["Machine"].Get("spec.failureDomain").Str)
}
