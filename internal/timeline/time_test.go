package timeline_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/timeline"
)

func TestATimeIsAnInstantADateATimeOfDayOrAnAge(t *testing.T) {
	now := time.Date(2026, 12, 24, 1, 30, 0, 5, time.FixedZone("CET", 3600))
	for text, want := range map[string]string{
		"2026-12-23T18:00:00+01:00": "2026-12-23T17:00:00Z",
		"01:00":                     "2026-12-24T00:00:00Z",
		"18:00":                     "2026-12-23T17:00:00Z",
		"18:00:30":                  "2026-12-23T17:00:30Z",
		"2026-12-23":                "2026-12-22T23:00:00Z",
		"3h":                        "2026-12-23T21:30:00Z",
		"2d1h":                      "2026-12-21T23:30:00Z",
		"-3h":                       "is in the future",
		"3":                         "give a time such as",
		"25:00":                     "give a time such as",
		"":                          "give a time such as",
	} {
		if got, err := timeline.ParseTime(text, now); err != nil {
			assert.ErrorContains(t, err, want, text)
		} else {
			assert.Equal(t, want, timeline.Instant(got), text)
		}
	}
}

func hour(h int) time.Time { return time.Date(2026, 12, 24, h, 0, 0, 0, time.UTC) }

func TestTheRevisionOfATimeIsKnownOrHonestlyRefused(t *testing.T) {
	initial := history.Entry{Revision: 1, Time: hour(10), Effect: history.Initial}
	found := history.Entry{Revision: 1, FoundAt: hour(14), Effect: history.Initial}
	edit := history.Entry{Revision: 2, Time: hour(16)}
	missed := history.Entry{Revision: 2, Time: hour(16), Unobserved: true}
	for name, test := range map[string]struct {
		revisions  []history.Entry
		generation int64
		at         int
		want       string
	}{
		"between two revisions":                         {[]history.Entry{edit, initial}, 2, 12, "1"},
		"at the very time of one":                       {[]history.Entry{edit, initial}, 2, 16, "2"},
		"before the object was there":                   {[]history.Entry{edit, initial}, 2, 9, "was created after"},
		"before the oldest that is kept":                {[]history.Entry{edit}, 2, 12, "is from after that time"},
		"before an unobserved change was noticed":       {[]history.Entry{missed, initial}, 2, 12, "not known whether"},
		"after it was noticed":                          {[]history.Entry{missed, initial}, 2, 17, "2"},
		"after the object was adopted":                  {[]history.Entry{edit, found}, 9, 15, "1"},
		"before that":                                   {[]history.Entry{edit, found}, 9, 12, "its history begins after"},
		"before that, with every generation on record":  {[]history.Entry{edit, found}, 2, 12, "1"},
		"with no history, and no edit since it was new": {nil, 1, 12, "0"},
	} {
		t.Run(name, func(t *testing.T) {
			object := &timeline.Object{Unstructured: capi.New(capi.Cluster)}
			object.SetCreationTimestamp(metav1.NewTime(hour(10)))
			object.SetGeneration(test.generation)
			if test.revisions != nil {
				object.History = &history.History{Revisions: test.revisions}
			}
			if revision, err := object.RevisionAt(hour(test.at)); err != nil {
				assert.ErrorContains(t, err, test.want)
			} else {
				assert.Equal(t, test.want, fmt.Sprint(revision))
			}
		})
	}
}
