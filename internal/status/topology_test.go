package status

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func decoded[T any](t *testing.T, fields string) *T {
	t.Helper()
	object := new(T)
	require.NoError(t, yaml.UnmarshalStrict([]byte("{"+fields+"}"), object))
	return object
}

func TestWhenAnEditOfAClassIsFirstReconciled(t *testing.T) {
	for _, c := range []struct {
		name         string
		isOfTemplate bool
		writes       []time.Duration
		want         time.Duration
	}{
		{"an edit of the class starts a reconcile itself", false, nil, 0},
		{"a template waits for the resync", true, []time.Duration{-time.Hour}, resync},
		{"a write in the same second may have come first", true, []time.Duration{0}, resync},
		{"the first write after the edit counts", true, []time.Duration{time.Minute, time.Second}, time.Second},
		{"the resync comes before a late write", true, []time.Duration{time.Hour}, resync},
	} {
		t.Run(c.name, func(t *testing.T) {
			var writes []time.Time
			for _, after := range c.writes {
				writes = append(writes, noon.Add(after))
			}
			assert.Equal(t, noon.Add(c.want), classEdit{at: noon, isOfTemplate: c.isOfTemplate}.reconciledFrom(writes))
		})
	}
}

func TestAFailedTopologyIsBlockedOnceItIsCertainOrHasLasted(t *testing.T) {
	const (
		patch     = `failed to apply patches: failed to generate patches for patch "a"`
		extension = `failed to apply patches: failed to call extension handler "a"`
		webhook   = `failed calling webhook "a": connection refused`
		conflict  = `the object has been modified; please apply your changes to the latest version`
		class     = `ClusterClass is not successfully reconciled`
	)
	for _, c := range []struct {
		name, message string
		// falseFor is the age of the condition's status, and failedFor that of its reason.
		falseFor, failedFor time.Duration
		want                convergence.Reason
	}{
		{"a patch has just failed", patch, time.Second, time.Second, convergence.RollingOut},
		{"a patch still fails", patch, 10 * time.Second, 10 * time.Second, convergence.Blocked},
		{"an extension is briefly down", extension, time.Minute, time.Minute, convergence.RollingOut},
		{"a webhook is briefly down", webhook, time.Minute, time.Minute, convergence.RollingOut},
		{"a webhook stays down", webhook, 2 * time.Minute, 2 * time.Minute, convergence.Blocked},
		{"a conflict comes an hour into an upgrade", conflict, time.Hour, time.Second, convergence.RollingOut},
		{"a class is being applied", class, 15 * time.Second, 15 * time.Second, convergence.RollingOut},
		{"a class stays unreconciled", class, time.Minute, time.Minute, convergence.Blocked},
	} {
		t.Run(c.name, func(t *testing.T) {
			message, since := topologyFailure(decoded[clusterv1.Cluster](t, fmt.Sprintf(`status: {
				conditions: [{type: TopologyReconciled, status: "False", reason: ReconcileFailed, message: %q, lastTransitionTime: %q}],
				deprecated: {v1beta1: {conditions: [{type: TopologyReconciled, status: "False", lastTransitionTime: %q}]}}}`,
				c.message, noon.Add(-c.falseFor).Format(time.RFC3339), noon.Add(-c.failedFor).Format(time.RFC3339))))
			verdict := failedTopology(message, since, noon)
			assert.Equal(t, c.want, verdict.Reason)
			assert.Contains(t, verdict.Cause, c.message)
		})
	}
}

func TestAnUpgradeOrAnErrorAboutAnEarlierSpecIsNoFailure(t *testing.T) {
	for _, fields := range []string{`reason: ClusterUpgrading, observedGeneration: 2`, `reason: ReconcileFailed, observedGeneration: 1`} {
		message, _ := topologyFailure(decoded[clusterv1.Cluster](t,
			`metadata: {generation: 2}, status: {conditions: [{type: TopologyReconciled, status: "False", message: a, `+fields+`}]}`))
		assert.Empty(t, message, fields)
	}
}

func TestEachPartOfATopologyHasItsOwnTemplates(t *testing.T) {
	pool := func(class string) string {
		return fmt.Sprintf(`{class: %s, infrastructure: {templateRef: {name: %[1]s-machine}},
			bootstrap: {templateRef: {name: %[1]s-config}}}`, class)
	}
	class := decoded[clusterv1.ClusterClass](t, `spec: {infrastructure: {templateRef: {name: network}},
		controlPlane: {templateRef: {name: cp}, machineInfrastructure: {templateRef: {name: cp-machine}}},
		workers: {machineDeployments: [`+pool("unused")+`, `+pool("general")+`], machinePools: [`+pool("spot")+`]}}`)
	cluster := decoded[clusterv1.Cluster](t, `spec: {infrastructureRef: {name: infrastructure}, controlPlaneRef: {name: control-plane},
		topology: {workers: {machineDeployments: [{name: a, class: general}], machinePools: [{name: a, class: spot}]}}}`)
	for _, c := range []struct {
		part, label string
		want        []string
	}{
		{"infrastructure", "", []string{"network"}},
		{"control-plane", "", []string{"cp", "cp-machine"}},
		{"deployment", clusterv1.ClusterTopologyMachineDeploymentNameLabel, []string{"general-machine", "general-config"}},
		{"pool", clusterv1.ClusterTopologyMachinePoolNameLabel, []string{"spot-machine", "spot-config"}},
		{"hand-made", "", nil},
	} {
		var names []string
		p := part{capi.Ref{Name: c.part}, map[string]string{c.label: "a"}}
		for _, ref := range p.templatesIn(class, cluster) {
			names = append(names, ref.Name)
		}
		assert.Equal(t, c.want, names, c.part)
	}
}

func TestATopologysErrorLosesTheVariablesAndWhatAPatchRendered(t *testing.T) {
	cluster := &clusterv1.Cluster{}
	cluster.Spec.Topology.Variables = []clusterv1.ClusterVariable{{Name: "adminPassword"}}
	cluster.Spec.Topology.Variables[0].Value.Raw = []byte(`"hunter-22"`)
	assert.Equal(t, `Invalid value: "[redacted]": failed to unmarshal rendered template: [redacted]: why`,
		withoutSecrets(cluster, `Invalid value: "hunter-22": failed to unmarshal rendered template: "any": why`))
}
