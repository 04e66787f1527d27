package offline

import (
	"context"
	"errors"
	"fmt"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Create implements client.Writer, as a dry run.
func (s *Server) Create(ctx context.Context, object client.Object, options ...client.CreateOption) error {
	sent := object.(*unstructured.Unstructured) // No probe is typed.
	isStrict := (&client.CreateOptions{}).ApplyOptions(options).FieldValidation != metav1.FieldValidationIgnore
	admitted, err := s.admit(ctx, sent, nil, isStrict)
	if err != nil {
		return err
	}
	if key := graph.KeyOf(sent); s.objects[key] != nil {
		return apierrors.NewAlreadyExists(capi.GroupResource(key.GroupKind), key.Name)
	}
	sent.Object = admitted.Object
	return nil
}

// Patch implements client.Writer, as a dry run. Each object has one applier, so a server-side apply replaces all that it has set.
func (s *Server) Patch(ctx context.Context, object client.Object, patch client.Patch, _ ...client.PatchOption) error {
	sent := object.(*unstructured.Unstructured) // No probe is typed.
	old := capi.New(sent.GroupVersionKind())
	if err := s.Get(ctx, client.ObjectKeyFromObject(sent), old); err != nil {
		return err
	}
	text, err := patch.Data(sent)
	if err == nil && patch.Type() == types.MergePatchType {
		stored, _ := old.MarshalJSON() // It was decoded from JSON.
		text, err = jsonpatch.MergePatch(stored, text)
	}
	patched := &unstructured.Unstructured{}
	if err != nil || patched.UnmarshalJSON(text) != nil {
		return apierrors.NewBadRequest("the patch cannot be applied")
	}
	admitted, err := s.admit(ctx, patched, old, true)
	if err == nil {
		sent.Object = admitted.Object
	}
	return err
}

// admit takes a write through the API server's steps, and returns what would be stored. It may change object. Old is nil for a creation.
func (s *Server) admit(ctx context.Context, object, old *unstructured.Unstructured, isStrict bool) (*unstructured.Unstructured, error) {
	kind := object.GroupVersionKind()
	schema, err := s.options.Schemas.of(kind)
	if err != nil {
		return nil, err
	} else if s.misspelt.Has(kind) {
		return nil, fmt.Errorf("%w: there is no CRD of %s", capi.ErrNotInstalled, kind.Kind)
	}
	// A status is written apart, and what we make up of one need not fit a schema.
	delete(object.Object, "status")
	if old != nil {
		delete(old.Object, "status")
	}
	if err := s.decode(object, schema, isStrict); err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("%s in version %q cannot be handled as a %s: %s", kind.Kind,
			kind.Version, kind.Kind, err))
	}
	if object, err = s.withDefaults(ctx, object, old, schema); err != nil {
		return nil, err
	}

	errs := apivalidation.ValidateObjectMetaAccessor(object, true, apivalidation.NameIsDNSSubdomain, field.NewPath("metadata"))
	errs = append(errs, validateScale(object, schema)...)
	if schema != nil {
		errs = append(errs, schema.validate(ctx, object, old)...)
	}
	if len(errs) > 0 {
		return nil, apierrors.NewInvalid(kind.GroupKind(), object.GetName(), errs)
	}
	object.SetUID(uidOf(graph.KeyOf(object)))
	return object, s.validate(ctx, object, old)
}

// validateScale is the API server's rule for a kind with a scale subresource, which every owner has. Schema may be nil.
func validateScale(object *unstructured.Unstructured, schema *compiledSchema) field.ErrorList {
	var path kinds.Path
	if schema != nil {
		path = schema.replicas
	} else if kind := graph.OwnerKind(object); kind != nil {
		path = kind.Replicas
	}
	if replicas := graph.ValueAt[int64](object, path); replicas < 0 {
		return field.ErrorList{field.Invalid(field.NewPath("."+string(path)), replicas, "should be a non-negative integer")}
	}
	return nil
}

// decode finds unknown fields and values of the wrong type: by a schema, or else by Cluster API's Go types, or else only in the metadata.
func (s *Server) decode(object *unstructured.Unstructured, schema *compiledSchema, isStrict bool) error {
	fields, into := map[string]any{"metadata": object.Object["metadata"]}, runtime.Object(&metav1.PartialObjectMetadata{})
	var unknown []string
	if schema != nil {
		for _, path := range schema.decode(object) {
			unknown = append(unknown, fmt.Sprintf("unknown field %q", path))
		}
	} else {
		if typed, err := s.scheme.New(object.GroupVersionKind()); err == nil {
			fields, into = object.Object, typed
		}
		s.mu.Lock()
		s.withoutSchema.Insert(object.GetKind())
		s.mu.Unlock()
	}
	if isStrict && unknown != nil {
		return errors.New(strings.Join(unknown, ", "))
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(fields, into, isStrict)
}
