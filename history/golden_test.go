package history_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/history"
)

// golden is an annotation in format 1. Clusters hold such annotations for
// years, so the files are never regenerated: a new format gets new files.
func golden(t testing.TB, kind string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", "v1-"+kind+".json"))
	require.NoError(t, err)
	return strings.TrimSpace(string(data))
}

const rolloutTime = `"2027-01-01T00:00:00Z"`

func TestRecordStillWritesFormat1ByteForByte(t *testing.T) {
	t.Run("for a deployment", func(t *testing.T) {
		o := create(t, md())
		o = update(t, o, o.tier("batch").annotate(history.CauseAnnotation, "move to batch"), after(time.Hour))
		o = o.set(mdVersion, `"v1.35.0"`)
		o = update(t, o, o.set("spec.rollout.after", rolloutTime).set("spec.deletion.order", `"Oldest"`), by("ben"), after(2*time.Hour))
		assert.Equal(t, golden(t, "machinedeployment"), o.text())
	})
	t.Run("for a control plane", func(t *testing.T) {
		o := create(t, kcp()).set("metadata.generation", "3")
		o = update(t, o, o.set(kubeadm+".clusterConfiguration.dns.imageTag", `"v1.12.0"`), after(time.Hour))
		o = o.set(apiServerArgs, unsortedArgs)
		o = update(t, o, o.set("spec.version", `"v1.35.0"`), by("ben"), after(2*time.Hour))
		assert.Equal(t, golden(t, "kubeadmcontrolplane"), o.text())
	})
}

func TestFormat1OpensWhole(t *testing.T) {
	ten, eleven := morning.Add(time.Hour), morning.Add(2*time.Hour)
	first := history.Entry{Revision: 1, Time: morning, User: "ana", Manager: "kubectl-edit", Effect: "Initial"}

	t.Run("for a deployment", func(t *testing.T) {
		o := md().tier("batch").set(mdVersion, `"v1.35.0"`).set("spec.rollout.after", rolloutTime).set("spec.deletion.order", `"Oldest"`).
			annotate("capiguard.io/history", golden(t, "machinedeployment"))
		assert.Equal(t, &history.History{
			Version: 1, APIVersion: "cluster.x-k8s.io/v1beta2", Name: "shop-workers",
			Current: []byte(`{"spec":{"deletion":{"order":"Oldest"},"template":{"metadata":{"labels":{"tier":"batch"}},"spec":{` +
				`"bootstrap":{"configRef":{"kind":"KubeadmConfigTemplate","name":"workers"}},` +
				`"infrastructureRef":{"kind":"AWSMachineTemplate","name":"workers"},"version":"v1.35.0"}}}}`),
			Marks: history.Marks{RolloutAfter: "2027-01-01T00:00:00Z"},
			Revisions: []history.Entry{
				{
					Revision: 4, Time: eleven, User: "ben", Manager: "kubectl-edit", Effect: "Rollout",
					AlsoChanged: []string{"spec.rollout.after"}, Prior: []byte(`{"spec":{"deletion":null}}`),
				},
				{
					Revision: 3, Time: eleven, Effect: "Rollout", Unobserved: true,
					Prior: []byte(`{"spec":{"template":{"spec":{"version":"v1.34.3"}}}}`),
				},
				{
					Revision: 2, Time: ten, User: "ana", Manager: "kubectl-edit", Cause: "move to batch", Effect: "InPlace",
					Prior: []byte(`{"spec":{"template":{"metadata":{"labels":{"tier":"web"}}}}}`),
				},
				first,
			},
		}, read(t, o))
		first := at(t, o, 1)
		assert.Equal(t, []any{"web", "v1.34.3", nil}, []any{first.get(tierLabel), first.get(mdVersion), first.get("spec.deletion")})
	})
	t.Run("for a control plane", func(t *testing.T) {
		o := kcp().set(kubeadm+".clusterConfiguration.dns.imageTag", `"v1.12.0"`).set(apiServerArgs, unsortedArgs).set("spec.version", `"v1.35.0"`).
			annotate("capiguard.io/history", golden(t, "kubeadmcontrolplane"))
		assert.Equal(t, &history.History{
			Version: 1, Generation: 4, APIVersion: "controlplane.cluster.x-k8s.io/v1beta2", Name: "shop-cp",
			Current: []byte(`{"spec":{"machineTemplate":{"spec":{"infrastructureRef":{"kind":"AWSMachineTemplate","name":"cp"}}},"version":"v1.35.0"}}`),
			Marks:   history.Marks{Kubeadm: "72aacb927ec3d0a7b2dc31be4b7d11bd", KubeadmRollout: "2f872c9c0e39c716e3b6231681d06204"},
			Revisions: []history.Entry{
				{Revision: 4, Time: eleven, User: "ben", Manager: "kubectl-edit", Effect: "Rollout", Prior: []byte(`{"spec":{"version":"v1.34.3"}}`)},
				{Revision: 3, Time: eleven, Effect: "Rollout", Unobserved: true, AlsoChanged: []string{"spec.kubeadmConfigSpec"}},
				{Revision: 2, Time: ten, User: "ana", Manager: "kubectl-edit", Effect: "InPlace", AlsoChanged: []string{"spec.kubeadmConfigSpec"}},
				first,
			},
		}, read(t, o))
		assert.Equal(t, "v1.34.3", at(t, o, 1).get("spec.version"))
	})
}
