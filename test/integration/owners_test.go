package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestAnUpdateThatBringsInADenialIsRefused(t *testing.T) {
	s := parallel(t)
	s.given(append(shop(), copyOf(mdTemplate, "bad", badKey)))
	s.edit(md, pointMD("bad")).refused("AWSMachineTemplate bad is denied: sshKeyName")
	s.edit(kcp, pointKCP("bad"), client.DryRunAll).refused("KubeadmControlPlane shop-cp could not create machines")
}

func TestAMissingTemplateIsMentionedOnlyWhereItsAbsenceProvesSomething(t *testing.T) {
	s := parallel(t)
	s.create(shop().get(md)).silent()
	s.edit(md, pointMD("misspelt"), client.DryRunAll).silent()
	s.edit(md, pointMD("misspelt")).warned("AWSMachineTemplate misspelt does not exist")
	s.edit(md, unbilledMD).refused("its Machine is denied")
}

func TestAReferenceToSomethingThatIsNoTemplateIsRefused(t *testing.T) {
	s := parallel(t)
	s.create(shop().with(md, `spec: {template: {spec: {infrastructureRef: {kind: AWSMachine}}}}`).get(md)).
		refused("AWSMachine shop-workers is not a template: did you mean the kind AWSMachineTemplate?")
	s.create(shop().with(kcp, `spec: {machineTemplate: {spec: {infrastructureRef: {kind: AWSMachine}}}}`).get(kcp)).
		refused("AWSMachineTemplate?")
}

func TestAnUpdateThatChangesNoCloneIsNotProbed(t *testing.T) {
	s := parallel(t)
	s.givenDespite(shop().with(md, unbilledMD).with(kcp, unbilledKCP).with(configTemplate, badUser))

	// A probe would bring a warning, as the last edit shows.
	s.edit(md, `spec: {replicas: 5, deletion: {order: Oldest}}`).silent()
	s.edit(kcp, `{metadata: {labels: {a: b}}, spec: {replicas: 5}}`).silent()
	s.edit(configTemplate, `metadata: {labels: {a: b}}`).silent()
	s.edit(md, tier("batch")).warned("cost-center must not be none")
}

func TestARepairIsNeverBlocked(t *testing.T) {
	s := parallel(t)
	slowDisk := `spec: {template: {spec: {rootVolume: {throughput: 50}}}}`
	s.givenDespite(append(shop().with(mdTemplate, badKey, slowDisk), copyOf(mdTemplate, "half-mended", slowDisk)))

	s.edit(md, pointMD("half-mended")).warned("throughput must be between", "not admitted before this change either")
	s.edit(md, unbilledMD).refused("cost-center must not be none")
}

func TestTheWayBackFromAMisspeltTemplateIsNeverClosed(t *testing.T) {
	s := parallel(t)
	s.given(shop())
	s.policy("awsmachines", "object.spec.instanceType != 'm6i.large'", "m6i.large is retired")
	s.edit(kcp, pointKCP("shop-pc")).warned("shop-pc does not exist")
	s.edit(kcp, pointKCP("shop-cp")).warned("m6i.large is retired")
}

func TestScalingWorksAfterGitPrunesTheOldTemplate(t *testing.T) {
	s := parallel(t)
	s.given(append(shop(), copyOf(mdTemplate, "b")))
	s.edit(md, pointMD("b")).silent()
	s.remove(mdTemplate)
	s.edit(md, `spec: {replicas: 4}`).silent()
	s.kubectl(nil, "scale", "md/"+md.name, "--replicas=5", "--warnings-as-errors").exits(0)
}

func TestADeletingOwnerPassesUntouched(t *testing.T) {
	s := parallel(t)
	s.given(shop().with(md, `metadata: {finalizers: [example.com/hold]}`).only(md, mdTemplate, configTemplate))
	for _, object := range []id{md, mdTemplate, configTemplate} {
		s.remove(object)
	}
	s.edit(md, unbilledMD).silent()
	assert.Equal(t, "1", s.get(md).GetAnnotations()["capiguard.io/revision"])

	s.edit(md, `metadata: {finalizers: null}`).silent()
	_, err := s.find(md)
	assert.True(t, apierrors.IsNotFound(err))
}

func TestTheTopologyControllersWritesPassAndTheConditionReportsThem(t *testing.T) {
	s := parallel(t)
	topology := client.FieldOwner("capi-topology")
	for _, object := range shop().with(md, unbilledMD).with(kcpTemplate, badKey) {
		s.create(object, topology).silent()
	}
	s.await(md, admissible, "False", "MachineDenied")
	s.await(kcp, admissible, "False", "InfrastructureDenied")
}

func TestAGitOpsDryRunIsNotJudgedButItsRealWriteIs(t *testing.T) {
	s := parallel(t)
	s.given(shop().with(configTemplate, badUser).without(md))
	for _, manager := range []client.FieldOwner{"kustomize-controller", "helm-controller", "argocd-controller"} {
		s.create(shop().get(md), manager, client.DryRunAll).silent()
		s.create(shop().get(md), manager).refused("ssh-ed25519")
	}
	s.create(shop().get(md), client.DryRunAll).refused("ssh-ed25519")

	// Flux dry-runs a whole commit against what is stored, and only then applies it.
	for _, dryRun := range []string{"--dry-run=server", "--dry-run=none"} {
		corrected := shop().with(configTemplate, `spec: {template: {spec: {users: [{name: ops}]}}}`).only(configTemplate, md)
		s.kubectl(corrected, "apply", "--server-side", "--force-conflicts", "--field-manager=kustomize-controller", dryRun).exits(0)
	}
	s.await(md, admissible, "True", "Admitted")
}

func TestWhatIsPausedOrRestoredIsNeverRefused(t *testing.T) {
	t.Parallel()
	const restored = `metadata: {labels: {velero.io/restore-name: nightly}}`
	bad := shop().with(mdTemplate, badKey)
	for name, test := range map[string]struct {
		file   manifests
		excuse string
	}{
		"a paused Cluster": {bad.with(cluster, pausedCluster), "Cluster shop is paused"},
		"a paused owner": {bad.with(md, `metadata: {annotations: {cluster.x-k8s.io/paused: ""}}`),
			"MachineDeployment shop-workers is paused"},
		"a paused rollout":     {bad.with(md, `spec: {paused: true}`), "MachineDeployment shop-workers is paused"},
		"a restore, by Velero": {bad.with(md, restored).with(mdTemplate, restored), "this is a restore"},
	} {
		for order, pair := range map[string][]id{"owner first": {md, mdTemplate}, "template first": {mdTemplate, md}} {
			t.Run(name+", "+order, func(t *testing.T) {
				s := parallel(t)
				s.given(test.file.only(configTemplate, pair[0], cluster))
				s.create(test.file.get(pair[1])).warned("sshKeyName must be one of", test.excuse)
				s.await(md, admissible, "False", "InfrastructureDenied")
			})
		}
	}
}

func TestARestoredOwnerIsJudgedWhenItIsEditedLater(t *testing.T) {
	s := parallel(t)
	s.given(shop().with(md, `metadata: {labels: {velero.io/restore-name: nightly}}`))
	s.edit(md, unbilledMD).refused("cost-center")
}

func TestTheModeComesFromTheObjectThenItsNamespace(t *testing.T) {
	s := parallel(t)
	try := func(patches ...string) *outcome {
		return s.create(shop().with(md, append(patches, unbilledMD)...).get(md), client.DryRunAll)
	}
	try().refused()
	try(mode("warn")).warned("cost-center", "is warn on MachineDeployment shop-workers")
	try(mode("off")).silent()
	misspelt := try(mode("wran"))
	misspelt.refused()
	assert.Equal(t, []string{
		`capiguard: capiguard.io/preflight on MachineDeployment shop-workers is ignored: "wran" is not enforce, warn or off`,
	}, misspelt.warnings)

	s.label("capiguard.io/preflight", "warn")
	try().warned("is warn on the namespace " + s.ns)
	try(mode("enforce")).refused()
	s.label("capiguard.io/preflight", `"off"`)
	s.eventually("the namespace silences it", func(c *assert.CollectT) {
		off := try()
		require.NoError(c, off.err)
		assert.Empty(c, off.warnings)
	})
}

func TestAFileThatNamesASecretYetToComeIsAllowed(t *testing.T) {
	s := parallel(t)
	const files = `{files: [{path: /etc/cloud.json, contentFrom: {secret: {name: made-later, key: cloud.json}}}]}`
	for _, object := range shop().with(kcp, `spec: {kubeadmConfigSpec: `+files+`}`).with(configTemplate,
		`spec: {template: {spec: `+files+`}}`) {
		s.create(object).silent()
	}
	s.await(cluster, admissible, "True", "Admitted")
}

func TestWorkersWithAReadyMadeBootstrapSecretAreJudgedToo(t *testing.T) {
	s := parallel(t)
	file := shop().with(md, `spec: {template: {spec: {bootstrap: {configRef: null, dataSecretName: ready-made}}}}`)
	s.given(file.only(mdTemplate))
	s.create(file.get(md)).silent()
	s.await(md, admissible, "True", "Admitted")
	s.edit(md, unbilledMD).refused("cost-center")
}

func TestTheFirstMachinesConfigIsProbedUntilTheControlPlaneIsInitialized(t *testing.T) {
	s := parallel(t)
	s.policy("kubeadmconfigs", "!has(object.spec.initConfiguration)", "no phase may be skipped")
	const skip = `spec: {kubeadmConfigSpec: {initConfiguration: {skipPhases: [addon/kube-proxy]}}}`
	s.given(shop().only(kcpTemplate, kcp))
	s.edit(kcp, skip).refused("the KubeadmConfig of its first machine is denied: no phase may be skipped")

	require.NoError(t, env.Client.Status().Patch(t.Context(), s.object(kcp),
		mergePatch(`status: {initialization: {controlPlaneInitialized: true}}`)))
	s.edit(kcp, skip).silent()
}
