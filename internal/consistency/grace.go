package consistency

import (
	"bytes"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Grace is how long after an object's creation or edit the rest of its file may still be on the way.
const Grace = 10 * time.Second

// GraceEnds is [Grace] after the latest creation of the objects, or edit of their specs, by the API server's clock.
// The objects must have their managed fields. An edit of a manager's other fields counts too, since each manager has one time.
func GraceEnds(objects ...metav1.Object) time.Time {
	var latest time.Time
	for _, object := range objects {
		if created := object.GetCreationTimestamp(); created.After(latest) {
			latest = created.Time
		}
		for _, entry := range object.GetManagedFields() {
			editsSpec := entry.Subresource == "" && entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:spec"`))
			if editsSpec && entry.Time != nil && entry.Time.After(latest) {
				latest = entry.Time.Time
			}
		}
	}
	if latest.IsZero() {
		return latest
	}
	return latest.Add(Grace + time.Second) // The API server rounds its times down to the second.
}
