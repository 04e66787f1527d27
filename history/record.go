package history

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"sync"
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

// Write is a request to create or update an owner.
type Write struct {
	// Object is the owner as it is to be stored, as v1beta2 JSON.
	Object []byte
	// OldObject is the owner as it is stored. It is nil on creation.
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
	// Patch is a JSON patch (RFC 6902) of our two annotations, or nil.
	Patch []byte
	// Added are the new revisions, the oldest first.
	Added []Entry
	// Warnings are for the writer.
	Warnings []string
}

// Record works out the annotations that a write should carry.
func Record(w Write) (Result, error) {
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	object := &object{room: s.read[:0]}
	err := object.scan(w.Object)
	if err != nil || object.leaving {
		return Result{}, err
	}
	r := recording{Write: w, object: object, stored: object, scratch: s}
	if w.OldObject != nil {
		if r.stored, err = object.scanTwin(w.OldObject); err != nil || r.stored.leaving {
			return Result{}, err
		}
	}
	// What is stored stands unless something below says otherwise. The
	// request's own copy may be missing, stale or edited.
	r.revision, r.text = r.stored.revision, r.stored.history

	switch {
	case w.DryRun:
	case w.OldObject == nil:
		err = r.create()
	default:
		err = r.update()
	}
	if err == nil {
		err = r.fit()
	}
	if err != nil {
		return Result{}, err
	}
	r.Patch = object.patch(r.revision, r.text)
	return r.Result, nil
}

// recording is one run of Record.
type recording struct {
	Write
	Result
	// stored is the object whose history is continued.
	object, stored *object
	// revision and text are the annotations to store.
	revision string
	text     []byte
	scratch  *scratch
}

// scratch is room for an everyday history, as it is read and as it is written.
// That would be a third of a call's garbage. Nothing in a [Result] points into it.
type scratch struct{ read, written [maxSize]byte }

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func (r *recording) create() error {
	now, err := r.object.state()
	if err != nil {
		return err
	}
	number := r.object.counter()
	carried, err := parse(r.object.kind, r.text, now.fields)
	switch {
	case errors.Is(err, ErrNewerFormat):
		return nil
	case err != nil:
		r.warnIfUnreadable(err)
	// The name is empty if the API server had yet to generate it.
	case carried.Name != r.object.name && carried.Name != "":
		number = 1
	case !r.isOutdatedFirstStamp(carried, now):
		r.revision = strconv.FormatInt(carried.Revisions[0].Revision, 10)
		return nil
	}
	first := r.entry(r.object.cause)
	return r.store(r.begin(number, now, first))
}

// isOutdatedFirstStamp recognises the history that this very request was given,
// before another webhook changed the object and had us called again.
func (r *recording) isOutdatedFirstStamp(h *History, now state) bool {
	first, ours := h.Revisions[0], r.entry("")
	if first.Effect != Initial || first.User != ours.User || r.Time.Sub(first.Time).Abs() > reinvocationWindow {
		return false
	}
	d, err := r.object.kind.compare(h.state(), now)
	return err != nil || d.Effect != ""
}

func (r *recording) update() error {
	before, errBefore := r.stored.state()
	after, errAfter := r.object.state()
	if err := errors.Join(errBefore, errAfter); err != nil {
		return err
	}
	h, err := parse(r.object.kind, r.text, before.fields)
	switch {
	case errors.Is(err, ErrNewerFormat):
		return r.warnIfChanged(before, after, err)
	case err != nil:
		r.warnIfUnreadable(err)
		h = r.begin(r.stored.counter(), before, Entry{Time: r.now()})
	}

	// Conversion has sorted the old object's arguments. The stored ones are as
	// on record, and it is this write that reorders them.
	if r.Converted && h.Marks.Kubeadm == before.marks.Kubeadm {
		before.marks.KubeadmRollout = h.Marks.KubeadmRollout
	}
	if err := r.advance(h, h.state(), before, Entry{Time: r.now(), Unobserved: true}); err != nil {
		return err
	}
	cause := ""
	if r.object.cause != r.stored.cause {
		cause = r.object.cause
	}
	if err := r.advance(h, before, after, r.entry(cause)); err != nil {
		return err
	}
	if r.Added == nil {
		r.revision = strconv.FormatInt(h.Revisions[0].Revision, 10)
		return nil
	}
	return r.store(h)
}

// begin starts a history at the given revision.
func (r *recording) begin(number int64, s state, first Entry) *History {
	first.Revision, first.Effect = number, Initial
	r.Added = append(r.Added, first)
	return &History{Version: formatVersion, APIVersion: r.object.kind.apiVersion, Current: s.fields, Marks: s.marks, Revisions: []Entry{first}, added: 1}
}

func (r *recording) advance(h *History, from, to state, entry Entry) error {
	added, err := h.advance(r.object.kind, from, to, entry)
	if added {
		r.Added = append(r.Added, h.Revisions[0])
	}
	return err
}

func (r *recording) store(h *History) (err error) {
	h.Name, h.Generation = r.object.name, r.generation()
	h.Revisions = h.Revisions[:min(len(h.Revisions), cmp.Or(max(r.Keep, 0), DefaultKeep), MaxRevisions)]
	revision := strconv.FormatInt(h.Revisions[0].Revision, 10)
	if r.text, err = h.encodeWithin(r.room(), r.scratch.written[:0]); err != nil {
		return err
	}
	if r.text == nil {
		if revision == r.revision && len(r.stored.history) == 0 {
			r.Added = nil // It had no room before either, and nothing has changed.
		} else {
			r.warnNoRoom()
		}
	}
	r.revision = revision
	return nil
}

// generation is the one that the API server will give the object, after we have answered.
func (r *recording) generation() int64 {
	switch {
	case r.OldObject == nil:
		return 1
	case r.stored.generation == 0, r.stored.spec.Raw == r.object.spec.Raw:
		return r.stored.generation
	default:
		return r.stored.generation + 1
	}
}

func (r *recording) now() time.Time { return r.Time.UTC().Truncate(time.Second) }

func (r *recording) entry(cause string) Entry {
	return Entry{Time: r.now(), User: clip(r.User), Manager: clip(r.Manager), Cause: clip(cause)}
}

func clip(s string) string { return text.Clip(s, maxText) }

func (r *recording) warnIfUnreadable(err error) {
	if errors.Is(err, ErrUnreadable) {
		r.Warnings = append(r.Warnings, fmt.Sprintf("%s starts afresh, because %s", Annotation, clip(err.Error())))
	}
}

func (r *recording) warnIfChanged(before, after state, why error) error {
	d, err := r.object.kind.compare(before, after)
	if d.Effect != "" {
		r.Warnings = append(r.Warnings, fmt.Sprintf("this change is not recorded, because %v", why))
	}
	return err
}
