package integration

import (
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/test/bench"
)

func TestTheBenchmarksStillRun(t *testing.T) {
	long(t)
	for _, namespace := range bench.Namespaces {
		t.Cleanup((&sandbox{t: t, ns: namespace}).clear)
	}
	report, err := bench.Run(t.Context(), env, bench.Plan{Rounds: 1, Fleets: []int{2}, Burst: 4, Rest: time.Second}, io.Discard)
	require.NoError(t, err)
	assert.Len(t, report.Rows, 15)
	assertHolds(t, report.String(), "0 none from us and 0 a wrong refusal", "A policy that denies all 8 owners", "wrote 2 tombstones")
}
