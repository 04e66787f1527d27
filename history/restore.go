package history

import (
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/util/json"
)

// Between says what going from one kept revision to another changes. Its
// AlsoChanged are those of every revision on the way, and are not in its Effect.
func (h *History) Between(from, to int64) (Difference, error) {
	kind, err := h.kind()
	if err != nil {
		return Difference{}, err
	}
	before, errFrom := h.stateAt(kind, from)
	after, errTo := h.stateAt(kind, to)
	if err := errors.Join(errFrom, errTo); err != nil {
		return Difference{}, err
	}
	before.bootstrap = nil
	d := compare(kind, before, after)
	for _, entry := range h.Revisions {
		if entry.Revision > min(from, to) && entry.Revision <= max(from, to) {
			d.AlsoChanged = append(d.AlsoChanged, entry.AlsoChanged...)
		}
	}
	slices.Sort(d.AlsoChanged)
	d.AlsoChanged = slices.Compact(d.AlsoChanged)
	return d, nil
}

// Apply makes the change in a decoded object. It leaves no empty object behind
// a field that it removes, since Cluster API's schemas refuse one.
func (c Change) Apply(object map[string]any) error {
	if len(c.Path) == 0 {
		return errors.New("the change has no path")
	}
	name := c.Path[0]
	if len(c.Path) == 1 {
		delete(object, name)
		if c.To == nil {
			return nil
		}
		var value any
		err := json.Unmarshal(c.To, &value)
		object[name] = value
		return err
	}
	child, ok := object[name].(map[string]any)
	if !ok {
		child = map[string]any{}
	}
	err := Change{Path: c.Path[1:], To: c.To}.Apply(child)
	if object[name] = child; len(child) == 0 {
		delete(object, name)
	}
	return err
}
