package timeline

import (
	"errors"
	"slices"
	"time"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
)

// Deleted is the effect of the row that tells of a deletion. Such a row has no revision number.
const Deleted history.Effect = "Deleted"

// Deletion says who deleted an object, and when.
type Deletion struct {
	Time time.Time
	User string
}

// String words it, as in "deleted by ana at 2026-12-24T18:00:00Z".
func (d *Deletion) String() string { return "deleted by " + d.User + " at " + Instant(d.Time) }

// IsGone holds for an object that is known only from its tombstone. One that waits for its finalizers is not gone yet.
func (o *Object) IsGone() bool { return o.Deleted != nil && o.GetDeletionTimestamp() == nil }

// At returns this object, or the earlier one of its name, that existed at a time. It is nil if none did.
func (o *Object) At(t time.Time) *Object {
	if o.Earlier != nil && o.GetCreationTimestamp().After(t) {
		return o.Earlier.At(t)
	}
	if _, err := o.RevisionAt(t); errors.Is(err, ErrCreatedSince) || o.Deleted != nil && !o.Deleted.Time.After(t) {
		return nil
	}
	return o
}

// Timeline lists the revisions and the deletions of this object and of the earlier ones of its name, the oldest first.
// The error says why the revisions of a live object are missing.
func (o *Object) Timeline() (all []*Revision, err error) {
	if o.Earlier != nil {
		all, _ = o.Earlier.Timeline() // It is deleted.
	}
	own, err := o.Revisions()
	if len(own) > 0 && own[0].Effect == history.Initial && o.Earlier != nil && o.Earlier.History != nil {
		own[0].Changes = changesBetween(o.Earlier.Last(), State{o, own[0].Revision})
	}
	// An object that is created from a backup brings the revisions of the deleted one along.
	all = append(all, slices.DeleteFunc(own, func(r *Revision) bool {
		return slices.ContainsFunc(all, func(earlier *Revision) bool {
			return earlier.Revision == r.Revision && earlier.Time.Equal(r.Time) && r.Time.Before(o.GetCreationTimestamp().Add(-time.Second))
		})
	})...)
	if o.Deleted == nil {
		return all, err
	}
	return append(all, &Revision{Object: o, Entry: history.Entry{Time: o.Deleted.Time, User: o.Deleted.User, Effect: Deleted}}), nil
}

// changesBetween is nil if the two cannot be compared.
func changesBetween(a, b State) []history.Change {
	from, to, err := Comparable(a, b)
	if err != nil {
		return nil
	}
	difference, _ := capi.Compare(from, to) // They may be of different API versions.
	return difference.Changes
}
