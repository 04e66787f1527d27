package history

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/capiguard/capiguard/internal/kinds"
)

const (
	// annotationsLimit is what Kubernetes allows for all the keys and values of an object.
	annotationsLimit = 256 << 10
	// margin covers our two keys, the counter, a status that grows later, and the
	// 12 KiB of annotations that the webhook's match condition lets by unseen.
	margin = 16 << 10
	// contentMargin is for the kinds whose match condition lets no annotation by.
	contentMargin = 4 << 10
	// usualSize keeps a history cheap: Cluster API copies it to each MachineSet.
	usualSize = 16 << 10
	// maxSize is what a history grows to, and only to keep its last change undoable.
	maxSize = 64 << 10
	// maxReadSize leaves room for a control plane, whose limits are twice as high, and for what a migration adds.
	maxReadSize = 3 * maxSize
	// undoable is how many revisions an undo needs: the newest, and the one to go back to.
	undoable = 2

	lastAppliedAnnotation = "kubectl.kubernetes.io/last-applied-configuration"
)

func (o *object) otherAnnotationsSize() (size int) {
	for key, value := range o.Metadata.Annotations {
		if key != Annotation && key != RevisionAnnotation && key != BootstrapAnnotation {
			size += len(key) + len(value)
		}
	}
	return size
}

// budget is how long the history can be before this write, or a later one, may fail.
// Conversion to v1beta1 puts a copy of spec and status into an annotation that
// we are never shown.
func (r *recording) budget() int {
	free := annotationsLimit - r.object.otherAnnotationsSize()
	copied := len(r.object.Spec) + max(len(r.object.Status), len(r.stored.Status))
	switch {
	case r.object.kind.IsOwner():
		return max(0, free-copied-margin)
	// A class can be too large for that copy even without us.
	case copied > free+contentMargin:
		return max(0, free-contentMargin)
	default:
		return max(0, free-copied-contentMargin)
	}
}

// layout is a history in two parts, so that it can be cut without being encoded again.
type layout struct {
	// head is all that comes before the first revision.
	head      string
	revisions []json.RawMessage
	// limit is the size that applies to this history, whatever room its object leaves.
	limit int
	// largest is the limit of a history that would otherwise not be undoable.
	largest int
}

const layoutEnd = "]}"

func layOut(h History) layout {
	h.Revisions = []Entry{}
	if h.Digest != "" {
		h.Current = nil
	}
	l := layout{head: strings.TrimSuffix(string(encode(h)), layoutEnd), revisions: h.rawRevisions, limit: usualSize, largest: maxSize}
	// A control plane's history holds its bootstrap configuration too.
	if kind, _ := h.kind(); len(kind.With(kinds.Secret)) > 0 {
		l.limit, l.largest = 2*usualSize, 2*maxSize
	}
	switch {
	case h.migrated:
		l.limit = maxReadSize
	case l.size(undoable) > l.limit:
		l.limit = l.largest
	}
	return l
}

// size is that of the history with only its newest revisions.
func (l layout) size(revisions int) int {
	size := len(l.head) + len(layoutEnd) - len(",")
	for _, revision := range l.revisions[:min(revisions, len(l.revisions))] {
		size += len(revision) + len(",")
	}
	return size
}

// cutTo drops the oldest revisions until the history fits, which may leave none.
func (l layout) cutTo(budget int) layout {
	for n := len(l.revisions); n > 0 && l.size(n) > min(l.limit, budget); n = len(l.revisions) {
		oldest := l.revisions[n-1]
		l.revisions = l.revisions[: n-1 : n-1]
		// An undo needs the revision that it goes back to, but not that one's own prior values.
		var fields map[string]json.RawMessage
		if n <= undoable && json.Unmarshal(oldest, &fields) == nil && fields["prior"] != nil {
			delete(fields, "prior")
			l.revisions = append(l.revisions, encode(fields))
		}
	}
	return l
}

func (l layout) String() string {
	if len(l.revisions) == 0 {
		return ""
	}
	revisions := make([]string, len(l.revisions))
	for i, revision := range l.revisions {
		revisions[i] = string(revision)
	}
	return l.head + strings.Join(revisions, ",") + layoutEnd
}

func (r *recording) revisionsThatFit(h *History) int {
	return len(layOut(*h).cutTo(r.budget()).revisions)
}

// keep leaves the stored history byte for byte, unless it arrives too long or the object has grown into its room.
func (r *recording) keep(h *History) {
	r.bootstrapLog = ""
	// A migration can leave a history above its limit, until the next revision.
	if len(r.text) > r.budget() || r.OldObject == nil && len(r.text) > layOut(*h).limit {
		r.store(h)
	}
}

// store makes as much of a history as fits the annotation's value, and warns of the rest.
func (r *recording) store(h *History) {
	fitted := layOut(*h).cutTo(r.budget())
	if oldest := h.Revisions[0].Revision - int64(len(fitted.revisions)) + 1; len(h.Plain) > 0 {
		h.Plain = slices.DeleteFunc(slices.Clone(h.Plain), func(plain PlainValue) bool { return plain.Revision < oldest })
		fitted.head = layOut(*h).head
	}
	r.text, r.bootstrapLog = fitted.String(), ""
	switch kept, all := len(fitted.revisions), len(h.rawRevisions); kept {
	case all:
	case 0:
		r.warn("only the revision number is kept: the history drops %d of its %[1]d revisions, because %s", all, r.shortage(h))
	default:
		r.warn("the history drops the oldest %d of its %d revisions, because %s", all-kept, all, r.shortage(h))
	}
}

// shortage says which limit a history is up against, and what makes room.
func (r *recording) shortage(h *History) string {
	l := layOut(*h)
	if r.budget() >= min(l.limit, l.size(len(l.revisions))) || l.size(undoable) > l.largest {
		cause := fmt.Sprintf("the tracked fields and their earlier values outgrow the %d KiB of a history; keep large values out of %s",
			l.limit>>10, cmp.Or(r.object.kind.MachineTemplate, r.object.kind.Content.Path))
		if r.Keep > DefaultKeep {
			cause += ", or lower the server's --keep-revisions"
		}
		return cause
	}
	cause := fmt.Sprintf("the object leaves only %d bytes of Kubernetes' 256 KiB for annotations; ", r.budget())
	if r.object.annotation(lastAppliedAnnotation) != "" {
		// The API server goes on updating that annotation for kubectl's server-side applies, as long as it is there.
		return cause + "remove " + lastAppliedAnnotation + " and apply with --server-side"
	}
	return cause + "make its other annotations or its spec smaller"
}
