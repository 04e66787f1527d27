package integration

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/doctor"
	"github.com/capiguard/capiguard/internal/install/shipped"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/test/lab"
)

// diagnosis is a run of doctor. Other tests' providers come and go, so a
// parallel test looks at its own checks and not at the exit code.
type diagnosis struct {
	run
	doctor.Report
}

func (s *sandbox) doctor(flags string) diagnosis {
	s.t.Helper()
	d := diagnosis{run: s.plugin("doctor -o json " + flags)}
	require.NoError(s.t, json.Unmarshal([]byte(d.stdout), &d.Report), d.stderr)
	return d
}

// finds checks the result of the one check whose name starts so.
func (d diagnosis) finds(name string, result doctor.Result, words ...string) doctor.Check {
	d.t.Helper()
	i := slices.IndexFunc(d.Checks, func(c doctor.Check) bool { return strings.HasPrefix(c.Name, name) })
	require.GreaterOrEqual(d.t, i, 0, "no check %s in %s", name, d.stdout)
	assert.Equal(d.t, result, d.Checks[i].Result, "%s: %s", name, d.Checks[i].Detail)
	assertHolds(d.t, d.Checks[i].Detail, words...)
	return d.Checks[i]
}

// replaceOurs changes one of our cluster-wide objects by a JSON patch, or with
// none deletes it, until restore is called or the test ends.
func (s *sandbox) replaceOurs(kind schema.GroupVersionKind, name, patch string) (restore func()) {
	s.t.Helper()
	saved := capi.New(kind)
	require.NoError(s.t, env.Client.Get(s.t.Context(), client.ObjectKey{Name: name}, saved))
	restore = sync.OnceFunc(func() {
		require.NoError(s.t, client.IgnoreNotFound(env.Client.Delete(context.Background(), saved)))
		require.NoError(s.t, env.Client.Create(context.Background(), patched(saved, `metadata: {uid: null, resourceVersion: null}`)))
	})
	s.t.Cleanup(restore)
	if patch == "" {
		require.NoError(s.t, env.Client.Delete(s.t.Context(), saved.DeepCopy()))
	} else {
		s.kubectl(nil, "patch", kind.Kind, name, "--type=json", "-p", patch).exits(0)
	}
	return restore
}

func TestDoctorPassesASoundInstallWithNoOwnersAndStoresNothing(t *testing.T) {
	s := alone(t)
	s.awaitLeader()
	revisions := s.metric("capiguard_revisions_total")
	version := strings.Fields(s.plugin("version").exits(0).stdout)[3]

	s.golden("doctor", version, "VERSION").plugin("doctor").exits(0)

	assert.Empty(t, s.kubectl(nil, "get", "cluster,clusterclass,kcp,md,machine,kubeadmconfig,kubeadmconfigtemplate,events",
		"-o=name").exits(0).stdout)
	assert.InDelta(t, revisions, s.metric("capiguard_revisions_total"), 0)
}

func TestDoctorTriesEveryWebhook(t *testing.T) {
	s := parallel(t)
	s.given(shop().only(configTemplate))
	before := s.get(configTemplate)
	d := s.doctor("")
	for _, w := range shipped.Webhooks(kinds.Builtin()) {
		d.finds("webhook "+w.Name, doctor.OK, "answered for")
	}
	assert.Equal(t, before, s.get(configTemplate), "its deletion was only a dry run")
}

func TestDoctorFailsWhileTheServerIsDownThoughEveryWriteSucceeds(t *testing.T) {
	s := alone(t)
	s.given(shop().only(configTemplate))
	s.stop(lab.Capiguard)
	assert.NotContains(t, s.create(shop().get(md)).silent().GetAnnotations(), history.Annotation)

	d := s.doctor("")
	d.exits(1)
	assert.Nil(t, d.Server)
	for _, w := range shipped.Webhooks(kinds.Builtin()) {
		d.finds("webhook "+w.Name, doctor.Failed, "it was skipped", "the server is down")
	}
	d.finds("leader", doctor.Failed, "conditions are frozen")
	d.finds("provider infrastructure.cluster.x-k8s.io", doctor.OK, "AWSMachine")
}

func TestDoctorNamesAProviderThatWeCannotProbeAndItsAdviceMendsThat(t *testing.T) {
	long(t)
	s := parallel(t)
	m := s.metal()
	m.install(`{cluster.x-k8s.io/v1beta2: v1alpha1}`, "v1alpha1")
	unlabelled := s.metal()
	unlabelled.install(`{}`, "v1alpha1")

	d := s.doctor("")
	d.exits(1)
	assert.NotContains(t, d.stdout, unlabelled.group, "Cluster API cannot use it either")
	check := d.finds("provider "+m.group, doctor.Failed, "get, list, watch on metalmachinetemplates", "create on metalmachines",
		"create on metalconfigs", "the template webhook does not match MetalConfigTemplate, MetalMachineTemplate")
	s.plugin("doctor").exits(1, check.Grant, check.Command)

	s.clusterWide(parse(check.Grant))
	s.run(s.command("sh", "-c", check.Command)).exits(0)
	m.awaitAdoption("v1alpha1")
	d = s.doctor("")
	d.finds("provider "+m.group, doctor.OK, "MetalConfig, MetalMachine")
	// Other tests grant their own providers with no policy.
	assert.NotContains(t, d.stdout, "in "+m.group)

	machine := parse(`{apiVersion: ` + m.group + `/v1alpha1, kind: MetalMachine, metadata: {generateName: real-}}`)
	awaitRefusal := func() {
		s.eventually("the server may only dry-run", func(c *assert.CollectT) {
			assert.Contains(c, s.kubectl(machine, "create", "--as", ourAccount).stderr, "this account may only dry-run")
		})
	}
	awaitRefusal()
	s.kubectl(nil, "delete", "validatingadmissionpolicy,validatingadmissionpolicybinding", shipped.Policy+"-"+m.group).exits(0)
	s.eventually("the server can create for real", func(c *assert.CollectT) {
		assert.Zero(c, s.kubectl(machine, "create", "--as", ourAccount).code)
	})
	cure := s.doctor("").finds("policy "+shipped.Policy, doctor.Failed, "metalmachines in "+m.group).Grant
	s.clusterWide(slices.DeleteFunc(parse(cure), func(o *unstructured.Unstructured) bool {
		return !strings.HasSuffix(o.GetName(), "-"+m.group)
	}))
	awaitRefusal()
}

func TestDoctorDoesNotBlameTheInstallForWhatItCannotCheck(t *testing.T) {
	t.Run("a policy stops a dry run before the webhooks", func(t *testing.T) {
		s := parallel(t)
		s.policy("machinedeployments, kubeadmconfigtemplates", "false", "frozen for the holidays")
		s.given(shop().only(mdTemplate))
		d := s.doctor("")
		d.finds("webhook history.", doctor.OK)
		d.finds("webhook owners.", doctor.Unchecked, "MachineDeployment was stopped", "frozen for the holidays")
		d.finds("webhook templates.", doctor.OK, "AWSMachineTemplate")
	})
	t.Run("the caller has no rights", func(t *testing.T) {
		d := parallel(t).doctor("--as nobody")
		d.exits(3)
		assert.Equal(t, len(d.Checks), d.Count(doctor.Unchecked))
		d.finds("webhook history.", doctor.Unchecked, "grant nobody create on machinedeployments")
		d.finds("rights", doctor.Unchecked, "grant nobody create on subjectaccessreviews")
	})
	t.Run("the namespace does not exist", func(t *testing.T) {
		s := parallel(t)
		(&sandbox{t: t, ns: s.ns + "-typo"}).plugin("doctor").exits(2, "the namespace "+s.ns+"-typo does not exist")
	})
}
