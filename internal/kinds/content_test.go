package kinds_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/capiguard/capiguard/internal/kinds"
)

const (
	core           = "cluster.x-k8s.io/v1beta2"
	infrastructure = "infrastructure." + core
	controlPlane   = "controlplane." + core
)

func TestWhatAHistoryTracksOfEachKind(t *testing.T) {
	reconciled := func(untracked ...kinds.Path) kinds.Content {
		return kinds.Content{Path: "spec", Untracked: untracked, Reconciled: true}
	}
	for _, test := range []struct {
		apiVersion, kind string
		want             kinds.Content
		isReferredTo     bool
	}{
		{core, "MachineDeployment", kinds.Content{}, false},
		{core, "ClusterClass", kinds.Content{Path: "spec"}, true},
		{core, "MachineHealthCheck", reconciled(), false},
		{core, "MachinePool", reconciled("spec.replicas", "spec.providerIDList"), false},
		{infrastructure, "AWSCluster", reconciled(), false},
		{infrastructure, "AWSMachinePool", reconciled("spec.providerID", "spec.providerIDList"), true},
		{infrastructure, "AzureManagedControlPlane", reconciled("spec.replicas"), false},
		{infrastructure, "AWSMachineTemplate", kinds.Content{Path: "spec.template", Cloned: true}, true},
		{infrastructure, "AWSClusterTemplate", kinds.Content{Path: "spec.template"}, true},
	} {
		t.Run(test.kind, func(t *testing.T) {
			kind := kinds.WithHistory(schema.FromAPIVersionAndKind(test.apiVersion, test.kind))
			require.NotNil(t, kind)
			assert.Equal(t, test.want, kind.Content)
			assert.Equal(t, test.isReferredTo, kind.IsReferredTo())
		})
	}
	assert.True(t, kinds.MachinePool.IsOwner(), "the description that the rules share is not changed")
}

func TestClonesAndOtherKindsHaveNoHistory(t *testing.T) {
	for kind, apiVersion := range map[string]string{
		"Machine": core, "MachineDrainRule": core, "AWSMachine": infrastructure, "AWSClusterRoleIdentity": infrastructure,
		"AzureMachinePoolMachine": infrastructure, "KubeadmConfig": "bootstrap." + core, "Secret": "v1",
		// The API server converts these for us.
		"Cluster": "cluster.x-k8s.io/v1beta1", "KubeadmControlPlane": "controlplane.cluster.x-k8s.io/v1beta1",
	} {
		assert.Nil(t, kinds.WithHistory(schema.FromAPIVersionAndKind(apiVersion, kind)), kind)
	}
}

func TestAProvidersControlPlaneIsAnOwnerOnlyIfItNamesAMachineTemplate(t *testing.T) {
	isOwner := func(kind string, spec map[string]any) bool {
		return kinds.WithHistoryOf(schema.FromAPIVersionAndKind(controlPlane, kind), map[string]any{"spec": spec}).IsOwner()
	}
	assert.True(t, isOwner("TalosControlPlane", map[string]any{"infrastructureTemplate": map[string]any{"name": "a"}}))
	assert.False(t, isOwner("AWSManagedControlPlane", map[string]any{"version": "v1.34"}))
	assert.True(t, isOwner("KubeadmControlPlane", nil), "it always has Machines")
}
