package bench

import "github.com/prometheus/procfs"

// processorTime is the machine's since it started, or zero where there is no /proc.
func processorTime() procfs.CPUStat {
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return procfs.CPUStat{}
	}
	stat, _ := fs.Stat()
	return stat.CPUTotal
}

// noteStolen warns of a part during which a virtual machine had to wait for its
// host. That adds the same delay to both sides' calls, and so moves the ratios.
func (r *Report) noteStolen(part string, before, after procfs.CPUStat) {
	const noticeable = 5
	total := func(s procfs.CPUStat) float64 {
		return s.User + s.Nice + s.System + s.Idle + s.Iowait + s.IRQ + s.SoftIRQ + s.Steal
	}
	if percent := 100 * (after.Steal - before.Steal) / (total(after) - total(before)); percent >= noticeable {
		r.note("**During the part %q, the host withheld %.0f%% of this machine's processor time.** Run it again.", part, percent)
	}
}
