// Package tombstone remembers deleted objects. The server keeps one [Tombstone] for each, and the plugin reads them.
package tombstone

import (
	"context"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/apply"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Kind is our one custom resource, and Resource is its plural name.
var Kind = schema.GroupVersionKind{Group: "capiguard.io", Version: "v1alpha1", Kind: "Tombstone"}

const (
	// Resource is the plural name of [Kind].
	Resource = "tombstones"
	// kindLabel has the deleted object's kind.
	kindLabel = "capiguard.io/kind"
)

// Tombstone says who deleted an object and when. It lives in that object's namespace.
type Tombstone struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		DeletedAt metav1.Time `json:"deletedAt"`
		DeletedBy string      `json:"deletedBy"`
		// Object is what [history.Remains] keeps, with the UID, the generation, the time of creation and the applier.
		Object map[string]any `json:"object"`
	} `json:"spec"`
}

// New makes the tombstone of an object that has a history.
func New(object *unstructured.Unstructured, user string, now time.Time) (*unstructured.Unstructured, error) {
	encoded, _ := object.MarshalJSON() // It was decoded from JSON.
	remains := &unstructured.Unstructured{}
	text, err := history.Remains(encoded, now)
	if err == nil {
		err = remains.UnmarshalJSON(text)
	}
	if err != nil {
		return nil, err
	}
	remains.SetUID(object.GetUID())
	remains.SetGeneration(object.GetGeneration())
	remains.SetCreationTimestamp(object.GetCreationTimestamp())
	// Of the fields that the applier held only the replicas are kept, since a list's item goes by its value there.
	applier, held := apply.Applier(object), `{"f:spec":{}}`
	if capi.Holds(applier, "spec", "replicas") {
		held = `{"f:spec":{"f:replicas":{}}}`
	}
	applier.FieldsV1, applier.Time = metav1.NewFieldsV1(held), new(metav1.NewTime(capi.LastSpecWrite(object)))
	remains.SetManagedFields([]metav1.ManagedFieldsEntry{applier})

	t := capi.New(Kind)
	const longestPrefix = 200
	prefix := strings.ToLower(object.GetKind()) + "-" + object.GetName()
	t.SetName(strings.TrimRight(prefix[:min(len(prefix), longestPrefix)], ".-") + "-" + string(object.GetUID()))
	t.SetNamespace(object.GetNamespace())
	t.SetLabels(map[string]string{kindLabel: object.GetKind()})
	t.Object["spec"] = map[string]any{"deletedAt": now.UTC().Format(time.RFC3339), "deletedBy": user, "object": remains.Object}
	return t, nil
}

// Deleted is the object, in the tombstone's own namespace whatever that says. It is nil unless it is of a kind that has a history.
func (t *Tombstone) Deleted() *unstructured.Unstructured {
	object := &unstructured.Unstructured{Object: t.Spec.Object}
	if _, hasSpec := object.Object["spec"].(map[string]any); !hasSpec || kinds.WithHistory(object.GroupVersionKind()) == nil {
		return nil
	}
	object.SetNamespace(t.Namespace)
	return object
}

// List reads the tombstones of a namespace, or of all for "".
func List(ctx context.Context, reader client.Reader, namespace string) ([]*Tombstone, error) {
	list := capi.NewList(Kind)
	if err := reader.List(ctx, list, client.InNamespace(namespace)); err != nil {
		return nil, err
	}
	all := make([]*Tombstone, len(list.Items))
	for i := range list.Items {
		var err error
		if all[i], err = capi.Typed[Tombstone](&list.Items[i]); err != nil {
			return nil, err
		}
	}
	return all, nil
}
