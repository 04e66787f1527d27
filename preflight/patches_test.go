package preflight

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

func TestALargeTopologyGoesThroughThePatchEngineOnceForEachSelector(t *testing.T) {
	in := renderInput{Cluster: &clusterv1.Cluster{}, Class: &clusterv1.ClusterClass{}}
	for i := range 200 {
		selector := clusterv1.PatchSelector{Kind: []string{"AWSMachineTemplate", "KubeadmConfigTemplate"}[i%2]}
		in.Class.Spec.Patches = append(in.Class.Spec.Patches, clusterv1.ClusterClassPatch{
			Name: fmt.Sprint(i), Definitions: []clusterv1.PatchDefinition{{Selector: selector, JSONPatches: make([]clusterv1.JSONPatch, 1)}},
		})
	}
	assert.Len(t, withMergedPatches(in).Class.Spec.Patches, 200, "a small topology keeps the names of its patches")
	assert.Equal(t, 15*time.Second, timeToRender(in, 15*time.Second))

	in.Cluster.Spec.Topology.Workers.MachineDeployments = make([]clusterv1.MachineDeploymentTopology, 100)
	assert.Equal(t, 90*time.Second, timeToRender(in, 15*time.Second))
	merged := withMergedPatches(in).Class.Spec.Patches
	require.Len(t, merged, 1)
	assert.Equal(t, "0 to 199", merged[0].Name)
	require.Len(t, merged[0].Definitions, 2)
	assert.Len(t, merged[0].Definitions[1].JSONPatches, 100)
	assert.Len(t, in.Class.Spec.Patches[0].Definitions[0].JSONPatches, 1, "the caller's class is as it was")
}
