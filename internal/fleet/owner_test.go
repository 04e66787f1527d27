package fleet_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
)

// Whatever says "bulk" must not be cached.
const metadata = `
metadata:
  {namespace: shop, name: it, uid: u, resourceVersion: "7", generation: 3, deletionTimestamp: "2026-01-02T03:04:05Z",
   annotations: {capiguard.io/history: bulk, cluster.x-k8s.io/paused: ""}, managedFields: [{manager: bulk}], finalizers: [bulk],
   ownerReferences: [{kind: Cluster, name: shop}]}
status:
  conditions: [{type: MachinesAdmissible, status: "False"}, {type: EtcdClusterHealthy, status: "True"}, {type: Available, message: bulk}]
`

func cached[T any](t *testing.T, spec string) *fleet.Owner {
	t.Helper()
	object := new(T)
	require.NoError(t, yaml.UnmarshalStrict([]byte(metadata+spec), object))
	once, err := fleet.Strip(object)
	require.NoError(t, err)
	owner := once.(*fleet.Owner).DeepCopyObject().(*fleet.Owner)
	twice, err := fleet.Strip(once)
	require.NoError(t, err)
	assert.Equal(t, owner, twice, "an informer may strip an object again")

	untyped, err := owner.Untyped()
	require.NoError(t, err)
	text, err := untyped.MarshalJSON()
	require.NoError(t, err)
	assert.NotContains(t, string(text), "bulk")
	assert.Equal(t, []any{"shop", "it", "u", "7", int64(3)},
		[]any{untyped.GetNamespace(), untyped.GetName(), string(untyped.GetUID()), untyped.GetResourceVersion(), untyped.GetGeneration()})
	assert.NotNil(t, untyped.GetDeletionTimestamp())
	assert.True(t, capi.OwnerPaused(untyped))
	assert.Equal(t, owner.Templates, capi.TemplateRefs(untyped))
	assert.Equal(t, []string{"shop", "shop"}, []string{owner.Cluster, capi.ClusterName(untyped)})
	assert.Equal(t, &metav1.Condition{Type: "MachinesAdmissible", Status: "False"}, owner.Admissible)
	return owner
}

func TestACachedPoolHasWhatItsClonesNeedAndNoBulk(t *testing.T) {
	owner := cached[clusterv1.MachineDeployment](t, `
spec:
  clusterName: shop
  selector: {matchLabels: {bulk: bulk}}
  machineNaming: {template: "x-{{ .random }}"}
  template:
    metadata: {labels: {tier: web}}
    spec: {infrastructureRef: {kind: AWSMachineTemplate, name: large}, bootstrap: {dataSecretName: ready}}`)

	untyped, err := owner.Untyped()
	require.NoError(t, err)
	assert.Equal(t, capi.MD, untyped.GroupVersionKind())
	assert.Equal(t, []capi.Ref{{Kind: "AWSMachineTemplate", Name: "large"}}, owner.Templates)
	assert.Equal(t, "web", capi.String(untyped, "spec", "template", "metadata", "labels", "tier"))
	assert.Equal(t, "x-{{ .random }}", capi.String(untyped, "spec", "machineNaming", "template"))
}

func TestACachedControlPlaneHasWhatConvergenceNeedsAndNoBulk(t *testing.T) {
	owner := cached[controlplanev1.KubeadmControlPlane](t, `
spec:
  replicas: 3
  version: v1.34.3
  machineTemplate: {spec: {infrastructureRef: {kind: AWSMachineTemplate, name: large}}}
  kubeadmConfigSpec:
    files: [{path: /key, content: bulk}]
    clusterConfiguration: {etcd: {external: {endpoints: [etcd]}}}`)

	kcp, err := owner.ControlPlane()
	require.NoError(t, err)
	assert.Equal(t, capi.KCP, owner.GroupVersionKind())
	assert.Equal(t, []any{"it", int64(3), "v1.34.3", new(int32(3))}, []any{kcp.Name, kcp.Generation, kcp.Spec.Version, kcp.Spec.Replicas})
	assert.True(t, kcp.Spec.KubeadmConfigSpec.ClusterConfiguration.Etcd.External.IsDefined())
	assert.Equal(t, []metav1.Condition{{Type: "EtcdClusterHealthy", Status: "True"}}, kcp.Status.Conditions)
}
