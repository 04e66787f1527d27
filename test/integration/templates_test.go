package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
)

func TestATemplateIsRefusedForAnOwnerWrittenAMomentAgo(t *testing.T) {
	s := parallel(t)
	for i := range 10 {
		name := fmt.Sprint("pool-", i)
		owner, template := copyOf(md, name, pointMD(name)), copyOf(mdTemplate, name, badKey)
		s.create(owner).silent()
		s.create(template).refused("MachineDeployment " + name + " could not create machines")
	}
}

func TestATemplateIsJudgedWithItsOwnersLabels(t *testing.T) {
	s := parallel(t)
	s.policy("awsmachines", "has(object.metadata.labels.team)", "say which team pays")

	s.create(copyOf(mdTemplate, "unused")).silent()
	s.given(shop().with(md, `spec: {template: {metadata: {labels: {team: a}}}}`).only(md, kcp, cluster))
	s.create(shop().get(mdTemplate)).silent()
	s.create(shop().get(kcpTemplate)).refused("say which team pays")
}

func TestARefusedTemplateStaysInItsOwnersConditionUntilItExistsOrTheReferenceChanges(t *testing.T) {
	long(t)
	s := parallel(t)
	s.given(shop().without(mdTemplate))
	bad := shop().with(mdTemplate, badKey).get(mdTemplate)
	s.await(md, admissible, "False", "TemplateNotFound")

	s.create(bad, client.DryRunAll).refused()
	assert.Equal(t, "TemplateNotFound", s.condition(md, admissible).Reason, "a dry run has no side effect")

	s.create(bad).refused()
	const message = "AWSMachineTemplate shop-workers was refused: sshKeyName must be one of ops, break-glass (policy ssh-key-required)"
	assert.Equal(t, message, s.await(md, admissible, "False", "TemplateRefused").Message)
	assert.Contains(t, s.await(cluster, admissible, "False", "TemplateRefused").Message, message)

	s.edit(md, `spec: {replicas: 3}`).silent()
	assert.Equal(t, message, s.await(md, admissible, "False", "TemplateRefused").Message, "the controller has judged it again")

	s.edit(md, pointMD("other")).allowed()
	s.await(md, admissible, "False", "TemplateNotFound")
	s.create(copyOf(mdTemplate, "other", badKey)).refused()
	s.await(md, admissible, "False", "TemplateRefused")
	s.create(copyOf(mdTemplate, "other")).silent()
	s.await(md, admissible, "True", "Admitted")
}

func TestARunningControlPlaneIsNeverLeftWithoutItsTemplate(t *testing.T) {
	s := parallel(t)
	s.given(shop())
	s.eventually("the control plane has a Machine", func(c *assert.CollectT) { assert.NotEmpty(c, s.list(capi.Machine)) })

	s.remove(kcpTemplate)
	s.create(shop().with(kcpTemplate, badKey).get(kcpTemplate)).warned("sshKeyName must be one of", "KubeadmControlPlane shop-cp has Machines")
	s.await(kcp, admissible, "False", "InfrastructureDenied")
}

func TestATemplateThatNothingRefersToOnlyDrawsAWarning(t *testing.T) {
	s := parallel(t)
	s.create(copyOf(mdTemplate, "sound")).silent()
	s.create(copyOf(mdTemplate, "bad", badKey)).warned("sshKeyName must be one of", "nothing refers to the template yet")
	s.create(copyOf(configTemplate, "bad", badUser)).warned("the KubeadmConfig cloned from KubeadmConfigTemplate bad is denied")
}

func TestAClusterClassesPlaceholderDrawsNoWarning(t *testing.T) {
	s := parallel(t)
	file, placeholder := example("topology.yaml"), mdTemplate.named("standard-machine")
	s.create(file.get(placeholder), client.DryRunAll).warned("is denied")
	s.given(file.only(class))
	s.create(file.get(placeholder)).silent()
}

func TestAnEditToATemplateIsRefusedOnlyIfItBringsInTheDenial(t *testing.T) {
	s := parallel(t)
	s.given(shop())
	s.edit(configTemplate, badUser).refused("MachineDeployment shop-workers could not create machines")
	assert.NotEqual(t, "TemplateRefused", s.await(md, admissible, "True", "Admitted").Reason, "the stored template is still sound")

	s.edit(md, mode("warn")).silent()
	s.edit(configTemplate, badUser).warned("is warn on MachineDeployment shop-workers")
	s.await(md, admissible, "False", "BootstrapDenied")

	s.edit(md, mode("enforce")).silent()
	s.edit(configTemplate, `spec: {template: {spec: {preKubeadmCommands: [a]}}}`).warned("not admitted before this change either")
	s.edit(configTemplate, `spec: {template: {spec: {users: null}}}`).warned("TemplateEdited")
	s.await(md, admissible, "True", "Admitted")
}

func TestATemplateInAnOlderVersionIsJudgedToo(t *testing.T) {
	s := parallel(t)
	s.given(shop().without(configTemplate))
	old := shop().with(configTemplate, `{apiVersion: bootstrap.cluster.x-k8s.io/v1beta1,
		spec: {template: {spec: {joinConfiguration: {nodeRegistration: {kubeletExtraArgs: {cloud-provider: external}}}}}}}`)
	s.create(old.with(configTemplate, badUser).get(configTemplate)).refused("must be ssh-ed25519 keys")
	assert.NotContains(t, fmt.Sprint(s.create(old.get(configTemplate)).warnings), "capiguard")
	s.await(md, admissible, "True", "Admitted")
}
