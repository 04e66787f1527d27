package history

import (
	"cmp"
	"encoding/json"

	jsonpatch "github.com/evanphx/json-patch/v5"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/capiguard/capiguard/internal/kinds"
)

// Whole is a [History] together with the values of an owner's inline bootstrap configuration.
type Whole struct {
	*History
	kind *kinds.Kind
	// bootstrap is nil if the kind has none.
	bootstrap *bootstrapLog
}

// ReadWhole is [Read], and opens [BootstrapAnnotation] too.
func ReadWhole(object []byte) (*Whole, error) {
	o, err := decodeObject(object)
	if err != nil {
		return nil, err
	}
	h, err := o.read()
	if err != nil {
		return nil, err
	}
	w := &Whole{History: h, kind: o.kind}
	if len(o.kind.With(kinds.Secret)) > 0 {
		log, err := o.bootstrapLog(h.Revisions)
		if err != nil {
			log = bootstrapLog{Current: o.bootstrap()} // The rest of the history is still of use.
		}
		w.bootstrap = &log
	}
	return w, nil
}

// BootstrapAt rebuilds the inline bootstrap configuration of a revision, at its
// place in the object. A value that may be secret is a string that starts with
// "digest:". The result is nil for a kind that has none, and the error can match [ErrLost].
func (w *Whole) BootstrapAt(revision int64) (json.RawMessage, error) {
	if w.bootstrap == nil {
		return nil, nil
	}
	fields, err := w.storedBootstrapAt(revision)
	if err != nil {
		return nil, err
	}
	return plain(encode(fields))
}

// storedBootstrapAt leaves only the fields that belong there: whoever creates an object can give it any log.
func (w *Whole) storedBootstrapAt(revision int64) (fields map[string]any, _ error) {
	text, err := w.bootstrap.at(w.kind, w.Revisions, revision)
	if err == nil {
		err = utiljson.Unmarshal(text, &fields)
	}
	return only(fields, w.kind.With(kinds.Secret)...), err
}

// BootstrapChanges says how the inline bootstrap configuration of two revisions differs. The changes have no Effect.
func (w *Whole) BootstrapChanges(from, to int64) ([]Change, error) {
	if w.bootstrap == nil {
		return nil, nil
	}
	before, errBefore := w.storedBootstrapAt(from)
	after, errAfter := w.storedBootstrapAt(to)
	if err := cmp.Or(errBefore, errAfter); err != nil {
		return nil, err
	}
	return keyedChanges(nil, before, after), nil
}

// Fields are all that a history keeps of an object as it is, with a digest in place of each value that may be secret.
func Fields(object []byte) (json.RawMessage, error) {
	o, err := decodeObject(object)
	if err != nil {
		return nil, err
	}
	if !o.kind.IsOwner() {
		return plain(o.state.tracked)
	}
	bootstrap, err := plain(o.bootstrap())
	if err != nil {
		return nil, err
	}
	return jsonpatch.MergePatch(o.state.tracked, bootstrap)
}
