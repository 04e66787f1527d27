package history

import (
	"errors"
	"fmt"
	"slices"

	"github.com/capiguard/capiguard/internal/fields"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Difference is what lies between two states of an owner.
type Difference struct {
	// Effect is empty if the states are one revision.
	Effect Effect `json:"effect,omitempty"`
	// Changes are in order of path.
	Changes []Change `json:"changes,omitempty"`
	// AlsoChanged names the changed fields whose values are not among Changes.
	AlsoChanged []string `json:"alsoChanged,omitempty"`
}

// raise gives a difference an effect, unless it has one that does more to Machines.
func (d *Difference) raise(effect Effect) {
	order := []Effect{InPlace, NewMachinesOnly, Rollout}
	if slices.Index(order, effect) > slices.Index(order, d.Effect) {
		d.Effect = effect
	}
}

// note adds a field to AlsoChanged.
func (d *Difference) note(field kinds.Path, rolls bool) {
	d.AlsoChanged = append(d.AlsoChanged, string(field))
	d.raise(InPlace)
	if rolls {
		d.raise(Rollout)
	}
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
	return compare(from.state, to.state), nil
}

// Between says what going from one kept revision to another changes. Its
// AlsoChanged are those of every revision on the way, and are not in its Effect.
func (h *History) Between(from, to int64) (Difference, error) {
	before, errFrom := h.stateAt(from)
	after, errTo := h.stateAt(to)
	if err := errors.Join(errFrom, errTo); err != nil {
		return Difference{}, err
	}
	before.bootstrap = nil
	d := compare(before, after)
	for _, entry := range h.Revisions {
		if entry.Revision > min(from, to) && entry.Revision <= max(from, to) {
			d.AlsoChanged = append(d.AlsoChanged, entry.AlsoChanged...)
		}
	}
	slices.Sort(d.AlsoChanged)
	d.AlsoChanged = slices.Compact(d.AlsoChanged)
	return d, nil
}

func compare(from, to state) (d Difference) {
	if !to.kind.IsOwner() {
		return compareContent(from, to)
	}
	for _, leaf := range fields.Leaves(from.normalized, to.normalized, nil) {
		effect := InPlace
		if to.kind.Rolls(leaf.Path, to.normalized) {
			effect = Rollout
		} else if to.kind.Has(leaf.Path, kinds.NewMachinesOnly) {
			effect = NewMachinesOnly
		}
		d.Changes = append(d.Changes, Change{leaf.Path, encode(leaf.From), encode(leaf.To), effect})
		d.raise(effect)
	}
	d.compareBootstrap(from, to)
	if from.rolloutAfter != to.rolloutAfter {
		d.note(to.kind.RolloutAfter, to.rolloutAfter != "")
	}
	return d
}
