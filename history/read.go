package history

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"

	"github.com/capiguard/capiguard/internal/kinds"
)

// Read opens the history of an object, given as JSON. If the object has changed
// since the newest revision on record, the result starts with that change,
// marked unobserved and numbered as the webhook will number it.
//
// The error matches [ErrNone], [ErrUnreadable] or [ErrNewerFormat] if the
// annotation is the cause.
func Read(owner []byte) (*History, error) {
	o, err := decodeObject(owner)
	if err != nil {
		return nil, err
	}
	return o.read()
}

func (o *object) read() (*History, error) {
	if o.isDerived() {
		return nil, ErrNone
	}
	h, newest, err := o.history()
	if err != nil {
		return nil, err
	}
	err = h.catchUp(newest, o, time.Time{})
	h.rawRevisions = nil
	return h, err
}

// catchUp adds an unobserved revision, if the object differs from the newest.
func (h *History) catchUp(newest state, o *object, now time.Time) error {
	d, entry := compare(o.kind, newest, o.state), Entry{Time: now, Unobserved: true}
	if h.APIVersion != o.APIVersion {
		entry.PriorAPIVersion, h.APIVersion = h.APIVersion, o.APIVersion
		// Conversion can move a field that rolls Machines, but it leaves the generation alone.
		if d.Effect == Rollout && h.Generation == o.Metadata.Generation {
			d.Effect = InPlace
		}
	}
	return h.add(entry, d, newest, o.state)
}

// add completes an entry and makes it the newest revision, unless nothing differs.
func (h *History) add(entry Entry, d Difference, from, to state) error {
	if d.Effect == "" {
		return nil
	}
	before := h.Current
	if h.Version == contentFormat {
		before = from.undoTarget(to)
	}
	if entry.PriorLost = before == nil; !entry.PriorLost {
		prior, err := jsonpatch.CreateMergePatch(to.tracked, before)
		if err != nil {
			return fmt.Errorf("computing the prior values: %w", err)
		}
		if string(prior) != "{}" {
			entry.Prior = prior
		}
	}
	entry.Revision, entry.Effect, entry.AlsoChanged = h.Revisions[0].Revision+1, d.Effect, d.AlsoChanged
	h.push(entry, to)
	return nil
}

// push leaves the lists of a copy of h as they were.
func (h *History) push(entry Entry, to state) {
	h.Current, h.Marks, h.Digests = to.tracked, to.marks, to.digests
	if h.Digest = ""; h.Version == contentFormat && len(to.tracked) > maxCurrent {
		h.Digest = digest(to.tracked)
	}
	h.Revisions = append([]Entry{entry}, h.Revisions...)
	h.rawRevisions = append([]json.RawMessage{encode(entry)}, h.rawRevisions...)
}

// Entry returns a revision, if it is kept.
func (h *History) Entry(revision int64) (Entry, bool) {
	i := slices.IndexFunc(h.Revisions, func(e Entry) bool { return e.Revision == revision })
	if i < 0 {
		return Entry{}, false
	}
	return h.Revisions[i], true
}

// At rebuilds the tracked fields of a revision that is kept, and no others.
// In a Cluster, a class or a template, a value that may be secret is a string that starts with "digest:".
func (h *History) At(revision int64) (json.RawMessage, error) {
	kind, err := h.kind()
	if err != nil {
		return nil, err
	}
	s, err := h.stateAt(kind, revision)
	if err != nil || kind.IsOwner() {
		return s.tracked, err
	}
	return plain(s.tracked)
}

func (h *History) stateAt(kind *kinds.Kind, revision int64) (_ state, err error) {
	fields := h.Current
	for _, entry := range h.Revisions {
		if entry.Revision == revision {
			return stateOfRecord(kind, fields)
		}
		if entry.PriorLost {
			return state{}, fmt.Errorf("revision %d is listed, but %w: those that revision %d replaced were not kept", revision, ErrLost, entry.Revision)
		}
		if fields, err = entry.undo(fields); err != nil {
			return state{}, err
		}
	}
	return state{}, fmt.Errorf("revision %d is not kept", revision)
}

// undo leads from the fields of this revision to those of the one before.
func (e Entry) undo(fields json.RawMessage) (json.RawMessage, error) {
	if e.Prior == nil {
		return fields, nil
	}
	before, err := jsonpatch.MergePatch(fields, e.Prior)
	if err != nil {
		return nil, fmt.Errorf("%w: revision %d: %w", ErrUnreadable, e.Revision, err)
	}
	return before, nil
}

// Changes says what each kept revision changed, by its number, as far as that is not lost.
func (h *History) Changes() (map[int64][]Change, error) {
	kind, err := h.kind()
	if err != nil {
		return nil, err
	}
	changes, fields := map[int64][]Change{}, h.Current
	after, err := stateOfRecord(kind, fields)
	if err != nil {
		return nil, err
	}
	for _, entry := range h.Revisions {
		if entry.PriorLost {
			break
		}
		if fields, err = entry.undo(fields); err != nil {
			return nil, err
		}
		before, err := stateOfRecord(kind, fields)
		if err != nil {
			return nil, err
		}
		changes[entry.Revision], after = compare(kind, before, after).Changes, before
	}
	return changes, nil
}
