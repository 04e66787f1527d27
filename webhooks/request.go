package webhooks

import (
	"encoding/json"
	"errors"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capiguard/capiguard/internal/kinds"
)

func isDryRun(r admission.Request) bool { return ptr.Deref(r.DryRun, false) }

// namedManager is the field manager that the client gave, or "".
func namedManager(r admission.Request) string {
	var options metav1.UpdateOptions
	_ = json.Unmarshal(r.Options.Raw, &options) // A request may have none.
	return options.FieldManager
}

// decode returns nil for the old object of a creation.
func decode(object runtime.RawExtension, namespace string) (*unstructured.Unstructured, error) {
	if object.Raw == nil {
		return nil, nil
	}
	decoded := &unstructured.Unstructured{}
	// The type's own UnmarshalJSON would quote the object in an error, bootstrap files and all.
	if err := utiljson.Unmarshal(object.Raw, &decoded.Object); err != nil || decoded.GetKind() == "" {
		return nil, errors.New("the review's object is not a Kubernetes object")
	}
	decoded.SetNamespace(namespace)
	return decoded, nil
}

// leavesAlone reports whether a request is an update that changes none of some fields of the spec.
func leavesAlone(r admission.Request, fields []kinds.Path) bool {
	var before, after struct {
		Spec map[string]any `json:"spec"`
	}
	if r.OldObject.Raw == nil || utiljson.Unmarshal(r.OldObject.Raw, &before) != nil || utiljson.Unmarshal(r.Object.Raw, &after) != nil {
		return false
	}
	return !slices.ContainsFunc(fields, func(field kinds.Path) bool {
		return !reflect.DeepEqual(field.In(map[string]any{"spec": before.Spec}), field.In(map[string]any{"spec": after.Spec}))
	})
}
