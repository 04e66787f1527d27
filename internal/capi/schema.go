package capi

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/cluster-api/util/contract"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// GetCRD reads the whole definition of a provider's kind.
func GetCRD(ctx context.Context, reader client.Reader, kind schema.GroupKind) (*apiextensionsv1.CustomResourceDefinition, error) {
	crd := &apiextensionsv1.CustomResourceDefinition{}
	return crd, reader.Get(ctx, client.ObjectKey{Name: contract.CalculateCRDName(kind.Group, kind.Kind)}, crd)
}

// Schema is what the API server prunes and defaults one version of a kind by.
func Schema(crd *apiextensionsv1.CustomResourceDefinition, version string) (*structuralschema.Structural, error) {
	for _, served := range crd.Spec.Versions {
		if served.Name != version {
			continue
		}
		var properties apiextensions.JSONSchemaProps
		err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(served.Schema.OpenAPIV3Schema, &properties, nil)
		if err != nil {
			return nil, err
		}
		return structuralschema.NewStructural(&properties)
	}
	return nil, fmt.Errorf("%w: %s has no version %s", ErrNotInstalled, crd.Name, version)
}

// IsV111 reports whether the management cluster runs Cluster API v1.11. That makes its clones by a plain create, and
// has its own rule for a control plane's first Machine. It goes by the Machine's schema, to which v1.12 added taints. In doubt it is false.
func IsV111(ctx context.Context, reader client.Reader) bool {
	crd, err := GetCRD(ctx, reader, Machine.GroupKind())
	return err == nil && slices.ContainsFunc(crd.Spec.Versions, func(version apiextensionsv1.CustomResourceDefinitionVersion) bool {
		if version.Name != Machine.Version || version.Schema == nil {
			return false
		}
		_, hasTaints := version.Schema.OpenAPIV3Schema.Properties["spec"].Properties["taints"]
		return !hasTaints
	})
}
