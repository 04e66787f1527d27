package history

import (
	"errors"
	"fmt"
)

const (
	// annotationsLimit is what Kubernetes allows for all the keys and values of an object.
	annotationsLimit = 256 << 10
	// maxSize keeps a history cheap: Cluster API copies it to each MachineSet.
	maxSize = 16 << 10
	// maxReadable bounds the work on a history that somebody else has made.
	maxReadable = 4 * maxSize
	// margin covers our two keys, the counter, and a status that grows later.
	margin = 16 << 10
)

// spare is how long the history can be before the write, or a later one, may fail.
// Conversion to v1beta1 puts a copy of spec and status into an annotation that
// we are never shown.
func (r *recording) spare() int {
	return annotationsLimit - r.object.otherAnnotations - len(r.object.spec.Raw) - max(r.object.statusSize, r.stored.statusSize) - margin
}

func (r *recording) room() int { return min(maxSize, r.spare()) }

// fit makes way when the rest of the object has grown into the history's room,
// or a history arrives too long. Ours must never be why a write fails.
func (r *recording) fit() error {
	if len(r.text) > max(0, r.room()) {
		h, err := parse(r.object.kind, r.text, nil)
		switch {
		case err == nil:
			if r.text, err = h.encodeWithin(r.room(), nil); err != nil {
				return err
			}
		case errors.Is(err, ErrUnreadable) && len(r.text) > r.spare():
			r.text = nil
		}
		if r.text == nil {
			r.warnNoRoom()
		}
	}
	if r.object.otherAnnotations+len(RevisionAnnotation)+len(r.revision) > annotationsLimit {
		r.revision = ""
	}
	return nil
}

func (r *recording) warnNoRoom() {
	r.Warnings = append(r.Warnings, fmt.Sprintf(
		"only the revision number is kept: no history fits in the %d bytes that this object leaves for it", max(0, r.room())))
}
