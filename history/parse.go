package history

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/capiguard/capiguard/internal/kinds"
)

// impliedKinds are those that format 1 began with, by API group. Their histories name no kind.
var impliedKinds = map[string]string{
	kinds.MachineDeployment.Group:   kinds.MachineDeployment.Kind,
	kinds.KubeadmControlPlane.Group: kinds.KubeadmControlPlane.Kind,
}

func (h *History) groupVersionKind() schema.GroupVersionKind {
	kind := schema.FromAPIVersionAndKind(h.APIVersion, h.Kind)
	kind.Kind = cmp.Or(kind.Kind, impliedKinds[kind.Group])
	return kind
}

func (h *History) kind() (*kinds.Kind, error) {
	named := h.groupVersionKind()
	if kind := cmp.Or(kinds.WithHistory(named), kinds.Preferred(named.GroupKind())); kind != nil {
		return kind, nil
	}
	return nil, fmt.Errorf("no history is kept on the kind %q in %q", named.Kind, h.APIVersion)
}

func formatOf(kind *kinds.Kind) int {
	if kind.IsOwner() {
		return ownerFormat
	}
	return contentFormat
}

// history opens the object's annotation. It also returns the state of the newest
// revision, which is zero if only a digest of that was kept and the object has changed since.
func (o *object) history() (*History, state, error) {
	text := o.annotation(Annotation)
	if text == "" {
		return nil, state{}, ErrNone
	}
	var stored struct {
		History
		Revisions []json.RawMessage `json:"revisions"`
	}
	// A field of the wrong type does not keep the version from being decoded.
	err := utiljson.Unmarshal([]byte(text), &stored)
	h := &stored.History
	switch {
	case h.Version > formatOf(o.kind):
		return nil, state{}, fmt.Errorf("%w, in format %d", ErrNewerFormat, h.Version)
	case len(text) > maxSize:
		err = fmt.Errorf("it is larger than %d KiB", maxSize>>10)
	case err != nil:
		err = fmt.Errorf("decoding it: %w", err)
	case h.Version != formatOf(o.kind):
		err = errors.New("it has no format version")
	case h.groupVersionKind().GroupKind() != o.kind.GroupKind():
		err = fmt.Errorf("it is not that of a %s", o.Kind)
	case !isObject(h.Current) && (h.Digest == "" || o.kind.IsOwner()):
		err = errors.New("it has no current fields")
	default:
		err = h.decodeRevisions(stored.Revisions)
	}
	if err != nil {
		return nil, state{}, fmt.Errorf("%w: %w", ErrUnreadable, err)
	}
	if !isObject(h.Current) {
		if h.Current = nil; h.Digest != digest(o.state.tracked) {
			return h, state{}, nil
		}
		h.Current = o.state.tracked
	}
	newest, err := stateOfRecord(o.kind, h.Current)
	newest.marks, newest.digests = h.Marks, h.Digests
	return h, newest, err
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
		switch err := utiljson.Unmarshal(raw[i], entry); {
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
