package webhooks

import (
	"encoding/json"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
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
