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
	kind := kinds.ControlPlaneByContract(schema.GroupVersionKind{Group: crd.Spec.Group, Version: contractVersion(crd.Labels), Kind: crd.Spec.Names.Kind})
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
			if properties, found = properties.Properties[name]; !found {
				break
			}
		}
		return properties, found
	}
	spec, _ := at("spec")
	takesAnySpec := ptr.Deref(spec.XPreserveUnknownFields, false)
	if !takesAnySpec && !slices.ContainsFunc(kinds.InfrastructureRefPaths, func(place kinds.Path) bool { _, found := at(place); return found }) {
		return nil
	}
	conditions, _ := at("status.conditions")
	hasStatus := version.Subresources != nil && version.Subresources.Status != nil
	_, takesGeneration := ptr.Deref(ptr.Deref(conditions.Items, apiextensionsv1.JSONSchemaPropsOrArray{}).Schema, apiextensionsv1.JSONSchemaProps{}).Properties["observedGeneration"]
	kind.Resource, kind.AtomicConditions = crd.Spec.Names.Plural, !hasStatus || !takesGeneration || ptr.Deref(conditions.XListType, "") != "map"
	return kind
}
