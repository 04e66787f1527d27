package report

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/capiguard/capiguard/internal/text"
)

// Effect is the most that a change does to an object.
type Effect string

// The effects.
const (
	None    Effect = "None"
	InPlace Effect = "InPlace"
	Rollout Effect = "Rollout"
	// NewMachinesOnly is for a MachineSet, which replaces none.
	NewMachinesOnly Effect = "NewMachinesOnly"
	Create          Effect = "Create"
	Delete          Effect = "Delete"
)

// Change is what applying the input does to an object.
type Change struct {
	Effect Effect   `json:"effect"`
	Fields []string `json:"fields,omitempty"`
	// Machines is how many a Rollout makes out of date. It is nil if they could not be counted.
	Machines *int `json:"machines,omitempty"`
	// ByProvider is set for the Rollout of a MachinePool, whose provider decides which Machines it replaces.
	ByProvider bool `json:"byProvider,omitempty"`
	// Scale is set if the number of replicas changes.
	Scale *Scale `json:"scale,omitempty"`
	// Counts says what happens to the object's Machines.
	Counts Counts `json:"counts,omitzero"`
	// Range is set if Machines are replaced, and the object's strategy says how.
	Range *Range `json:"range,omitempty"`
	// Values are what differs, in the object and in its templates.
	Values []Value `json:"values,omitempty"`
	// Name is that of what is deleted. For a pool of a topology, it is the name there.
	Name string `json:"name,omitempty"`
	// RecreatedBecause is set if what is deleted is created again, and says why it is not updated.
	RecreatedBecause string `json:"recreatedBecause,omitempty"`
	// IsSuccessor is set for a new pool in a cluster that loses another.
	IsSuccessor bool `json:"-"`
	// PausedBy names the object whose pause holds the change back.
	PausedBy string `json:"pausedBy,omitempty"`
	// SkippedBecause says why Flux or the topology controller leaves the object as it is.
	SkippedBecause string `json:"skippedBecause,omitempty"`
	// EstimatedBecause says why the plan may be wrong.
	EstimatedBecause string `json:"estimatedBecause,omitempty"`
}

// Scale is a change in the number of replicas.
type Scale struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

// Counts are numbers of Machines. None is counted twice.
type Counts struct {
	Create  int `json:"create"`
	Replace int `json:"replace"`
	InPlace int `json:"inPlace"`
	Delete  int `json:"delete"`
}

// Value is one field that differs. [Report.Conceal] sets From and To: JSON, or "(hidden)", or empty where the field is not set.
type Value struct {
	// Kind is the template's, or empty for a field of the object itself.
	Kind  string `json:"kind,omitempty"`
	Field string `json:"field"`
	From  string `json:"from,omitempty"`
	To    string `json:"to,omitempty"`

	Before Side `json:"-"`
	After  Side `json:"-"`
}

func (v Value) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s %s: %s -> %s", v.Kind, v.Field, cmp.Or(v.From, "(not set)"), cmp.Or(v.To, "(not set)")))
}

// Matters reports whether anything happens. It is false for nil.
func (c *Change) Matters() bool { return c != nil && (c.Effect != None || c.Scale != nil) }

// Rolls reports whether a rollout starts. It is false for nil.
func (c *Change) Rolls() bool { return c != nil && c.Effect == Rollout }

// Replaces reports whether Machines are replaced, or may be. It is false for nil.
func (c *Change) Replaces() bool {
	if c.Deletes() {
		return c.Counts.Delete > 0 && c.Counts.Create > 0
	}
	return c.Rolls() && (c.Counts.Replace > 0 || c.ByProvider)
}

// Deletes reports whether the object is deleted. It is false for nil.
func (c *Change) Deletes() bool { return c != nil && c.Effect == Delete }

// maxDetails keeps a rewritten template from filling a pull request's comment.
const maxDetails = 20

// Details are the lines that go beneath the one that String gives. It takes nil.
func (c *Change) Details() (lines []string) {
	if c == nil {
		return nil
	}
	for i, value := range c.Values {
		if i == maxDetails {
			return append(lines, fmt.Sprintf("and %d more, which -o json has", len(c.Values)-i))
		}
		lines = append(lines, value.String())
	}
	return lines
}

func (c Change) String() string {
	var clauses []string
	if c.Scale != nil {
		clauses = append(clauses, fmt.Sprintf("scales from %d to %d", c.Scale.From, c.Scale.To))
	}
	if c.Scale == nil || c.Effect != None {
		clauses = append(clauses, c.effect())
	}
	line := strings.Join(clauses, ", and ")
	if c.PausedBy != "" {
		line += "; nothing will happen yet, since " + c.PausedBy + " is paused"
	}
	if c.SkippedBecause != "" {
		line += ", since " + c.SkippedBecause
	}
	if c.EstimatedBecause != "" {
		line += "; this is an estimate, since " + c.EstimatedBecause
	}
	return line
}

func (c Change) effect() string {
	fields := strings.Join(c.Fields, ", ")
	machines := func(format string, n int) string {
		if n == 0 {
			return ""
		}
		return fmt.Sprintf(format, text.Count(n, "Machine"))
	}
	switch {
	case c.Effect == None:
		return "no change to its machines"
	case c.Effect == Create:
		return "is created" + machines(", with %s", c.Counts.Create)
	case c.RecreatedBecause != "":
		return "is deleted" + machines(" with its %s", c.Counts.Delete) + " and created again, since " + c.RecreatedBecause
	case c.Effect == Delete:
		return "deletes " + c.Name + machines(" and its %s", c.Counts.Delete)
	case c.Effect == InPlace:
		return "changes in place: " + fields + machines(" (on %s)", c.Counts.InPlace)
	case c.Effect == NewMachinesOnly:
		return "changes, but replaces no Machine: " + fields
	case c.ByProvider:
		return "rolls out, as far as the MachinePool's provider replaces Machines for it: " + fields
	case c.Machines == nil:
		return "rolls out, and its Machines become out of date: " + fields
	default:
		return "rolls out, with " + text.Count(*c.Machines, "Machine") + " out of date: " + fields
	}
}

// Totals sum up a plan.
type Totals struct {
	Machines Counts `json:"machines"`
	// PausedMachines wait for a pause to end. They are not among Machines.
	PausedMachines int `json:"pausedMachines"`
	Objects        struct {
		Create int `json:"create"`
		Update int `json:"update"`
		Delete int `json:"delete"`
	} `json:"objects"`
	// ClustersRolled counts the clusters in which Machines or pools are replaced, and Rollouts has each. A paused one is not among them.
	ClustersRolled int              `json:"clustersRolled"`
	Rollouts       []ClusterRollout `json:"rollouts,omitempty"`
}

// Add counts a change, which may be nil.
func (t *Totals) Add(c *Change) {
	switch {
	case !c.Matters():
		return
	case c.Effect == Create:
		t.Objects.Create++
	case c.RecreatedBecause != "":
		t.Objects.Create++
		t.Objects.Delete++
	case c.Effect == Delete:
		t.Objects.Delete++
	default:
		t.Objects.Update++
	}
	if c.PausedBy != "" {
		t.PausedMachines += c.Counts.Create + c.Counts.Replace + c.Counts.InPlace + c.Counts.Delete
		return
	}
	t.Machines = t.Machines.Plus(c.Counts)
}

func (t Totals) String() string {
	line := "Plan: " + t.Machines.String()
	if t.PausedMachines > 0 {
		line += fmt.Sprintf(", %d paused", t.PausedMachines)
	}
	return line + fmt.Sprintf("; %s to create, %d to update, %d to delete.",
		text.Count(t.Objects.Create, "object"), t.Objects.Update, t.Objects.Delete)
}

// Plus is the sum of two counts.
func (c Counts) Plus(other Counts) Counts {
	return Counts{c.Create + other.Create, c.Replace + other.Replace, c.InPlace + other.InPlace, c.Delete + other.Delete}
}

func (c Counts) String() string {
	return fmt.Sprintf("%s to create, %d to replace, %d to change in place, %d to delete",
		text.Count(c.Create, "Machine"), c.Replace, c.InPlace, c.Delete)
}
