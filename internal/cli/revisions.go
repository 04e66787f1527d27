package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/secrets"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/internal/timeline"
)

// revision is an entry of a history as -o json prints it.
type revision struct {
	Kind        string         `json:"kind"`
	Namespace   string         `json:"namespace"`
	Name        string         `json:"name"`
	Revision    int64          `json:"revision"`
	Time        time.Time      `json:"time,omitzero"`
	User        string         `json:"user,omitempty"`
	Manager     string         `json:"manager,omitempty"`
	Cause       string         `json:"cause,omitempty"`
	Effect      history.Effect `json:"effect"`
	Unobserved  bool           `json:"unobserved,omitempty"`
	Changes     []change       `json:"changes,omitempty"`
	AlsoChanged []string       `json:"alsoChanged,omitempty"`
	// Swaps say how each template that the object now refers to differs from the one before.
	Swaps []swap `json:"swaps,omitempty"`
	// Cluster is set in the history of a cluster or of a fleet. An object that clusters share has the first.
	Cluster string `json:"cluster,omitempty"`
	// CausedBy is the change that led the topology controller to make this one. Cause is then that one's.
	CausedBy *cause `json:"causedBy,omitempty"`
	// ValuesLost says that the revision cannot be rebuilt.
	ValuesLost bool `json:"valuesLost,omitempty"`
	// Fields are all the tracked ones, and are given for a single revision.
	Fields json.RawMessage `json:"fields,omitempty"`

	source *timeline.Revision
}

type cause struct {
	Kind     string `json:"kind"`
	Name     string `json:"name"`
	Revision int64  `json:"revision"`
	User     string `json:"user,omitempty"`
}

type swap struct {
	Kind    string   `json:"kind"`
	From    string   `json:"from"`
	To      string   `json:"to"`
	Changes []change `json:"changes"`
}

type change struct {
	Field string `json:"field"`
	history.Change
}

// printable hides the secrets of some changes.
func printable(changes []history.Change) (shown []change) {
	for _, c := range changes {
		c.From, c.To = masked(nil, c.From), masked(c.From, c.To)
		c.Path = slices.Clone(c.Path)
		for i, name := range c.Path {
			c.Path[i] = secrets.Mask("", name) // A list's item can go by a secret.
		}
		shown = append(shown, change{c.Field(), c})
	}
	return shown
}

func revisionOf(e *timeline.Revision, cluster string, swaps []timeline.SwapChanges) revision {
	r := revision{
		Kind: e.Object.GetKind(), Namespace: e.Object.GetNamespace(), Name: e.Object.GetName(), Cluster: cluster, source: e,
		Revision: e.Revision, Time: e.Time, User: e.User, Manager: e.Manager, Cause: e.Cause,
		Effect: e.Effect, Unobserved: e.Unobserved, Changes: printable(e.Changes), AlsoChanged: e.AlsoChanged, ValuesLost: e.Lost,
	}
	for _, s := range swaps {
		r.Swaps = append(r.Swaps, swap{s.To.Kind, s.From.Name, s.To.Name, printable(s.Changes)})
	}
	if by := e.CausedBy; by != nil {
		r.CausedBy, r.Cause = &cause{by.Object.GetKind(), by.Object.GetName(), by.Revision, by.User}, cmp.Or(r.Cause, by.Cause)
	}
	return r
}

// breadth is how much a list of revisions takes in. Its value is the first column that the list needs.
type breadth int

const (
	manyClusters breadth = 0
	oneCluster   breadth = 2
	oneObject    breadth = 3
)

func revisionTable(revisions []revision, of breadth, wide bool) [][]string {
	const maxCause = 60
	rows := [][]string{{"NAMESPACE", "CLUSTER", "OBJECT", "REVISION", "AGE", "TIME", "USER", "MANAGER", "EFFECT", "CAUSE", "CHANGED"}}
	for _, r := range revisions {
		age, object, number, user := "<unknown>", r.source.Object.Short(), fmt.Sprint(r.Revision), r.who()
		if r.Effect == timeline.Deleted {
			number = "-"
		}
		if !r.Time.IsZero() {
			age = duration.HumanDuration(time.Since(r.Time))
		}
		if r.CausedBy != nil {
			object, user = "└─"+object, "topology, for "+cmp.Or(r.CausedBy.User, "<unknown>")
		}
		if !wide {
			r.Cause = text.Clip(r.Cause, maxCause)
		}
		rows = append(rows, []string{
			r.Namespace, orNone(r.Cluster), object, number, age, r.when(), user,
			orNone(r.Manager), string(r.Effect), orNone(r.Cause), orNone(r.changed(wide, of != oneObject)),
		})
	}
	for i, row := range rows {
		if !wide {
			row = slices.Concat(row[:5], row[6:7], row[8:]) // TIME and MANAGER go.
		}
		rows[i] = row[of:]
	}
	return rows
}

func (r revision) when() string {
	if r.Time.IsZero() {
		return "<unknown>"
	}
	return r.Time.Format(time.RFC3339)
}

func (r revision) who() string {
	if r.Unobserved {
		return "<unobserved>"
	}
	return cmp.Or(r.User, "<unknown>")
}

// shortField leaves out the part of a field's path that says nothing in a table.
func (r revision) shortField(field string) string {
	kind := r.source.Object.Kind()
	template := cmp.Or(kind.MachineTemplate, kind.Content.Path)
	for _, prefix := range []kinds.Path{template.Child("spec"), template.Child("metadata"), kind.Content.Path, "spec"} {
		if short, found := strings.CutPrefix(field, string(prefix)+"."); found {
			return short
		}
	}
	return field
}

// changed names what a revision changed: all of it if wide, or else the
// first few. What replaces Machines comes first, so that it is never cut off.
func (r revision) changed(wide, withValues bool) string {
	const few, maxValue = 3, 80
	var fields, inPlace []string
	if r.ValuesLost || r.source.PriorLost {
		fields = append(fields, "<values lost>")
	}
	for _, field := range r.source.Unkept {
		fields = append(fields, r.shortField(field))
	}
	describe := func(field string, c change) string {
		if wide {
			return field + ": " + c.values(math.MaxInt)
		} else if withValues {
			return field + ": " + c.values(maxValue)
		}
		return field
	}
	for _, swap := range r.Swaps {
		for _, c := range swap.Changes {
			fields = append(fields, describe(strings.TrimPrefix(c.Field, "spec.template.spec."), c))
		}
	}
	for _, c := range r.Changes {
		field := describe(r.shortField(c.Field), c)
		if c.Effect == history.Rollout {
			fields = append(fields, field)
		} else {
			inPlace = append(inPlace, field)
		}
	}
	fields = append(fields, inPlace...)
	if !wide && len(fields) > few {
		fields = append(fields[:few], fmt.Sprintf("+%d more", len(fields)-few))
	}
	return strings.Join(fields, ", ")
}

func (c change) values(limit int) string {
	show := func(value json.RawMessage) string {
		var plain string
		if json.Unmarshal(value, &plain) == nil && plain != "" {
			return text.Clip(plain, limit)
		}
		// The field has the name of an argument or a variable already.
		var item map[string]json.RawMessage
		if json.Unmarshal(value, &item) == nil && len(item) == 2 && item["name"] != nil && item["value"] != nil {
			value = bytes.Trim(item["value"], `"`)
		}
		return text.Clip(orNone(string(value)), limit)
	}
	return show(c.From) + " -> " + show(c.To)
}
