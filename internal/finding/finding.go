// Package finding has the one type in which a rule, a dry run or the reading of a file tells what is wrong.
package finding

import (
	"fmt"
	"time"

	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Severity says what a finding does to an answer and to an exit code.
type Severity string

// The severities, the worst first.
const (
	// Invalid input could not be checked at all.
	Invalid Severity = "invalid"
	// Error is for what Cluster API will certainly not carry out, or what does damage.
	Error     Severity = "error"
	Unchecked Severity = "unchecked"
	// Warning is for what something outside may still put right, or what may be meant.
	Warning Severity = "warning"
)

// Severities are all of them, the worst first.
var Severities = []Severity{Invalid, Error, Unchecked, Warning}

// Reason is the stable name of a kind of finding.
type Reason string

// Finding is one thing to tell.
type Finding struct {
	Severity Severity `json:"severity"`
	Reason   Reason   `json:"reason"`
	// Message names the objects, the fault and the cure. It is the same for as long as the fault is.
	Message string `json:"message"`
	// Location is nil for a live object.
	Location *Location `json:"location,omitempty"`
	// Excuse is why the webhook would allow a write that this denial would otherwise refuse, or "".
	Excuse string `json:"excuse,omitempty"`

	// Object is the one to correct, and Field is the place in it, such as spec.files[0].contentFrom. Either may be zero.
	Object graph.Key  `json:"-"`
	Field  kinds.Path `json:"-"`
	// FieldOf is set if Field is in another object than Object, such as its template.
	FieldOf graph.Key `json:"-"`
	// Cluster is the name of the Cluster that Object belongs to, or "".
	Cluster string `json:"-"`
	// GraceEnds is when a half-applied file no longer explains the finding. It is zero if none could.
	GraceEnds time.Time `json:"-"`
}

// String is the finding as an admission warning or a condition shows it.
func (f Finding) String() string { return string(f.Reason) + ": " + f.Message }

// InGrace reports whether the rest of a file may still arrive and end the finding. Now is the API server's time.
func (f Finding) InGrace(now time.Time) bool { return now.Before(f.GraceEnds) }

// Location is a line of the input.
type Location struct {
	File string `json:"file"`
	// Line is zero in a Helm template, whose lines are not those of its output.
	Line int `json:"line,omitempty"`
	// Text is the line itself, without its indentation.
	Text string `json:"text,omitempty"`
	// Built says that File is a kustomization or a Helm template, and that Line and Text are in the rendered output.
	Built bool `json:"built,omitempty"`
	// Commit is set for a line of the base, and not of the file as it is now.
	Commit string `json:"commit,omitempty"`
}

func (l Location) String() string {
	file := l.File
	if l.Built {
		file += " (built)"
	}
	if l.Commit != "" {
		file += " (at " + l.Commit + ")"
	}
	if l.Line == 0 {
		return file
	}
	return fmt.Sprintf("%s:%d", file, l.Line)
}
