package capi

import (
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/capiguard/capiguard/internal/kinds"
)

// ControlPlaneIn describes a provider's control plane from its CRD, in the version that Cluster API uses. It is nil
// for a kind that does not follow the contract, or that has no machines.
func ControlPlaneIn(crd *apiextensionsv1.CustomResourceDefinition) *kinds.Kind {
	kind := kinds.ControlPlaneByContract(schema.GroupVersionKind{
		Group: crd.Spec.Group, Version: contractVersion(crd.Labels), Kind: crd.Spec.Names.Kind,
	})
	if kind == nil {
		return nil
	}
	i := slices.IndexFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool {
		return v.Name == kind.Version && v.Served
	})
	if i < 0 || crd.Spec.Versions[i].Schema == nil {
		return nil
	}
	version := crd.Spec.Versions[i]
	at := func(path kinds.Path) (properties apiextensionsv1.JSONSchemaProps, found bool) {
		properties = *version.Schema.OpenAPIV3Schema
		for _, name := range path.Names() {
			if properties.Items != nil && properties.Items.Schema != nil {
				properties = *properties.Items.Schema
			}
			if properties, found = properties.Properties[name]; !found {
				break
			}
		}
		return properties, found
	}
	hasField := func(path kinds.Path) bool {
		_, found := at(path)
		return found
	}
	spec, _ := at("spec")
	if !ptr.Deref(spec.XPreserveUnknownFields, false) && !slices.ContainsFunc(kinds.InfrastructureRefPaths, hasField) {
		return nil
	}
	conditions, _ := at("status.conditions")
	hasStatus := version.Subresources != nil && version.Subresources.Status != nil
	isMap := ptr.Deref(conditions.XListType, "") == "map"
	kind.Resource = crd.Spec.Names.Plural
	kind.AtomicConditions = !hasStatus || !isMap || !hasField("status.conditions.observedGeneration")
	return kind
}
