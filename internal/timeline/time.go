package timeline

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
)

// ErrCreatedSince says that an object did not exist at a time.
var ErrCreatedSince = errors.New("was created after that time")

// RevisionAt is the revision that an object had at a time. It is 0 for one that has no history and
// has not changed since. The error is [ErrCreatedSince], or a Refusal if the record does not tell.
func (o *Object) RevisionAt(t time.Time) (int64, error) {
	createdSince := o.GetCreationTimestamp().After(t)
	if o.History == nil {
		switch {
		case createdSince:
			return 0, ErrCreatedSince
		case o.unchangedSince(t):
			return 0, nil
		default:
			return 0, Refuse("it has changed since, and %v", o.Err)
		}
	}
	revisions := o.History.Revisions
	for i, entry := range revisions {
		known := cmp.Or(entry.Time, entry.FoundAt)
		switch {
		case known.IsZero() || known.After(t):
		// An unobserved change has the time at which it was noticed, and came at some time after the revision before.
		case i > 0 && revisions[i-1].Unobserved:
			return 0, Refuse("its revision %d was made while capiguard was not called, so it is not known whether that was before or after",
				revisions[i-1].Revision)
		default:
			return entry.Revision, nil
		}
	}
	sawAll := !slices.ContainsFunc(revisions, func(e history.Entry) bool { return e.Unobserved })
	switch oldest := revisions[len(revisions)-1]; {
	case oldest.Effect != history.Initial:
		return 0, Refuse("its oldest revision that is kept, %d, is from after that time", oldest.Revision)
	case createdSince:
		return 0, ErrCreatedSince
	// If each generation is a revision, nothing came before the state in which the object was found.
	case oldest.Time.IsZero() && o.GetGeneration() == int64(len(revisions)) && sawAll, len(revisions) == 1 && o.unchangedSince(t):
		return oldest.Revision, nil
	default:
		return 0, Refuse("its history begins after that time, with revision %d", oldest.Revision)
	}
}

// unchangedSince goes by what the API server has recorded.
func (o *Object) unchangedSince(t time.Time) bool {
	return o.GetGeneration() <= 1 || !capi.LastSpecWrite(o).After(t)
}

// Instant spells a time as the commands print it.
func Instant(t time.Time) string { return t.UTC().Format(time.RFC3339) }

var days = regexp.MustCompile(`^(\d{1,4})d(.*)$`)

// ParseTime reads a time in the past: RFC 3339, a date or a time of day in the zone of now, or an age.
func ParseTime(text string, now time.Time) (time.Time, error) {
	t, err := parseTime(text, now)
	switch {
	case err != nil:
		return t, errors.New("give a time such as 2026-12-24T18:00:00Z, 2026-12-24 or 18:00, or an age such as 3h")
	case t.After(now):
		return t, fmt.Errorf("%s is in the future", Instant(t))
	default:
		return t.Truncate(time.Second), nil
	}
}

func parseTime(text string, now time.Time) (time.Time, error) {
	if t, err := time.Parse(time.RFC3339, text); err == nil {
		return t, nil
	}
	if t, err := time.ParseInLocation(time.DateOnly, text, now.Location()); err == nil {
		return t, nil
	}
	for _, layout := range []string{"15:04", time.TimeOnly} {
		if clock, err := time.Parse(layout, text); err == nil {
			t := time.Date(now.Year(), now.Month(), now.Day(), clock.Hour(), clock.Minute(), clock.Second(), 0, now.Location())
			if t.After(now) {
				t = t.AddDate(0, 0, -1) // After midnight, 18:00 is yesterday's.
			}
			return t, nil
		}
	}
	if match := days.FindStringSubmatch(text); match != nil {
		count, _ := strconv.Atoi(match[1]) // It is a few digits.
		text = strconv.Itoa(24*count) + "h" + match[2]
	}
	age, err := time.ParseDuration(text)
	return now.Add(-age), err
}
