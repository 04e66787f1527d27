package offline

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel/model"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	apiservervalidation "k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/cel/common"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/manifest"
)

// Schemas are CRDs that judge objects, through the API server's own library. The zero value has none.
type Schemas struct {
	byName map[string]*apiextensionsv1.CustomResourceDefinition
	byKind map[schema.GroupKind]*apiextensionsv1.CustomResourceDefinition
	// compiled is lazy, since a provider's release has many kinds that no cluster uses.
	compiled map[schema.GroupVersionKind]func() (*compiledSchema, error)
}

// ReadSchemas takes the CRDs among the manifests in some files and folders. Each must have one.
func ReadSchemas(paths []string) (Schemas, error) {
	s := Schemas{
		byName:   map[string]*apiextensionsv1.CustomResourceDefinition{},
		byKind:   map[schema.GroupKind]*apiextensionsv1.CustomResourceDefinition{},
		compiled: map[schema.GroupVersionKind]func() (*compiledSchema, error){},
	}
	for _, path := range paths {
		if err := s.read(path); err != nil {
			return s, fmt.Errorf("--crds %s: %w", path, err)
		}
	}
	return s, nil
}

func (s Schemas) read(path string) error {
	if path == "-" {
		return errors.New("give a file or a folder")
	}
	in, err := manifest.Read(manifest.Sources{Paths: []string{path}, Recursive: true})
	if err != nil {
		return err
	} else if in.Problems != nil {
		return fmt.Errorf("%s: %s", in.Problems[0].Location, in.Problems[0].Message)
	}
	err = errors.New("it holds no CustomResourceDefinition")
	for _, d := range in.Documents {
		// A provider's source also has patches, which look like a CRD and have no versions.
		if d.Object.GroupVersionKind() != capi.CRD || capi.String(d.Object, "spec", "names", "kind") == "" {
			continue
		}
		var crd *apiextensionsv1.CustomResourceDefinition
		if crd, err = capi.Typed[apiextensionsv1.CustomResourceDefinition](d.Object); err != nil {
			return fmt.Errorf("%s: %w", d.Location(), err)
		}
		kind := schema.GroupKind{Group: crd.Spec.Group, Kind: crd.Spec.Names.Kind}
		if first := s.byKind[kind]; first != nil && !reflect.DeepEqual(first.Spec.Versions, crd.Spec.Versions) {
			return fmt.Errorf("%s: the CRD of %s is given twice, with different schemas", d.Location(), kind.Kind)
		}
		s.byName[crd.Name], s.byKind[kind] = crd, crd
		for _, version := range crd.Spec.Versions {
			if version.Served {
				s.compiled[kind.WithVersion(version.Name)] = sync.OnceValues(func() (*compiledSchema, error) { return compile(version) })
			}
		}
	}
	return err
}

// of is nil for a kind that has no CRD.
func (s Schemas) of(kind schema.GroupVersionKind) (*compiledSchema, error) {
	if s.byKind[kind.GroupKind()] == nil {
		return nil, nil
	} else if s.compiled[kind] == nil {
		return nil, fmt.Errorf("%w: the CRD of %s serves no version %s", capi.ErrNotInstalled, kind.Kind, kind.Version)
	}
	compiled, err := s.compiled[kind]()
	if err != nil {
		return nil, fmt.Errorf("the schema of %s in --crds cannot be used: %w", kind.Kind, err)
	}
	return compiled, nil
}

// compiledSchema is that of one version of a kind.
type compiledSchema struct {
	structural *structuralschema.Structural
	openAPI    apiservervalidation.SchemaValidator
	// rules is nil if the schema has no CEL.
	rules *cel.Validator
	// replicas is the field that the scale subresource sets, or "".
	replicas kinds.Path
}

func compile(version apiextensionsv1.CustomResourceDefinitionVersion) (_ *compiledSchema, err error) {
	if version.Schema == nil || version.Schema.OpenAPIV3Schema == nil {
		return nil, errors.New("it has no openAPIV3Schema")
	}
	var properties apiextensions.JSONSchemaProps
	err = apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(version.Schema.OpenAPIV3Schema, &properties, nil)
	if err != nil {
		return nil, err
	}
	c := &compiledSchema{}
	if version.Subresources != nil && version.Subresources.Scale != nil {
		c.replicas = kinds.Path(strings.TrimPrefix(version.Subresources.Scale.SpecReplicasPath, "."))
	}
	if c.structural, err = structuralschema.NewStructural(&properties); err != nil {
		return nil, err
	}
	c.openAPI, _, err = apiservervalidation.NewSchemaValidator(&properties)
	c.rules = cel.NewValidator(c.structural, true, celconfig.PerCallLimit)
	return c, err
}

// decode does to an object what the API server does before admission. It returns the paths of the unknown fields, which it drops.
func (c *compiledSchema) decode(object *unstructured.Unstructured) (unknown []string) {
	unknown = pruning.PruneWithOptions(object.Object, c.structural, true,
		structuralschema.UnknownFieldPathOptions{TrackUnknownFieldPaths: true})
	defaulting.PruneNonNullableNullsWithoutDefaults(object.Object, c.structural)
	defaulting.Default(object.Object, c.structural)
	return unknown
}

// validate takes nil for the old object of a creation. As on the API server, an update may keep a value that is no longer valid.
func (c *compiledSchema) validate(ctx context.Context, object, old *unstructured.Unstructured) (errs field.ErrorList) {
	var oldFields any
	var options []cel.Option
	if old == nil {
		errs = apiservervalidation.ValidateCustomResource(nil, object.Object, c.openAPI)
	} else {
		both := common.NewCorrelatedObject(object.Object, old.Object, &model.Structural{Structural: c.structural})
		errs = apiservervalidation.ValidateCustomResourceUpdate(nil, object.Object, old.Object, c.openAPI,
			apiservervalidation.WithRatcheting(both))
		oldFields, options = old.Object, []cel.Option{cel.WithRatcheting(both)}
	}
	errs = append(errs, listtype.ValidateListSetsAndMaps(nil, c.structural, object.Object)...)
	if c.rules != nil && len(errs) == 0 { // The rules count on the types.
		errs, _ = c.rules.Validate(ctx, nil, c.structural, object.Object, oldFields, celconfig.RuntimeCELCostBudget, options...)
	}
	return errs
}
