package webhooks

import (
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	admissionv1 "k8s.io/api/admission/v1"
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

// readReview returns as much of the request as it could read, also with an error.
func readReview(body io.Reader, ofDeletion bool) (r admission.Request, _ error) {
	encoded, err := io.ReadAll(io.LimitReader(body, maxReview+1))
	if err != nil {
		return r, fmt.Errorf("reading the review: %w", err)
	}
	if len(encoded) > maxReview {
		return r, fmt.Errorf("the review is larger than %d MiB", maxReview>>20)
	}
	// encoding/json would scan both objects twice, which is a third of a whole answer.
	review := &admissionv1.AdmissionReview{Request: &r.AdmissionRequest}
	if err := json.Unmarshal(encoded, review, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)); err != nil {
		return r, fmt.Errorf("decoding the review: %w", err)
	}
	switch {
	case r.Operation == "":
		return r, errors.New("the review holds no request")
	case ofDeletion && (r.Operation != admissionv1.Delete || r.OldObject.Raw == nil):
		return r, errors.New("only the deletion of an object is handled")
	case ofDeletion:
	case r.Operation != admissionv1.Create && r.Operation != admissionv1.Update, r.SubResource != "":
		return r, errors.New("only the creation or update of a whole object is handled")
	case r.Object.Raw == nil, r.Operation == admissionv1.Update && r.OldObject.Raw == nil:
		return r, errors.New("the review lacks an object")
	case r.Operation == admissionv1.Create:
		r.OldObject.Raw = nil
	}
	return r, nil
}
