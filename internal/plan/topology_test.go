package plan

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/report"
)

func TestTheSizeOfAMachinePoolThatATopologyGains(t *testing.T) {
	type entry = clusterv1.MachinePoolTopology
	now := []entry{{Name: "old"}}
	assert.Equal(t, &report.Change{Effect: report.Create, Counts: report.Counts{Create: 3}},
		NewMachinePoolOfTopology(entry{Replicas: new(int32(3))}, now))
	assert.Contains(t, NewMachinePoolOfTopology(entry{}, now).String(), "this is an estimate")
	assert.Nil(t, NewMachinePoolOfTopology(now[0], now))
}

func TestWhatATopologyDoesToAMachinePool(t *testing.T) {
	type entries = []clusterv1.MachinePoolTopology
	spot := func(replicas *int32) entries { return entries{{Name: "spot", Replicas: replicas}} }
	grown := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"replicas": int64(7)}}}
	grown.SetGroupVersionKind(kinds.MachinePool.GroupVersionKind)
	autoscaled := spot(nil)
	autoscaled[0].Metadata.Annotations = map[string]string{clusterv1.AutoscalerMinSizeAnnotation: "1"}
	for name, test := range map[string]struct {
		next   entries
		live   *unstructured.Unstructured
		says   string
		counts report.Counts
	}{
		"it stays":                     {next: spot(new(int32(3))), live: grown},
		"it leaves":                    {says: "deletes spot and its 3 Machines", counts: report.Counts{Delete: 3}},
		"the live pool gives the size": {live: grown, says: "deletes spot and its 7 Machines", counts: report.Counts{Delete: 7}},
		"it goes to zero":              {next: spot(new(int32(0))), says: "scales from 3 to 0", counts: report.Counts{Delete: 3}},
		"it grows":                     {next: spot(new(int32(4))), says: "scales from 3 to 4", counts: report.Counts{Create: 1}},
		"its replicas are dropped":     {next: spot(nil), says: "scales from 3 to 1", counts: report.Counts{Delete: 2}},
		"it is left to the autoscaler": {next: autoscaled},
	} {
		t.Run(name, func(t *testing.T) {
			change := MachinePoolOfTopology(spot(new(int32(3)))[0], test.next, test.live)
			if test.says == "" {
				assert.Nil(t, change)
			} else if assert.NotNil(t, change) {
				assert.Equal(t, test.says, change.String())
				assert.Equal(t, test.counts, change.Counts)
			}
		})
	}
}

func TestWhichPoolsAreHeldBack(t *testing.T) {
	cluster := &clusterv1.Cluster{}
	require.NoError(t, yaml.Unmarshal([]byte(`spec: {topology: {version: v1.35.0, workers: {machineDeployments: [
		{name: deferred, metadata: {annotations: {topology.cluster.x-k8s.io/defer-upgrade: ""}}}, {name: after-deferred},
		{name: held, metadata: {annotations: {topology.cluster.x-k8s.io/hold-upgrade-sequence: ""}}}, {name: after-held}]}}}`), cluster))
	for name, want := range map[string]bool{"deferred": true, "after-deferred": false, "held": true, "after-held": true, "": false} {
		live := pool(t, 1, "version: v1.34.3")
		live.SetLabels(map[string]string{clusterv1.ClusterTopologyMachineDeploymentNameLabel: name})
		assert.Equal(t, want, IsDeferred(cluster, live), name)
		cluster := cluster.DeepCopy()
		cluster.Spec.Topology.Version = "v1.34.3"
		assert.False(t, IsDeferred(cluster, live), "%s has no upgrade to wait for", name)
	}
}

func TestAMachinePoolIsHeldBackByItsOwnList(t *testing.T) {
	cluster := &clusterv1.Cluster{}
	require.NoError(t, yaml.Unmarshal([]byte(`spec: {topology: {version: v1.35.0, workers: {machineDeployments: [{name: a}],
		machinePools: [{name: a, metadata: {annotations: {topology.cluster.x-k8s.io/defer-upgrade: ""}}}]}}}`), cluster))
	live := pool(t, 1, "version: v1.34.3")
	live.SetKind(kinds.MachinePool.Kind)
	live.SetLabels(map[string]string{clusterv1.ClusterTopologyMachinePoolNameLabel: "a"})
	assert.True(t, IsDeferred(cluster, live))
}
