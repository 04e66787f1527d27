package status

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
)

func TestWhatShowsOnlyOnTheCluster(t *testing.T) {
	const (
		topology    = `metadata: {generation: 2}, spec: {topology: {version: v1.34.3}}`
		foreign     = `spec: {controlPlaneRef: {apiGroup: example.com, kind: Hosted, name: cp}}`
		initialized = `initialization: {controlPlaneInitialized: true}`
		available   = foreign + `, status: {` + initialized + `, conditions: [{type: ControlPlaneAvailable, status: "True"}]}`
	)
	for _, c := range []struct {
		name, cluster string
		expired       []string
		unlisted      map[schema.GroupKind]string
		reason        convergence.Reason
		cause         string
	}{
		{name: "it is empty", reason: convergence.Bootstrapping, cause: "no control plane"},
		{name: "it is paused", cluster: `spec: {paused: true}`, reason: convergence.Paused},
		{name: "it is being deleted", cluster: `metadata: {deletionTimestamp: "2026-03-01T12:00:00Z"}`, reason: convergence.Deleting},
		{
			name: "its control plane is missing", reason: convergence.Bootstrapping, cause: "KubeadmControlPlane cp does not exist",
			cluster: `spec: {controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: KubeadmControlPlane, name: cp}}`,
		},
		{
			name: "its topology has changed", reason: convergence.RollingOut, cause: "latest change",
			cluster: topology + `, status: {conditions: [{type: TopologyReconciled, status: "True", observedGeneration: 1}]}`,
		},
		{
			name: "its topology is held up", reason: convergence.RollingOut, cause: "a hook blocks",
			cluster: topology + `, status: {conditions: [{type: TopologyReconciled, status: "False", observedGeneration: 2,
				message: a hook blocks}]}`,
		},
		{name: "another provider's control plane is starting", cluster: foreign, reason: convergence.Bootstrapping},
		{name: "it is unavailable", cluster: foreign + `, status: {` + initialized + `}`, reason: convergence.Degraded},
		{name: "it is available", cluster: available, reason: convergence.Converged},
		{
			name: "the caller may not read it", cluster: available, reason: convergence.Unchecked, cause: "could not see Hosted cp: grant me",
			unlisted: map[schema.GroupKind]string{{Group: "example.com", Kind: "Hosted"}: "grant me"},
		},
		{
			name: "the caller may not read a kind that it does not use", cluster: available, reason: convergence.Converged,
			unlisted: map[schema.GroupKind]string{{Group: "example.com", Kind: "Other"}: "grant me"},
		},
		{
			name: "it was available when the manager stopped", cluster: available, expired: []string{capi.CoreLease},
			reason: convergence.ControllerDown,
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			j := &clusterJudge{reading: &reading{expiredLeases: c.expired, unlisted: c.unlisted}, cluster: &clusterv1.Cluster{}}
			require.NoError(t, yaml.UnmarshalStrict([]byte("{"+c.cluster+"}"), j.cluster))
			reason, cause := j.obstacle()
			assert.Equal(t, c.reason, reason)
			assert.Contains(t, cause, c.cause)
		})
	}
}
