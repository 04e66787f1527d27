package convert

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// TypeError is a value of the wrong type.
type TypeError struct {
	// Field is dotted, and has no index of a list or key of a map.
	Field     string
	want, got string
}

func (e *TypeError) Error() string {
	return fmt.Sprintf("%s has a value of the type %s where %s belongs", e.Field, e.got, e.want)
}

// Validate says if an object has a value of the wrong type. Of a kind that To
// does not know, it reads only the metadata.
func Validate(object *unstructured.Unstructured) error {
	scheme, err := Scheme()
	if err != nil {
		return err
	}
	var typed runtime.Object = &metav1.PartialObjectMetadata{}
	if kind := object.GroupVersionKind(); Knows(kind.GroupKind()) {
		if typed, err = scheme.New(kind); err != nil {
			return fmt.Errorf("the version %s is neither v1beta1 nor v1beta2", kind.Version)
		}
	}
	text, err := object.MarshalJSON()
	if err != nil {
		return err
	}
	var mistyped *json.UnmarshalTypeError
	if err = utiljson.Unmarshal(text, typed); errors.As(err, &mistyped) {
		return &TypeError{Field: mistyped.Field, want: describe(mistyped.Type.Kind()), got: mistyped.Value}
	}
	return err
}

func describe(kind reflect.Kind) string {
	switch kind {
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "a list"
	case reflect.Map, reflect.Struct:
		return "an object"
	default:
		return "a whole number"
	}
}
