package integration

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/capiguard/capiguard/test/lab"
)

func TestEachFaultIsRefusedInEitherOrder(t *testing.T) {
	t.Parallel()
	for _, f := range faults {
		message := []string{"Error from server (Forbidden)", f.owner.kind.Kind + " " + f.owner.name + " could not create machines: ", f.words}

		t.Run(f.name+", owners first", func(t *testing.T) {
			s := parallel(t)
			s.kubectl(shop().with(f.changed, f.patch), "apply").exits(1, message...)
			_, err := s.find(f.changed)
			assert.True(t, apierrors.IsNotFound(err), "the object that holds the fault is not stored")
		})
		t.Run(f.name+", templates first", func(t *testing.T) {
			s := parallel(t)
			s.kubectl(shop().with(f.changed, f.patch).templatesFirst(), "apply").exits(1, message...)
			_, err := s.find(f.owner)
			assert.True(t, apierrors.IsNotFound(err), "the owner is not stored")
		})
	}
}

func TestWithPreflightOffTheRealControllerIsDeniedForTheSameReason(t *testing.T) {
	long(t)
	t.Parallel()
	for _, f := range faults {
		t.Run(f.name, func(t *testing.T) {
			s := parallel(t)
			s.label("capiguard.io/preflight", `"off"`)
			s.given(shop().with(f.changed, f.patch).with(md, eagerMD))

			manager := map[id]string{kcp: lab.KCPManager, md: lab.CoreManager}[f.owner]
			s.eventually("the controller logs the denial", func(c *assert.CollectT) {
				log, err := os.ReadFile(env.Process(manager).Log)
				require.NoError(c, err)
				for line := range strings.Lines(string(log)) {
					if strings.Contains(line, `"`+s.ns+"/") && strings.Contains(line, "Reconciler error") && strings.Contains(line, f.words) {
						return
					}
				}
				c.FailNow()
			})
			assert.Contains(t, s.await(f.owner, admissible, "False", f.reason).Message, f.words)
		})
	}
}

func TestARefusalReadsAsDocumented(t *testing.T) {
	s := parallel(t)
	s.given(shop().with(kcpTemplate, faults[1].patch).only(cluster, awsCluster, kcpTemplate))
	assert.EqualError(t, s.create(shop().get(kcp)).err, `admission webhook "owners.preflight.capiguard.io" denied the request: `+
		"KubeadmControlPlane shop-cp could not create machines: the AWSMachine cloned from AWSMachineTemplate shop-cp is denied: "+
		"spec.awsLaunchTemplate.rootVolume.throughput: throughput must be between 125 Mib/s and 2000 MiB/s "+
		"(webhook validation.awsmachine.infrastructure.cluster.x-k8s.io). To apply it anyway, set the annotation capiguard.io/preflight: warn")
}

func TestARefusalGivesEveryDeniedClone(t *testing.T) {
	s := parallel(t)
	file := shop().with(mdTemplate, badKey).with(configTemplate, badUser).with(md, unbilledMD)
	s.given(file.only(mdTemplate, configTemplate))
	s.create(file.get(md)).refused("sshKeyName must be one of", "must be ssh-ed25519 keys", "cost-center must not be none")
}

func TestARefusalNeverInvitesAForcedReplace(t *testing.T) {
	s := parallel(t)
	s.given(shop())
	before := s.get(kcp).GetUID()
	s.policy("machines", "!has(object.metadata.labels.zone)", "zone is immutable, an immutable field")

	refused := s.kubectl(shop().with(kcp, `spec: {machineTemplate: {metadata: {labels: {zone: b}}}}`).only(kcp),
		"apply", "--force").exits(1, "Forbidden")
	assert.NotContains(t, refused.stderr, "immutable")
	assert.Equal(t, before, s.get(kcp).GetUID())
	assert.Nil(t, s.get(kcp).GetDeletionTimestamp())
}

func TestADenialThatQuotesABootstrapFileIsRedacted(t *testing.T) {
	s := parallel(t)
	s.policy("kubeadmconfigs", "!has(object.spec.files)", "no files, such as ' + object.spec.files[0].content + '")
	file := shop().with(kcp, `spec: {kubeadmConfigSpec: {files: [{path: /etc/key, content: `+secretContent+`}]}}`)

	refusal := s.create(file.get(kcp))
	refusal.refused("no files, such as [redacted]")
	s.givenDespite(file)
	assert.Contains(t, s.await(kcp, admissible, "False", "BootstrapDenied").Message, "such as [redacted]")
	// Cluster API's own Events and conditions quote the denial whole.
	ourEvents := func() run {
		return s.kubectl(nil, "get", "events", "--field-selector=reportingComponent=capiguard", "-o=yaml")
	}
	s.eventually("there is an Event", func(c *assert.CollectT) { assert.Contains(c, ourEvents().stdout, "[redacted]") })
	assert.Contains(t, s.await(cluster, admissible, "False", "BootstrapDenied").Message, "such as [redacted]")
	s.edit(kcp, `spec: {kubeadmConfigSpec: {files: [{path: /etc/key, content: another}]}}`).allowed()

	// TestMain searches the server's log.
	assert.NotContains(t, ourEvents().exits(0).stdout, secretContent)
	assert.NotContains(t, fmt.Sprint(s.get(cluster).GetAnnotations()), secretContent)
	for _, conditionType := range []string{admissible, specConsistent, converged} {
		assert.NotContains(t, conditionOf(s.get(cluster), conditionType).Message, secretContent)
	}
	assert.NotContains(t, s.get(kcp).GetAnnotations()["capiguard.io/history"], secretContent)
	assert.Zero(t, s.metric(secretContent))
}
