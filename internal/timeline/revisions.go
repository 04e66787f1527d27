package timeline

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Revision is an entry of an object's history, with what it changed.
type Revision struct {
	Object *Object
	history.Entry
	// Changes include those to an inline bootstrap configuration, if its values are kept.
	Changes []history.Change
	// Unkept are the fields of AlsoChanged whose values are not among Changes.
	Unkept []string
	// Lost says that its values cannot be rebuilt.
	Lost bool
	// CausedBy is the person's change that led the topology controller to make this one, or nil.
	CausedBy *Revision
}

// Revisions lists an object's history, the oldest first.
func (o *Object) Revisions() (revisions []*Revision, _ error) {
	if o.Err != nil {
		return nil, o.Err
	}
	changes, err := o.History.Changes()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", o.Short(), err)
	}
	lost := false
	for _, entry := range o.History.Revisions {
		r := &Revision{Object: o, Entry: entry, Changes: changes[entry.Revision], Unkept: entry.AlsoChanged, Lost: lost}
		if slices.ContainsFunc(entry.AlsoChanged, o.IsBootstrap) {
			if bootstrap, err := o.History.BootstrapChanges(entry.Revision-1, entry.Revision); err == nil && bootstrap != nil {
				for _, change := range bootstrap {
					change.Effect = entry.Effect
					r.Changes = append(r.Changes, change)
				}
				r.Unkept = slices.DeleteFunc(slices.Clone(r.Unkept), o.IsBootstrap)
			}
		}
		revisions, lost = append(revisions, r), lost || entry.PriorLost
	}
	slices.Reverse(revisions)
	return revisions, nil
}

// IsBootstrap reports whether a field is part of an owner's inline bootstrap configuration.
func (o *Object) IsBootstrap(field string) bool {
	return o.Kind().Has(kinds.Path(field).Names(), kinds.Secret)
}

// IsBetween reports whether a revision was, or may have been, made after since and no later than until. Either may be zero.
func (r *Revision) IsBetween(since, until time.Time) bool {
	return (since.IsZero() || r.Time.After(since) || r.isPending()) && (until.IsZero() || !r.Time.After(until))
}

// isPending is for a change that only this reader has noticed so far.
func (r *Revision) isPending() bool { return r.Time.IsZero() && r.Unobserved }

// byTime puts the state in which an object was found first, and a change that is not on record yet last. Neither has a time.
func byTime(a, b *Revision) int {
	rank := func(r *Revision) int {
		if r.isPending() {
			return 1
		}
		return 0
	}
	return cmp.Or(rank(a)-rank(b), a.Time.Compare(b.Time))
}

// Revisions lists those of all the objects, the oldest first, with each that the topology controller
// made after its cause. One object's trouble does not hide the rest: it is among problems.
func (c *Cluster) Revisions() (all []*Revision, problems []error) {
	if !c.Itself.hasTopology() {
		all, _ = c.Itself.Timeline() // It has no history, but may have been deleted.
	}
	for _, o := range c.Objects() {
		revisions, err := o.Timeline()
		all = append(all, revisions...)
		if err != nil {
			problems = append(problems, err)
		}
	}
	slices.SortStableFunc(all, byTime)
	for i, r := range all {
		if r.Manager == capi.TopologyManager {
			r.CausedBy = causeOf(r, all[:i])
		}
	}
	return underCauses(all), problems
}

// underCauses moves each revision behind its cause, if that is in the list.
func underCauses(revisions []*Revision) (ordered []*Revision) {
	type identity struct {
		object   types.UID
		revision int64
	}
	identify := func(r *Revision) identity { return identity{r.Object.GetUID(), r.Revision} }
	listed, effects := sets.New[identity](), map[identity][]*Revision{}
	for _, r := range revisions {
		listed.Insert(identify(r))
		if r.CausedBy != nil {
			effects[identify(r.CausedBy)] = append(effects[identify(r.CausedBy)], r)
		}
	}
	for _, r := range revisions {
		if r.CausedBy == nil || !listed.Has(identify(r.CausedBy)) {
			ordered = append(append(ordered, r), effects[identify(r)]...)
		}
	}
	return ordered
}
