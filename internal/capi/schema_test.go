package capi_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/internal/capi"
)

func TestV111IsToldByTheSchemaOfAMachine(t *testing.T) {
	for properties, want := range map[string]bool{`{version: {}}`: true, `{version: {}, taints: {}}`: false} {
		crd := &apiextensionsv1.CustomResourceDefinition{}
		require.NoError(t, yaml.Unmarshal([]byte(`{metadata: {name: machines.cluster.x-k8s.io},
			spec: {versions: [{name: v1beta2, schema: {openAPIV3Schema: {properties: {spec: {properties: `+properties+`}}}}}]}}`), crd))
		assert.Equal(t, want, capi.IsV111(t.Context(), fake.NewClientBuilder().WithScheme(capi.NewScheme()).WithObjects(crd).Build()), properties)
	}
	assert.False(t, capi.IsV111(t.Context(), fake.NewClientBuilder().WithScheme(capi.NewScheme()).Build()), "in doubt")
}
