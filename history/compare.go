package history

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/capiguard/capiguard/internal/keyed"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/secrets"
)

// Change is one tracked field that differs. In an owner, a list counts as one field.
// Elsewhere the path can lead into a list, by a step such as "[pool-a]", and [Change.Apply] does not follow that.
type Change struct {
	// Path leads from the top of the object to the field.
	Path []string `json:"path"`
	// From and To are nil where the field is not set. They hold a stand-in for each secret.
	From   json.RawMessage `json:"from,omitempty"`
	To     json.RawMessage `json:"to,omitempty"`
	Effect Effect          `json:"effect"`
}

// Field is the path as Kubernetes writes it: spec.template.metadata.labels[pool].
func (c Change) Field() string {
	var field strings.Builder
	for i, name := range c.Path {
		switch {
		case i > 0 && i == len(c.Path)-1 && isMapOfStrings(c.Path[i-1]):
			field.WriteString("[" + name + "]")
		case i == 0, keyed.IsItem(name):
			field.WriteString(name)
		default:
			field.WriteString("." + name)
		}
	}
	return secrets.Mask("", field.String())
}

func isMapOfStrings(name string) bool { return name == "labels" || name == "annotations" }

// Difference is what lies between two states of an owner.
type Difference struct {
	// Effect is empty if the states are one revision.
	Effect Effect `json:"effect,omitempty"`
	// Changes are in order of path.
	Changes []Change `json:"changes,omitempty"`
	// AlsoChanged names the changed fields whose values are not among Changes.
	AlsoChanged []string `json:"alsoChanged,omitempty"`
}

// Compare says what changing an owner from before to after would do.
func Compare(before, after []byte) (Difference, error) {
	from, errFrom := decodeObject(before)
	to, errTo := decodeObject(after)
	if err := errors.Join(errFrom, errTo); err != nil {
		return Difference{}, err
	}
	if from.kind.GroupVersionKind != to.kind.GroupVersionKind {
		return Difference{}, fmt.Errorf("cannot compare a %s with a %s", from.Kind, to.Kind)
	}
	return compare(to.kind, from.state, to.state), nil
}

func compare(kind *kinds.Kind, from, to state) Difference {
	if !kind.IsOwner() {
		return compareContent(kind, from, to)
	}
	d, rolls := Difference{Changes: changesBelow(nil, from.normalized, to.normalized)}, false
	slices.SortFunc(d.Changes, func(a, b Change) int { return slices.Compare(a.Path, b.Path) })
	for i, change := range d.Changes {
		d.Changes[i].Effect = InPlace
		if kind.Rolls(change.Path, to.normalized) {
			d.Changes[i].Effect, rolls = Rollout, true
		} else if kind.Has(change.Path, kinds.NewMachinesOnly) {
			d.Changes[i].Effect = NewMachinesOnly
		}
	}
	changed, replacesMachines := compareBootstrap(kind, from, to)
	d.AlsoChanged, rolls = changed, rolls || replacesMachines
	if from.rolloutAfter != to.rolloutAfter {
		d.AlsoChanged, rolls = append(d.AlsoChanged, string(kind.RolloutAfter)), rolls || to.rolloutAfter != ""
	}
	switch {
	case rolls:
		d.Effect = Rollout
	case slices.ContainsFunc(d.Changes, func(c Change) bool { return c.Effect == NewMachinesOnly }):
		d.Effect = NewMachinesOnly
	case len(d.Changes)+len(d.AlsoChanged) > 0:
		d.Effect = InPlace
	}
	return d
}

// changesBelow returns the leaves in which two values at path differ.
func changesBelow(path []string, from, to any) (changes []Change) {
	old, wasObject := from.(map[string]any)
	updated, isObject := to.(map[string]any)
	if (wasObject || from == nil) && (isObject || to == nil) && len(old)+len(updated) > 0 {
		for name, value := range old {
			changes = append(changes, changesBelow(append(path, name), value, updated[name])...)
		}
		for name, value := range updated {
			if _, seen := old[name]; !seen {
				changes = append(changes, changesBelow(append(path, name), nil, value)...)
			}
		}
	} else if !reflect.DeepEqual(from, to) {
		changes = []Change{{Path: slices.Clone(path), From: encode(from), To: encode(to)}}
	}
	return changes
}
