package history

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/tidwall/gjson"
)

// Read opens the history of an owner, given as v1beta2 JSON. If the owner has
// changed since the newest revision on record, the result starts with that
// change, marked unobserved and numbered as the webhook will number it.
//
// The error matches [ErrNone], [ErrUnreadable] or [ErrNewerFormat] if the
// annotation is the cause.
func Read(owner []byte) (*History, error) {
	o, err := scan(owner)
	if err != nil {
		return nil, err
	}
	h, err := parse(o.kind, o.history, nil)
	if err != nil {
		return nil, err
	}
	live, err := o.state()
	if err != nil {
		return nil, err
	}
	_, err = h.advance(o.kind, h.state(), live, Entry{Unobserved: true})
	h.spelt, h.added = nil, 0
	return h, err
}

func (h *History) state() state { return state{fields: h.Current, marks: h.Marks} }

// advance completes entry and adds it, if to differs from the newest revision,
// whose state is from. It reports whether it did.
func (h *History) advance(k *kind, from, to state, entry Entry) (bool, error) {
	before, after := narrow(from.fields, to.fields)
	d, err := k.compareNarrowed(from, to, before, after)
	if err != nil || d.Effect == "" {
		return false, err
	}
	// The prior values must lead to the record, which may spell "not set" in another way.
	if !bytes.Equal(h.Current, from.fields) {
		before, after = narrow(h.Current, to.fields)
	}
	prior, err := jsonpatch.CreateMergePatch(after, before)
	if err != nil {
		return false, fmt.Errorf("computing the prior values: %w", err)
	}
	if string(prior) != "{}" {
		entry.Prior = prior
	}
	entry.Revision, entry.Effect, entry.AlsoChanged = h.Revisions[0].Revision+1, d.Effect, d.AlsoChanged
	h.Current, h.Marks, h.Revisions = to.fields, to.marks, slices.Insert(h.Revisions, 0, entry)
	h.added++
	return true, nil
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
func (h *History) At(revision int64) (json.RawMessage, error) {
	k, err := kindFor(h.APIVersion)
	if err != nil {
		return nil, err
	}
	if _, kept := h.Entry(revision); !kept {
		return nil, fmt.Errorf("revision %d is not kept", revision)
	}
	fields := h.Current
	for _, entry := range h.Revisions {
		if entry.Revision <= revision {
			break
		}
		if fields, err = entry.undo(fields); err != nil {
			return nil, err
		}
	}
	return k.only(fields), nil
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

// only leaves the tracked fields. Anyone who creates an object can give it a history, with any fields in it.
func (k *kind) only(fields json.RawMessage) json.RawMessage {
	return k.pick(gjson.GetBytes(fields, "spec"))
}

// Changes says what each kept revision changed, by its number.
func (h *History) Changes() (map[int64][]Change, error) {
	k, err := kindFor(h.APIVersion)
	if err != nil {
		return nil, err
	}
	changes, after := map[int64][]Change{}, h.Current
	for _, entry := range h.Revisions {
		before, err := entry.undo(after)
		if err != nil {
			return nil, err
		}
		d, err := k.compare(state{fields: k.only(before)}, state{fields: k.only(after)})
		if err != nil {
			return nil, fmt.Errorf("%w: revision %d: %w", ErrUnreadable, entry.Revision, err)
		}
		changes[entry.Revision], after = d.Changes, before
	}
	return changes, nil
}
