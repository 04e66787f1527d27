package webhooks

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/capiguard/capiguard/internal/capi"
)

func TestTheDeletionOfWhatALiveClusterUsesDrawsOneWarning(t *testing.T) {
	infrastructure := capi.Ref{APIGroup: "infrastructure.cluster.x-k8s.io", Kind: "AWSCluster", Name: "shop"}
	controlPlane := capi.Ref{APIGroup: "controlplane.cluster.x-k8s.io", Kind: "KubeadmControlPlane", Name: "shop-cp"}
	unused := capi.Ref{APIGroup: infrastructure.APIGroup, Kind: infrastructure.Kind, Name: "other"}
	for _, test := range []struct {
		name             string
		deleted          capi.Ref
		user             string
		isClusterLeaving bool
		warning          string
	}{
		{name: "its control plane", deleted: controlPlane, warning: "Cluster shop does not survive the loss of its control plane"},
		{name: "its infrastructure", deleted: infrastructure, warning: "loss of its infrastructure. The label capiguard.io/protect"},
		{name: "no Cluster uses it", deleted: unused},
		{name: "the Cluster is being deleted", deleted: infrastructure, isClusterLeaving: true},
		{name: "a controller reads no warning", deleted: infrastructure, user: "system:serviceaccount:capi-system:capi-manager"},
	} {
		t.Run(test.name, func(t *testing.T) {
			cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "shop", Finalizers: []string{"a.io/b"}}}
			cluster.Spec.InfrastructureRef, cluster.Spec.ControlPlaneRef = infrastructure, controlPlane
			if test.isClusterLeaving {
				cluster.DeletionTimestamp = new(metav1.Now())
			}
			deleted := capi.New(test.deleted.GroupKind().WithVersion("v1beta2"))
			deleted.SetName(test.deleted.Name)
			encoded, err := deleted.MarshalJSON()
			require.NoError(t, err)

			handler := Handlers(denyingOptions("no", interceptor.Funcs{}, cluster))[deletionPath]
			response := post(t, handler, review(t, func(r *admissionv1.AdmissionRequest) {
				r.Operation, r.Kind, r.UserInfo.Username = admissionv1.Delete, metav1.GroupVersionKind(deleted.GroupVersionKind()), test.user
				r.Object.Raw, r.OldObject.Raw = nil, encoded
			}))
			assert.True(t, response.Allowed)
			if test.warning == "" {
				assert.Empty(t, response.Warnings)
			} else if assert.Len(t, response.Warnings, 1) {
				assert.Contains(t, response.Warnings[0], test.warning)
			}
		})
	}
}
