package fleet_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Whatever says "bulk" must not be cached.
const metadata = `
metadata:
  {namespace: shop, name: it, uid: u, resourceVersion: "7", generation: 3, deletionTimestamp: "2026-01-02T03:04:05Z",
   annotations: {capiguard.io/history: bulk, cluster.x-k8s.io/paused: ""}, finalizers: [bulk],
   managedFields: [{manager: bulk}, {manager: manager, subresource: status, fieldsV1: {"f:bulk": {}}}],
   ownerReferences: [{kind: Cluster, name: shop}]}
status:
  deprecated: {v1beta1: bulk}
  conditions: [{type: MachinesAdmissible, status: "False"}, {type: EtcdClusterHealthy, status: "True"}, {type: Available, message: bulk}]
`

func object(t *testing.T, kind *kinds.Kind, fields string) *unstructured.Unstructured {
	t.Helper()
	encoded, err := yaml.YAMLToJSON([]byte(fields))
	require.NoError(t, err)
	decoded := &unstructured.Unstructured{}
	require.NoError(t, utiljson.Unmarshal(encoded, &decoded.Object))
	decoded.SetGroupVersionKind(kind.GroupVersionKind)
	return decoded
}

func cached(t *testing.T, kind *kinds.Kind, spec string) *unstructured.Unstructured {
	t.Helper()
	once, err := fleet.Strip(object(t, kind, metadata+spec))
	require.NoError(t, err)
	owner := once.(*fleet.Owner).DeepCopyObject().(*fleet.Owner)
	twice, err := fleet.Strip(once)
	require.NoError(t, err)
	assert.Equal(t, owner, twice, "an informer may strip an object again")

	untyped := owner.Untyped()
	encoded, err := untyped.MarshalJSON()
	require.NoError(t, err)
	assert.NotContains(t, string(encoded), "bulk")
	assert.Equal(t, []any{kind.GroupVersionKind, "shop", "it", "u", "7", int64(3)},
		[]any{untyped.GroupVersionKind(), untyped.GetNamespace(), untyped.GetName(), string(untyped.GetUID()), untyped.GetResourceVersion(),
			untyped.GetGeneration()})
	assert.NotNil(t, untyped.GetDeletionTimestamp())
	assert.True(t, capi.OwnerPaused(untyped))
	assert.Equal(t, []capi.Ref{{Kind: "AWSMachineTemplate", Name: "large"}}, owner.Templates)
	assert.Equal(t, owner.Templates, capi.TemplateRefs(untyped))
	assert.Equal(t, []string{"shop", "shop"}, []string{owner.Cluster, capi.ClusterName(untyped)})
	assert.Equal(t, &metav1.Condition{Type: "MachinesAdmissible", Status: "False"}, owner.Admissible)
	return untyped
}

func TestACachedPoolHasWhatItsClonesNeedAndNoBulk(t *testing.T) {
	pool := cached(t, kinds.MachineDeployment, `
spec:
  clusterName: shop
  machineNaming: {template: "x-{{ .random }}"}
  template:
    metadata: {labels: {tier: web}}
    spec: {infrastructureRef: {kind: AWSMachineTemplate, name: large}, bootstrap: {dataSecretName: ready}}`)
	assert.Equal(t, "web", capi.StringAt(pool, "spec.template.metadata.labels.tier"))
	assert.Equal(t, "x-{{ .random }}", capi.StringAt(pool, "spec.machineNaming.template"))
}

func TestACachedControlPlaneHasWhatConvergenceNeedsAndNoBulk(t *testing.T) {
	controlPlane := cached(t, kinds.KubeadmControlPlane, `
spec:
  version: v1.34.3
  machineTemplate: {spec: {infrastructureRef: {kind: AWSMachineTemplate, name: large}}}
  kubeadmConfigSpec:
    files: [{path: /key, content: bulk}]
    clusterConfiguration: {etcd: {external: {caFile: /ca}}}`)
	assert.Equal(t, "v1.34.3", capi.KubernetesVersion(controlPlane))
	assert.Equal(t, "/ca", capi.StringAt(controlPlane, "spec.kubeadmConfigSpec.clusterConfiguration.etcd.external.caFile"))
	assert.True(t, meta.IsStatusConditionTrue(capi.Conditions(controlPlane), "EtcdClusterHealthy"))
	assert.Equal(t, []metav1.ManagedFieldsEntry{{Manager: "manager", Subresource: "status"}}, controlPlane.GetManagedFields())
}
