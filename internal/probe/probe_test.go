package probe_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/probe"
	"github.com/capiguard/capiguard/preflight"
)

// No real server can be made to rotate a template exactly between two reads.
func TestBadNewsRestsOnAnOwnerThatIsStillTheSame(t *testing.T) {
	pool := func(generation int64, template string) *clusterv1.MachineDeployment {
		md := &clusterv1.MachineDeployment{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "workers", Generation: generation}}
		md.Spec.Template.Spec.InfrastructureRef = capi.Ref{APIGroup: "example.com", Kind: "ToyMachineTemplate", Name: template}
		return md
	}
	template := capi.New(schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "ToyMachineTemplate"})
	template.SetNamespace("shop")
	template.SetName("new")
	template.Object["spec"] = map[string]any{"template": map[string]any{"spec": map[string]any{}}}
	crd := &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{
		Name: "toymachinetemplates.example.com", Labels: map[string]string{"cluster.x-k8s.io/v1beta2": "v1"},
	}}

	for _, test := range []struct {
		name   string
		stored []client.Object
		// reason is empty if the owner is gone.
		reason string
	}{
		{"its template is missing", []client.Object{pool(1, "old")}, preflight.ReasonTemplateNotFound},
		{"it has moved on to another", []client.Object{pool(2, "new")}, preflight.ReasonAdmitted},
		{"it has moved on to one that is missing", []client.Object{pool(2, "newer")}, preflight.ReasonTemplateNotFound},
		{"it has gone with its template", nil, ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			c := fake.NewClientBuilder().WithScheme(capi.NewScheme()).WithObjects(append(test.stored, crd.DeepCopy(), template.DeepCopy())...).
				Build()
			read, err := capi.Untyped(kinds.MachineDeployment.GroupVersionKind, pool(1, "old"))
			require.NoError(t, err)
			owner, result := probe.New(c, c, preflight.Options{}).CheckStored(t.Context(), preflight.Subject{Owner: read})
			if test.reason == "" {
				assert.Nil(t, owner)
				return
			}
			assert.Equal(t, test.reason, result.Condition(nil).Reason)
			assert.Equal(t, test.stored[0].GetGeneration(), owner.GetGeneration())
		})
	}
}
