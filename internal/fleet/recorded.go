package fleet

import (
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// InRecordedVersion reads an object again if its history is in another API version that is still served.
func InRecordedVersion(ctx context.Context, c client.Reader, object *unstructured.Unstructured) *unstructured.Unstructured {
	var recorded metav1.TypeMeta
	_ = json.Unmarshal([]byte(object.GetAnnotations()[history.Annotation]), &recorded) // Its reader reports a damaged one.
	kind := schema.FromAPIVersionAndKind(recorded.APIVersion, object.GetKind())
	if kind.Group != object.GroupVersionKind().Group || kind == object.GroupVersionKind() || kinds.WithHistory(kind) == nil {
		return object
	}
	if other := capi.New(kind); c.Get(ctx, client.ObjectKeyFromObject(object), other) == nil {
		return other
	}
	return object
}
