package bench

import (
	"fmt"
	"strings"
	"time"
)

// Report is what a run found.
type Report struct {
	Rows  []Row
	Sizes []Size
	// Notes are findings that have no peer, each a sentence.
	Notes []string
}

// Row is one figure of ours beside a peer's.
type Row struct {
	Work, Beside string
	Ours, Theirs string
	Ratio        float64
	// Rounds are the ratios in single rounds.
	Rounds []float64
	// Goal is the most that the ratio should be, or 0.
	Goal float64
}

// Size is the costs at one size of fleet.
type Size struct {
	Clusters int
	// Memory and CAPIMemory are resident MiB.
	Memory, CAPIMemory float64
	// StartUp is the median of startUps.
	StartUp  time.Duration
	startUps sample
	// StartMemory is the most that a replica held when it had just started.
	StartMemory float64
	// Bare is the times of a pool's dry runs without us, which show how fast the machine was just then.
	Bare sample
	// Alone is for a cluster in a namespace of its own, and Crowded for one that shares it with the whole fleet.
	Alone, Crowded Latency
}

// Latency is the times of whole writes that are probed.
type Latency struct {
	Sound, Refused sample
}

func (s sample) String() string {
	return fmt.Sprintf("%s (%s to %s)", brief(quantile(s, .5)), brief(quantile(s, .25)), brief(quantile(s, .75)))
}

func (r *Report) note(format string, args ...any) {
	r.Notes = append(r.Notes, fmt.Sprintf(format, args...))
}

// String is the report as Markdown.
func (r *Report) String() string {
	var out strings.Builder
	out.WriteString("| Work | Beside | Ours | Theirs | Ratio (middle half of rounds) | Goal |\n|---|---|---|---|---|---|\n")
	for _, row := range r.Rows {
		goal := ""
		if row.Goal > 0 {
			goal = fmt.Sprintf("%g×, %s", row.Goal, map[bool]string{true: "met", false: "**missed**"}[row.Ratio <= row.Goal])
		}
		fmt.Fprintf(&out, "| %s | %s | %s | %s | %.2f× (%.2f to %.2f) | %s |\n",
			row.Work, row.Beside, row.Ours, row.Theirs, row.Ratio, quantile(row.Rounds, .25), quantile(row.Rounds, .75), goal)
	}
	if len(r.Sizes) > 0 {
		r.writeSizes(&out)
	}
	out.WriteString("\n")
	for _, note := range r.Notes {
		out.WriteString("- " + note + "\n")
	}
	return out.String()
}

func (r *Report) writeSizes(out *strings.Builder) {
	out.WriteString("\n| Clusters | Dry runs from a bare client | Probed write | The same, all in one namespace | Refused " +
		"template | The same, all in one namespace |\n|---|---|---|---|---|---|\n")
	for _, s := range r.Sizes {
		fmt.Fprintf(out, "| %d | %s | %s | %s | %s | %s |\n", s.Clusters, s.Bare, s.Alone.Sound, s.Crowded.Sound,
			s.Alone.Refused, s.Crowded.Refused)
	}
	out.WriteString("\n| Clusters | Memory | CAPI's core manager | Start-up | Memory just after it |\n|---|---|---|---|---|\n")
	var clusters, ours, theirs []string
	var top float64
	for _, s := range r.Sizes {
		fmt.Fprintf(out, "| %d | %.0f MiB | %.0f MiB | %s | %.0f MiB |\n", s.Clusters, s.Memory, s.CAPIMemory, s.startUps, s.StartMemory)
		top = max(top, s.Memory, s.CAPIMemory)
		clusters, ours, theirs = append(clusters, fmt.Sprint(s.Clusters)), append(ours, fmt.Sprintf("%.0f", s.Memory)),
			append(theirs, fmt.Sprintf("%.0f", s.CAPIMemory))
	}
	fmt.Fprintf(out, "\n```mermaid\nxychart-beta\n  title \"Memory: capiguard (bars) and CAPI's core manager (line)\"\n"+
		"  x-axis Clusters [%s]\n  y-axis MiB 0 --> %.0f\n  bar [%s]\n  line [%s]\n```\n",
		strings.Join(clusters, ", "), top, strings.Join(ours, ", "), strings.Join(theirs, ", "))
}
