package history

import (
	"bytes"
	"cmp"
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
func Read(object []byte) (*History, error) {
	o, err := decodeObject(object)
	if err != nil {
		return nil, err
	}
	if o.isDerived() {
		return nil, ErrNone
	}
	h, err := o.history()
	if err != nil {
		return nil, err
	}
	h.follow(o, h.isAbout(o))
	h.learnSecrets(o)
	err = h.catchUp(o, time.Time{})
	h.rawRevisions = nil
	return h, err
}

// isAbout reports whether the object has the very generation and API version of the newest revision.
func (h *History) isAbout(o *object) bool {
	return h.Generation != 0 && h.Generation == o.Metadata.Generation && h.APIVersion == o.APIVersion
}

// follow ties a history to its object. Current stays nil only for a large object that has changed since the newest revision.
func (h *History) follow(o *object, unchanged bool) {
	h.recognise(o, unchanged)
	if present := h.withSeals(o.state.tracked); h.Current == nil && h.Digest == digest(present) {
		h.Current = present
	}
}

// newest is the state of the newest revision. It is zero if only a digest of that was kept.
func (h *History) newest(kind *kinds.Kind) (s state, err error) {
	if h.Current != nil {
		s, err = h.Revisions[0].state(kind, h.Current)
	}
	s.rolloutAfter = h.RolloutAfter
	return s, err
}

// sealedState is an object's state as the record would have it, as far as the seals are known.
func (h *History) sealedState(o *object) (state, error) {
	s, err := stateOfRecord(o.kind, h.withSeals(o.state.tracked))
	s.rolloutAfter = o.state.rolloutAfter
	return s, err
}

// since says how an object differs from the newest revision, and returns the state of that.
func (h *History) since(o *object) (d Difference, newest state, _ error) {
	if bytes.Equal(h.withSeals(o.state.tracked), h.Current) && h.RolloutAfter == o.state.rolloutAfter && h.missed.Effect == "" {
		return d, o.state, nil
	}
	newest, errNewest := h.newest(o.kind)
	present, errPresent := h.sealedState(o)
	d = compare(newest, present)
	if newest.bootstrap == nil && h.missed.Effect != "" {
		d.AlsoChanged = slices.Concat(h.missed.AlsoChanged, d.AlsoChanged)
		if d.Effect != Rollout {
			d.Effect = h.missed.Effect
		}
	}
	return d, newest, cmp.Or(errNewest, errPresent)
}

// catchUp adds an unobserved revision, if the object differs from the newest.
func (h *History) catchUp(o *object, now time.Time) error {
	d, newest, err := h.since(o)
	entry := Entry{Time: now, Unobserved: true}
	if h.APIVersion != o.APIVersion {
		entry.PriorAPIVersion, h.APIVersion = h.APIVersion, o.APIVersion
		// Conversion can move a field that rolls Machines, but it leaves the generation alone.
		if d.Effect == Rollout && h.Generation == o.Metadata.Generation {
			d.Effect = InPlace
		}
	}
	return cmp.Or(err, h.add(entry, d, newest, o))
}

// add completes an entry and makes it the newest revision, unless nothing differs.
func (h *History) add(entry Entry, d Difference, from state, to *object) error {
	if d.Effect == "" {
		return nil
	}
	before := h.Current
	if !to.kind.IsOwner() {
		before = h.withSeals(from.undoTarget(to.state))
	}
	entry.Revision, entry.Effect, entry.AlsoChanged = h.Revisions[0].Revision+1, d.Effect, d.AlsoChanged
	if before == nil {
		entry.PriorLost = true
	} else if prior, err := jsonpatch.CreateMergePatch(h.withSeals(to.state.tracked), before); err != nil {
		return fmt.Errorf("computing the prior values: %w", err)
	} else if string(prior) != "{}" {
		entry.Prior = prior
	}
	h.push(entry, to.state)
	return nil
}

// push leaves the lists of a copy of h as they were.
func (h *History) push(entry Entry, to state) {
	h.Current, h.RolloutAfter, h.missed = h.withSeals(to.tracked), to.rolloutAfter, Difference{}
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

// At rebuilds the tracked fields of a revision that is kept, and no others. A value that
// may be a secret is a stand-in, for which [History.Reveal] may find the value.
func (h *History) At(revision int64) (json.RawMessage, error) {
	s, err := h.stateAt(revision)
	if err != nil {
		return nil, err
	}
	return s.plain()
}

// Fields are all that a history keeps of an object as it is, with a stand-in for each secret.
func Fields(object []byte) (json.RawMessage, error) {
	o, err := decodeObject(object)
	if err != nil {
		return nil, err
	}
	return o.state.plain()
}

func (h *History) stateAt(revision int64) (state, error) {
	kind, err := h.kind()
	fields := h.Current
	for _, entry := range h.Revisions {
		switch {
		case err != nil:
			return state{}, err
		case entry.Revision == revision:
			return entry.state(kind, fields)
		case entry.PriorLost:
			const format = "revision %d is listed, but %w: those that revision %d replaced were not kept"
			return state{}, fmt.Errorf(format, revision, ErrLost, entry.Revision)
		}
		fields, err = entry.undo(fields)
	}
	return state{}, cmp.Or(err, fmt.Errorf("revision %d is not kept", revision))
}

// state reads the fields of this revision. If its bootstrap configuration is lost, they hold that of a later one.
func (e Entry) state(kind *kinds.Kind, fields json.RawMessage) (state, error) {
	s, err := stateOfRecord(kind, fields)
	if e.BootstrapLost {
		s.bootstrap = nil
	}
	return s, err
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
	for _, entry := range h.Revisions {
		if err != nil || entry.PriorLost {
			break
		}
		earlier, errUndo := entry.undo(fields)
		before, errBefore := stateOfRecord(kind, earlier)
		changes[entry.Revision] = compare(before, after).Changes
		fields, after, err = earlier, before, cmp.Or(errUndo, errBefore)
	}
	return changes, err
}
