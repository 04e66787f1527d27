package rules

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capiguard/capiguard/internal/capi"
)

// Grace is how long after an object's creation or edit the rest of its file may still be on the way.
const Grace = 10 * time.Second

// GraceEnds is [Grace] after the latest creation of the objects, or edit of their specs, by the API server's clock.
// The objects must have their managed fields.
func GraceEnds(objects ...metav1.Object) time.Time {
	var latest time.Time
	for _, object := range objects {
		// An autoscaler applies no file.
		if written := capi.LastSpecWrite(object, "scale"); written.After(latest) {
			latest = written
		}
	}
	if latest.IsZero() {
		return latest
	}
	return latest.Add(Grace + time.Second) // The API server rounds its times down to the second.
}
