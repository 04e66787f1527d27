package report

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/capiguard/capiguard/internal/text"
)

// Change is what applying the input does to an owner that is live.
type Change struct {
	Action Action `json:"action,omitempty"`
	// Effect is None, InPlace or Rollout.
	Effect string   `json:"effect"`
	Fields []string `json:"fields,omitempty"`
	// Machines is how many become out of date. It is nil if they could not be counted.
	Machines *int `json:"machines,omitempty"`
	// Scale is set if the input asks for another number of replicas.
	Scale *Scale `json:"scale,omitempty"`
	// Values are the fields that differ, in the owner and in its templates.
	Values []Value `json:"values,omitempty"`
}

// Action is what happens to an object itself.
type Action string

// The actions.
const (
	Create Action = "Create"
	Update Action = "Update"
	Delete Action = "Delete"
)

// Value is one field that differs. From and To are JSON, or empty where the field is not set.
type Value struct {
	// Kind is the template's, or empty for a field of the object itself.
	Kind  string `json:"kind,omitempty"`
	Field string `json:"field"`
	From  string `json:"from,omitempty"`
	To    string `json:"to,omitempty"`
}

func (v Value) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s %s: %s -> %s", v.Kind, v.Field, cmp.Or(v.From, "(not set)"), cmp.Or(v.To, "(not set)")))
}

// Scale is a change in the number of replicas.
type Scale struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

// Matters reports whether anything happens. It is false for nil.
func (c *Change) Matters() bool { return c != nil && (c.Effect != "None" || c.Scale != nil) }

// Rolls reports whether a rollout starts. It is false for nil.
func (c *Change) Rolls() bool { return c != nil && c.Effect == "Rollout" }

// Deletes reports whether the object is deleted. It is false for nil.
func (c *Change) Deletes() bool { return c != nil && c.Action == Delete }

// Details are the lines that go beneath the one that String gives. It takes nil.
func (c *Change) Details() (lines []string) {
	if c == nil {
		return nil
	}
	for _, value := range c.Values {
		lines = append(lines, value.String())
	}
	return lines
}

func (c Change) String() string {
	if c.Scale == nil {
		return c.effect()
	}
	scales := fmt.Sprintf("scales from %d to %d", c.Scale.From, c.Scale.To)
	if c.Effect == "None" {
		return scales
	}
	return scales + ", and " + c.effect()
}

func (c Change) effect() string {
	fields := strings.Join(c.Fields, ", ")
	switch {
	case c.Effect == "None":
		return "no change to its machines"
	case c.Effect == "InPlace":
		return "changes in place: " + fields
	case c.Machines == nil:
		return "rolls out, and its Machines become out of date: " + fields
	default:
		return "rolls out, with " + text.Count(*c.Machines, "Machine") + " out of date: " + fields
	}
}

// Totals sum up a plan, in Machines.
type Totals struct {
	Create  int `json:"create"`
	Replace int `json:"replace"`
	InPlace int `json:"inPlace"`
	Delete  int `json:"delete"`
}

func (t Totals) String() string {
	return fmt.Sprintf("Plan: %s to create, %d to replace, %d to change in place, %d to delete.", text.Count(t.Create, "Machine"), t.Replace, t.InPlace, t.Delete)
}
