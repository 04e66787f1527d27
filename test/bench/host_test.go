package bench

import (
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
)

func TestOnlyAPartThatTheHostDisturbedIsNoted(t *testing.T) {
	var r Report
	before := procfs.CPUStat{User: 500, Steal: 500}
	r.noteStolen("unmeasured", procfs.CPUStat{}, procfs.CPUStat{})
	r.noteStolen("quiet", before, procfs.CPUStat{User: 599, Steal: 501})
	r.noteStolen("burst", before, procfs.CPUStat{User: 550, Idle: 15, Steal: 535})
	assert.Equal(t, []string{`**During the part "burst", the host withheld 35% of this machine's processor time.** Run it again.`}, r.Notes)
}
