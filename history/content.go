package history

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/internal/keyed"
	"github.com/capiguard/capiguard/internal/kinds"
)

// listItem is an item of a keyed list, or with no name an object.
type listItem struct {
	path kinds.Path
	name string
}

// stateOfContent takes the fields of a Cluster, a ClusterClass or a template as they are
// stored. It keeps the replicas in tracked, where a removed pool has its own.
func stateOfContent(kind *kinds.Kind, fields map[string]any) state {
	s := state{normalized: only(fields, kind.Content.Path), replicas: map[listItem]any{}}
	s.tracked = encode(s.normalized)
	for _, path := range kind.Content.Scaled {
		parent, name := locate(s.normalized, path)
		members, _ := parent[name].(map[string]any)
		for _, item := range keyed.Order(members) {
			if pool, _ := members[item].(map[string]any); pool["replicas"] != nil {
				s.replicas[listItem{path, item}] = pool["replicas"]
				delete(pool, "replicas")
			}
		}
		if delete(members, "replicas"); len(members) == 0 {
			delete(parent, name)
		}
	}
	return s
}

// undoTarget is the state that undoing a change from s to next restores: s, with the
// replicas of each pool that next removes, without which that pool could not come back.
func (s state) undoTarget(next state) json.RawMessage {
	var fields map[string]any
	for pool, replicas := range s.replicas {
		if pools, _ := pool.path.In(next.normalized).(map[string]any); pools[pool.name] != nil {
			continue
		}
		if fields == nil {
			fields = runtime.DeepCopyJSON(s.normalized)
		}
		pool.path.In(fields).(map[string]any)[pool.name].(map[string]any)["replicas"] = replicas
	}
	if fields == nil {
		return s.tracked
	}
	return encode(fields)
}

func compareContent(kind *kinds.Kind, from, to state) (d Difference) {
	effect := Topology
	if kind.Content.Cloned {
		effect = NewMachinesOnly
	}
	// A state of which only a digest was kept differs in ways that we cannot name.
	if from.normalized == nil {
		return Difference{Effect: effect}
	}
	if !reflect.DeepEqual(from.normalized, to.normalized) {
		d = Difference{Effect: effect, Changes: keyedChanges(nil, from.normalized, to.normalized)}
	}
	for i := range d.Changes {
		d.Changes[i].Effect = effect
	}
	return d
}

// keyedChanges returns the leaves in which two stored values at path differ. An item that comes or goes is one change.
func keyedChanges(path []string, from, to any) (changes []Change) {
	if reflect.DeepEqual(from, to) {
		return nil
	}
	old, wasObject := from.(map[string]any)
	updated, isObject := to.(map[string]any)
	isItem := len(path) > 0 && keyed.IsItem(path[len(path)-1])
	comesOrGoes := !isItem && (from == nil || to == nil) && len(old)+len(updated) > 0
	if keyed.IsWrapped(old) || keyed.IsWrapped(updated) || !comesOrGoes && (!wasObject || !isObject) {
		return []Change{{Path: slices.Clone(path), From: encode(keyed.Decode(from)), To: encode(keyed.Decode(to))}}
	}
	inBoth := func(list map[string]any) []string {
		return slices.DeleteFunc(keyed.Order(list), func(name string) bool { return old[name] == nil || updated[name] == nil })
	}
	if before, after := inBoth(old), inBoth(updated); !slices.Equal(before, after) {
		changes = []Change{{Path: slices.Clone(path), From: encode(strings.Join(before, "")), To: encode(strings.Join(after, ""))}}
	}
	for _, name := range sets.List(sets.KeySet(old).Union(sets.KeySet(updated)).Delete(keyed.After)) {
		changes = append(changes, keyedChanges(append(path, name), old[name], updated[name])...)
	}
	return changes
}

// plain turns stored fields back into the shape that their object has.
func plain(fields json.RawMessage) (json.RawMessage, error) {
	object, err := decodeRecord(fields)
	return encode(object), err
}
