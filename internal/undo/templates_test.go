package undo

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/capiguard/capiguard/history"
)

func TestATemplatesRevisionIsTheOneBeforeItsOwnerChanged(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	revisions := []history.Entry{
		{Revision: 4, Unobserved: true}, {Revision: 3, Time: at(30)}, {Revision: 2, Time: at(20)}, {Revision: 1, Time: at(10)},
	}
	for _, test := range []struct {
		name         string
		second, want int64
	}{
		{"an earlier edit counts", 21, 2},
		{"an edit in the same second does not", 20, 1},
		{"an edit that is not on record yet does not", 40, 3},
		{"the oldest stands for all that came before", 5, 1},
	} {
		assert.Equal(t, test.want, revisionBefore(revisions, at(test.second)), test.name)
	}
}
