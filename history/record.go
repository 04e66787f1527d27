package history

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/capiguard/capiguard/internal/text"
)

// DefaultKeep is how many revisions are kept unless [Write.Keep] says otherwise.
const DefaultKeep = 20

const (
	// maxText bounds a cause or a name, so that one write cannot push out the rest.
	maxText = 512
	// reinvocationWindow is the API server's timeout for a whole request.
	reinvocationWindow = time.Minute
)

// Write is a request to create or update an object of a kind that has a history.
type Write struct {
	// Object is the object as it is to be stored, as JSON.
	Object []byte
	// OldObject is the object as it is stored. It is nil on creation.
	OldObject []byte
	// Converted says that the request was made in another API version.
	Converted bool
	DryRun    bool

	User    string
	Manager string
	Time    time.Time

	// Keep is how many revisions to keep, up to [MaxRevisions]. Zero or less means [DefaultKeep].
	Keep int
}

// Result is what to do to a [Write].
type Result struct {
	// Patch is a JSON patch (RFC 6902) of our annotations, or nil.
	Patch []byte
	// Added are the new revisions, the oldest first.
	Added []Entry
	// Warnings are for the writer.
	Warnings []string
}

// Record works out the annotations that a write should carry.
func Record(w Write) (Result, error) {
	object, err := decodeObject(w.Object)
	if err != nil || object.leaving() || object.isDerived() || object.tracksNothing() {
		return Result{}, err
	}
	r := recording{Write: w, object: object, stored: object}
	if w.OldObject != nil {
		r.stored, err = decodeObject(w.OldObject)
		if err != nil || r.stored.leaving() {
			return Result{}, err
		}
		if r.stored.isManaged() != object.isManaged() { // Other fields are tracked from here on.
			r.stored = object
		}
	}
	if r.Keep <= 0 {
		r.Keep = DefaultKeep
	}
	// What is stored stands unless something below says otherwise. The
	// request's own copy may be missing, stale or edited.
	r.revision, r.text = r.stored.annotation(RevisionAnnotation), r.stored.annotation(Annotation)
	r.bootstrapLog = r.stored.annotation(BootstrapAnnotation)

	switch h, errHistory := r.stored.history(); {
	case errors.Is(errHistory, ErrNewerFormat):
		if !w.DryRun && compare(r.stored.state, object.state).Effect != "" {
			r.warn("this change is not recorded, because %v", errHistory)
		}
	case w.DryRun && errHistory == nil && !h.migrated:
		r.keep(h)
	case w.DryRun:
		if len(r.text)+len(r.bootstrapLog) > r.budget() {
			r.text, r.bootstrapLog = "", ""
		}
	case w.OldObject == nil:
		err = r.create(h, errHistory)
	default:
		err = r.update(h, errHistory)
	}
	if err != nil {
		return Result{}, err
	}
	// Ours must never be why a write fails.
	if object.otherAnnotationsSize()+len(RevisionAnnotation)+len(r.revision) > annotationsLimit {
		r.revision = ""
	}
	r.Patch = object.patch(r.revision, r.text, r.bootstrapLog)
	return r.Result, nil
}

// recording is one run of Record.
type recording struct {
	Write
	Result
	// object is the one in the request. Stored is the one whose history is continued, which on creation is the same.
	object, stored *object
	// These are the values to give our annotations. The last is empty once the history is in the present format.
	revision, text, bootstrapLog string
}

// create keeps the history that a new object carries after a move or a restore, or else begins one.
func (r *recording) create(carried *History, errHistory error) error {
	number := r.object.counter()
	switch {
	case errHistory != nil:
		r.warnIfUnreadable(errHistory)
	// The name is empty if the API server had yet to generate it.
	case carried.Name != r.object.Metadata.Name && carried.Name != "":
		number = 1
	default:
		if kept, err := r.carryOn(carried); kept || err != nil {
			return err
		}
	}
	h := r.begin(number, r.entry(r.object.annotation(CauseAnnotation)))
	h.Generation = 1
	r.revision, r.Added = numberOf(h), h.Revisions
	r.store(h)
	return nil
}

// carryOn keeps a history that arrives with a new object, unless it is the one that
// this very request was given, before another webhook changed the object and had us called again.
func (r *recording) carryOn(h *History) (kept bool, _ error) {
	h.follow(r.object, false)
	d, _, err := h.since(r.object)
	newest := h.Revisions[0]
	switch {
	case err != nil:
		return false, err
	case d.Effect == "":
		r.keepMigrated(h)
	case newest.Effect == Initial && newest.User == clip(r.User) && r.Time.Sub(newest.Time).Abs() <= reinvocationWindow:
		return false, nil
	case h.migrated:
		// Its fast digests are the only evidence of what differs, and are about to go.
		err = h.catchUp(r.object, r.now())
		r.keepMigrated(h)
	default:
		// The new object counts its generations afresh, so that of the history must not vouch for it.
		h.Generation = 0
		r.store(h)
	}
	r.revision = numberOf(h)
	return true, err
}

// keepMigrated is keep for a history that matches the stored object, and may be of an earlier format.
func (r *recording) keepMigrated(h *History) {
	if !h.migrated {
		r.keep(h)
		return
	}
	h.seal(r.stored.state, len(h.Revisions))
	r.store(h)
}

func (r *recording) update(before *History, errHistory error) error {
	begun := errHistory != nil
	if begun {
		r.warnIfUnreadable(errHistory)
		// We know neither who gave the object this state, nor when.
		before = r.begin(r.stored.counter(), Entry{FoundAt: r.now()})
	} else {
		before.follow(r.stored, before.isAbout(r.stored) && !r.Converted)
	}
	after, change, err := r.withThisWrite(before)
	if err != nil {
		return err
	}
	added := len(after.Revisions) - len(before.Revisions)
	switch {
	case before.migrated:
		after.seal(r.object.state, len(after.Revisions))
	case added > 0:
		after.seal(r.object.state, added)
	}

	// Without a copy of the present values, a change that is left out would lose the earlier revisions all the same.
	if added > 0 && before.Digest != "" && r.isTooLargeToUndo(after) {
		r.warn("this change cannot be undone, nor any before it, because %s", r.shortage(after))
		after.Revisions[0].Prior, after.Revisions[0].PriorLost = nil, true
		after.rawRevisions[0] = encode(after.Revisions[0])
	} else if slices.ContainsFunc(after.Revisions[:added], func(e Entry) bool { return e.PriorLost }) {
		r.warn("the values of revisions %d to %s are lost: the object is too large for a copy in its history, "+
			"and was changed while capiguard was not called", before.Revisions[len(before.Revisions)-1].Revision, numberOf(before))
	}

	switch {
	case before.migrated:
	case added == 0 && !begun:
		r.revision = numberOf(before)
		r.keep(before)
		return nil
	// Recording a change that is too large to undo would cost every revision.
	// Left out, it shows as unobserved, and can be undone as such.
	case added > 0 && r.isTooLargeToUndo(after) && r.revisionsThatFit(before) > 0:
		if d, _, _ := before.since(r.object); change.Effect != "" && d.Effect != "" {
			r.warn("this change is not recorded, because %s. Undo can still go back to revision %s", r.shortage(after), numberOf(before))
		}
		r.revision = numberOf(before)
		if begun {
			r.Added = before.Revisions
			r.store(before)
		} else {
			r.keep(before)
		}
		return nil
	// The history had no room at the last write either, and nothing has changed.
	case added == 0 && r.text == "" && r.revision == numberOf(before) && r.revisionsThatFit(before) == 0:
		return nil
	case begun:
		added++
	}
	r.revision, r.Added = numberOf(after), slices.Clone(after.Revisions[:added])
	slices.Reverse(r.Added)
	if added > 0 {
		after.rawRevisions = after.rawRevisions[:min(len(after.rawRevisions), r.Keep, MaxRevisions)]
	}
	r.store(after)
	return nil
}

func (r *recording) isTooLargeToUndo(h *History) bool {
	return r.revisionsThatFit(h) < min(r.Keep, undoable)
}

// withThisWrite returns a copy of a history with a revision for what was missed, and one for the change that this write makes.
func (r *recording) withThisWrite(before *History) (after *History, change Difference, _ error) {
	after, from := new(*before), r.stored.state
	change = compare(from, r.object.state)
	missed := r.stored
	// Conversion has sorted the old object's arguments. The stored ones are as on record, and it is this write that reorders them.
	if r.Converted {
		recorded, errRecorded := after.newest(r.object.kind)
		stored, errStored := after.sealedState(r.stored)
		written, errWritten := after.sealedState(r.object)
		if err := errors.Join(errRecorded, errStored, errWritten); err != nil {
			return nil, change, err
		}
		if onlyReordered(recorded, stored) {
			stored.bootstrap = recorded.bootstrap
			change, missed = compare(stored, written), r.stored.withBootstrap(recorded.bootstrap)
		}
	}
	cause := r.object.annotation(CauseAnnotation)
	if cause == r.stored.annotation(CauseAnnotation) {
		cause = ""
	}
	err := errors.Join(after.catchUp(missed, r.now()), after.add(r.entry(cause), change, from, r.object))
	after.Name, after.Generation = r.object.Metadata.Name, r.stored.Metadata.Generation
	// The API server moves the generation on after we have answered.
	if after.Generation != 0 && !bytes.Equal(r.stored.Spec, r.object.Spec) {
		after.Generation++
	}
	return after, change, err
}

// begin starts a history with the state of the stored object.
func (r *recording) begin(number int64, first Entry) *History {
	o := r.stored
	h := &History{Version: format, Generation: o.Metadata.Generation, APIVersion: o.APIVersion, Kind: o.Kind, Name: o.Metadata.Name}
	h.Managed = o.isManaged()
	first.Revision, first.Effect = number, Initial
	h.push(first, o.state)
	h.seal(o.state, 1)
	return h
}

func numberOf(h *History) string { return strconv.FormatInt(h.Revisions[0].Revision, 10) }

func (r *recording) now() time.Time { return r.Time.UTC().Truncate(time.Second) }

func (r *recording) entry(cause string) Entry {
	// kubectl's --record makes a cause of the whole command line.
	if cause != "" {
		cause = r.object.secrets.Redact(r.stored.secrets.Redact(text.Clip(cause, 2*maxText)))
	}
	return Entry{Time: r.now(), User: clip(r.User), Manager: clip(r.Manager), Cause: clip(cause)}
}

func clip(s string) string { return text.Clip(s, maxText) }

func (r *recording) warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...))
}

func (r *recording) warnIfUnreadable(err error) {
	if errors.Is(err, ErrUnreadable) {
		r.warn("%s starts afresh, because %s", Annotation, clip(err.Error()))
	}
}
