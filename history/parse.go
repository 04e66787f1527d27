package history

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/capiguard/capiguard/internal/kinds"
)

func (h *History) groupVersionKind() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(h.APIVersion, h.Kind)
}

func (h *History) kind() (*kinds.Kind, error) {
	named := h.groupVersionKind()
	if h.Managed {
		return kinds.ManagedControlPlane(named), nil
	}
	if kind := cmp.Or(kinds.WithHistory(named), kinds.Preferred(named.GroupKind())); kind != nil {
		return kind, nil
	}
	return nil, fmt.Errorf("no history is kept on the kind %q in %q", named.Kind, h.APIVersion)
}

// history opens the object's annotation, in any format.
func (o *object) history() (*History, error) {
	text := o.annotation(Annotation)
	if text == "" {
		return nil, ErrNone
	}
	var stored struct {
		History
		Revisions []json.RawMessage `json:"revisions"`
	}
	err := decodeStruct([]byte(text), &stored)
	if err != nil {
		// This decoder gets past a field of the wrong type, to the version.
		err = cmp.Or(utiljson.Unmarshal([]byte(text), &stored), err)
	}
	h := &stored.History
	h.Kind = cmp.Or(h.Kind, kindInFormat1[h.groupVersionKind().Group])
	if !isObject(h.Current) {
		h.Current = nil
	}
	switch {
	case h.Version > format:
		return nil, fmt.Errorf("%w, in format %d", ErrNewerFormat, h.Version)
	case len(text) > maxReadSize:
		err = fmt.Errorf("it is larger than %d KiB", maxReadSize>>10)
	case err != nil:
		err = fmt.Errorf("decoding it: %w", err)
	case h.Version != format && h.Version != releasedFormat(o.kind):
		err = errors.New("it has no format version")
	case h.groupVersionKind().GroupKind() != o.kind.GroupKind():
		err = fmt.Errorf("it is not that of a %s", o.Kind)
	case h.Managed != o.isManaged():
		err = errors.New("the control plane has gained or lost its machine template")
	case h.Current == nil && (h.Digest == "" || o.kind.IsOwner()):
		err = errors.New("it has no current fields")
	default:
		err = h.decodeRevisions(stored.Revisions)
	}
	if err == nil && h.Version != format {
		err = h.migrate(o)
	} else if err == nil && h.Current != nil && !bytes.Equal(h.Current, o.state.tracked) {
		err = utiljson.Unmarshal(h.Current, new(any))
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreadable, err)
	}
	return h, nil
}

func (h *History) decodeRevisions(raw []json.RawMessage) error {
	if len(raw) == 0 {
		return errors.New("it has 0 revisions")
	} else if len(raw) > MaxRevisions {
		return fmt.Errorf("it has more than %d revisions", MaxRevisions)
	}
	h.Revisions, h.rawRevisions = make([]Entry, len(raw)), raw
	for i := range raw {
		entry := &h.Revisions[i]
		switch err := decodeStruct(raw[i], entry); {
		case err != nil:
			return fmt.Errorf("decoding it: %w", err)
		case entry.Revision < 1 || entry.Revision > maxRevision || entry.Revision != h.Revisions[0].Revision-int64(i):
			return fmt.Errorf("revision %d is out of sequence", entry.Revision)
		case entry.Prior != nil && !isObject(entry.Prior):
			return fmt.Errorf("the prior values of revision %d are not an object", entry.Revision)
		}
	}
	return nil
}

func isObject(value json.RawMessage) bool { return len(value) > 0 && value[0] == '{' }
