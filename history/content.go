package history

import (
	"encoding/json"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/capiguard/capiguard/internal/fields"
	"github.com/capiguard/capiguard/internal/keyed"
	"github.com/capiguard/capiguard/internal/kinds"
)

// pool is an item of a list in a Cluster's topology.
type pool struct {
	list kinds.Path
	name string
}

// stateOfContent takes the fields of an object that is no owner as they are
// stored. It keeps the replicas in tracked, where a removed pool has its own.
func stateOfContent(kind *kinds.Kind, stored map[string]any) state {
	s := state{kind: kind, normalized: only(stored, kind.Content.Path), replicas: map[pool]any{}}
	for _, path := range kind.Content.Untracked {
		unstructured.RemoveNestedField(s.normalized, path.Names()...)
	}
	s.tracked = encode(s.normalized)
	for _, path := range kind.Content.Scaled {
		parent, name := locate(s.normalized, path)
		members, _ := parent[name].(map[string]any)
		for _, item := range keyed.Order(members) {
			if entry, _ := members[item].(map[string]any); entry["replicas"] != nil {
				s.replicas[pool{path, item}] = entry["replicas"]
				delete(entry, "replicas")
			}
		}
		delete(members, "replicas")
		if len(members) == 0 {
			delete(parent, name)
		}
	}
	return s
}

// undoTarget is the state that undoing a change from s to next restores: s, with the
// replicas of each pool that next removes, without which that pool could not come back.
func (s state) undoTarget(next state) json.RawMessage {
	var target map[string]any
	for pool, replicas := range s.replicas {
		if pools, _ := pool.list.In(next.normalized).(map[string]any); pools[pool.name] != nil {
			continue
		}
		if target == nil {
			target = runtime.DeepCopyJSON(s.normalized)
		}
		pool.list.In(target).(map[string]any)[pool.name].(map[string]any)["replicas"] = replicas
	}
	if target == nil {
		return s.tracked
	}
	return encode(target)
}

func compareContent(from, to state) Difference {
	d := Difference{Effect: Topology}
	if to.kind.Content.Cloned {
		d.Effect = NewMachinesOnly
	} else if to.kind.Content.Reconciled {
		d.Effect = InPlace
	}
	// A state of which only a digest was kept differs in ways that we cannot name.
	if from.normalized == nil {
		return d
	}
	d.Changes = keyedChanges(from.normalized, to.normalized, d.Effect)
	if d.Changes == nil {
		return Difference{}
	}
	for i, change := range d.Changes {
		if to.kind.Rolls(change.Path, to.normalized) { // A MachinePool's provider decides how.
			d.Changes[i].Effect, d.Effect = Rollout, Rollout
		}
	}
	return d
}

// keyedChanges compares two values in the stored form. An item that comes or goes is one change, and so is a list's order.
func keyedChanges(from, to any, effect Effect) (changes []Change) {
	leaves := fields.Leaves(from, to, func(p fields.Pair) bool {
		before, _ := p.From.(map[string]any)
		after, _ := p.To.(map[string]any)
		if was, is := orderAmong(before, after), orderAmong(after, before); was != is {
			changes = append(changes, Change{slices.Clone(p.Path), encode(was), encode(is), effect})
		}
		comesOrGoes := (p.From == nil || p.To == nil) && keyed.IsItem(p.Path[len(p.Path)-1])
		return !comesOrGoes && !keyed.IsWrapped(before) && !keyed.IsWrapped(after)
	})
	for _, leaf := range leaves {
		if leaf.Path[len(leaf.Path)-1] != keyed.After {
			changes = append(changes, Change{leaf.Path, encode(keyed.Decode(leaf.From)), encode(keyed.Decode(leaf.To)), effect})
		}
	}
	slices.SortFunc(changes, func(a, b Change) int { return slices.Compare(a.Path, b.Path) })
	return changes
}

// orderAmong spells the order in a keyed list of the items that another list has too.
func orderAmong(list, other map[string]any) string {
	return strings.Join(slices.DeleteFunc(keyed.Order(list), func(name string) bool { return other[name] == nil }), "")
}
