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

// Write is a request to create or update an owner, a Cluster, a ClusterClass or a template.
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
	// KeepBootstrap also maintains [BootstrapAnnotation].
	KeepBootstrap bool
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
	// A Cluster with no topology has nothing to track.
	if err != nil || object.leaving() || object.isDerived() || !object.kind.IsOwner() && object.kind.Content.Path.In(object.state.normalized) == nil {
		return Result{}, err
	}
	r := recording{Write: w, object: object, stored: object}
	if w.OldObject != nil {
		if r.stored, err = decodeObject(w.OldObject); err != nil || r.stored.leaving() {
			return Result{}, err
		}
	}
	if r.Keep <= 0 {
		r.Keep = DefaultKeep
	}
	// What is stored stands unless something below says otherwise. The
	// request's own copy may be missing, stale or edited.
	r.revision, r.text = r.stored.annotation(RevisionAnnotation), r.stored.annotation(Annotation)

	switch h, newest, errHistory := r.stored.history(); {
	case errors.Is(errHistory, ErrNewerFormat):
		if !w.DryRun && compare(object.kind, r.stored.state, object.state).Effect != "" {
			r.warn("this change is not recorded, because %v", errHistory)
		}
	case w.DryRun && errHistory == nil:
		r.keep(h)
	case w.DryRun:
		if len(r.text) > r.budget() {
			r.text = ""
		}
	case w.OldObject == nil:
		r.create(h, newest, errHistory)
	default:
		if err := r.update(h, newest, errHistory); err != nil {
			return Result{}, err
		}
	}
	// Ours must never be why a write fails.
	if object.otherAnnotationsSize()+len(RevisionAnnotation)+len(r.revision) > annotationsLimit {
		r.revision = ""
	}
	bootstrap, err := r.bootstrapText()
	r.Patch = object.patch(r.revision, r.text, bootstrap)
	return r.Result, err
}

// recording is one run of Record.
type recording struct {
	Write
	Result
	// object is the one in the request. Stored is the one whose history is continued, which on creation is the same.
	object, stored *object
	// revision and text are the values to give our two annotations.
	revision, text string
	// written is the history that text holds, if this write adds a revision to it.
	written *History
}

// create keeps the history that a new object carries after a move or a restore, or else begins one.
func (r *recording) create(carried *History, newest state, errHistory error) {
	number := r.object.counter()
	switch {
	case errHistory != nil:
		r.warnIfUnreadable(errHistory)
	// The name is empty if the API server had yet to generate it.
	case carried.Name != r.object.Metadata.Name && carried.Name != "":
		number = 1
	case !r.isReinvokedAfterChange(carried.Revisions[0], newest):
		r.revision = numberOf(carried)
		r.keep(carried)
		return
	}
	h := r.begin(number, r.entry(r.object.annotation(CauseAnnotation)))
	h.Generation = 1
	r.revision, r.Added, r.written = numberOf(h), h.Revisions, h
	r.store(h)
}

// isReinvokedAfterChange recognises the revision that this very request was
// given, before another webhook changed the object and had us called again.
func (r *recording) isReinvokedAfterChange(entry Entry, recorded state) bool {
	return entry.Effect == Initial && entry.User == clip(r.User) && r.Time.Sub(entry.Time).Abs() <= reinvocationWindow &&
		compare(r.object.kind, recorded, r.object.state).Effect != ""
}

func (r *recording) update(before *History, newest state, errHistory error) error {
	begun := errHistory != nil
	if begun {
		r.warnIfUnreadable(errHistory)
		// We know neither who gave the object this state, nor when.
		before, newest = r.begin(r.stored.counter(), Entry{FoundAt: r.now()}), r.stored.state
	}
	// Conversion has sorted the old object's arguments. The stored ones are as
	// on record, and it is this write that reorders them.
	if marks := &r.stored.state.marks; r.Converted && before.Marks.Kubeadm == marks.Kubeadm {
		marks.KubeadmRollout = before.Marks.KubeadmRollout
	}
	cause := r.object.annotation(CauseAnnotation)
	if cause == r.stored.annotation(CauseAnnotation) {
		cause = ""
	}
	change, after := compare(r.object.kind, r.stored.state, r.object.state), *before
	if err := errors.Join(after.catchUp(newest, r.stored, r.now()), after.add(r.entry(cause), change, r.stored.state, r.object.state)); err != nil {
		return err
	}
	after.Name, after.Generation = r.object.Metadata.Name, r.stored.Metadata.Generation
	// The API server moves the generation on after we have answered.
	if after.Generation != 0 && !bytes.Equal(r.stored.Spec, r.object.Spec) {
		after.Generation++
	}

	added := len(after.Revisions) - len(before.Revisions)
	// Without a copy of the present values, a change that is left out would lose the earlier revisions all the same.
	if added > 0 && before.Digest != "" && r.revisionsThatFit(&after) < min(r.Keep, undoable) {
		r.warn("this change cannot be undone, nor any before it, because %s", r.shortage(&after))
		after.Revisions[0].Prior, after.Revisions[0].PriorLost = nil, true
		after.rawRevisions[0] = encode(after.Revisions[0])
	} else if slices.ContainsFunc(after.Revisions[:added], func(e Entry) bool { return e.PriorLost }) {
		r.warn("the values of revisions %d to %s are lost: the object is too large for a copy in its history, and was changed while capiguard was not called",
			before.Revisions[len(before.Revisions)-1].Revision, numberOf(before))
	}
	switch {
	case added == 0 && !begun:
		r.revision = numberOf(before)
		r.keep(before)
		return nil
	// Recording a change that is too large to undo would cost every revision.
	// Left out, it shows as unobserved, and can be undone as such.
	case added > 0 && r.revisionsThatFit(&after) < min(r.Keep, undoable) && r.revisionsThatFit(before) > 0:
		if change.Effect != "" && compare(r.object.kind, newest, r.object.state).Effect != "" {
			r.warn("this change is not recorded, because %s. Undo can still go back to revision %s", r.shortage(&after), numberOf(before))
		}
		if r.revision = numberOf(before); begun {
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
	r.revision, r.Added = numberOf(&after), slices.Clone(after.Revisions[:added])
	slices.Reverse(r.Added)
	after.rawRevisions = after.rawRevisions[:min(len(after.rawRevisions), r.Keep, MaxRevisions)]
	r.written = &after
	r.store(&after)
	return nil
}

// begin starts a history with the state of the stored object.
func (r *recording) begin(number int64, first Entry) *History {
	o := r.stored
	h := &History{Version: formatOf(o.kind), Generation: o.Metadata.Generation, APIVersion: o.APIVersion, Name: o.Metadata.Name}
	if impliedKinds[o.kind.Group] != o.Kind {
		h.Kind = o.Kind
	}
	first.Revision, first.Effect = number, Initial
	h.push(first, o.state)
	return h
}

func numberOf(h *History) string { return strconv.FormatInt(h.Revisions[0].Revision, 10) }

func (r *recording) now() time.Time { return r.Time.UTC().Truncate(time.Second) }

func (r *recording) entry(cause string) Entry {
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
