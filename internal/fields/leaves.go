// Package fields finds the fields in which two decoded objects differ.
package fields

import (
	"reflect"
	"slices"
)

// Pair is what two decoded values have at one path. From and To are nil where the field is not set.
type Pair struct {
	Path     []string
	From, To any
}

// Leaves is the one differ. It lists where two values differ, in order of path. A list is a leaf,
// and so are the objects that enter refuses. Enter may be nil, and must copy a path to keep it.
func Leaves(from, to any, enter func(Pair) bool) []Pair {
	leaves := appendLeaves(nil, Pair{From: from, To: to}, enter)
	slices.SortFunc(leaves, func(a, b Pair) int { return slices.Compare(a.Path, b.Path) })
	return leaves
}

func appendLeaves(leaves []Pair, p Pair, enter func(Pair) bool) []Pair {
	before, wasObject := p.From.(map[string]any)
	after, isObject := p.To.(map[string]any)
	hasMembers := (wasObject || p.From == nil) && (isObject || p.To == nil) && len(before)+len(after) > 0
	if !hasMembers || enter != nil && !enter(p) {
		if reflect.DeepEqual(p.From, p.To) {
			return leaves
		}
		return append(leaves, Pair{slices.Clone(p.Path), p.From, p.To})
	}
	path := slices.Grow(p.Path, 1)
	for name, member := range before {
		leaves = appendLeaves(leaves, Pair{append(path, name), member, after[name]}, enter)
	}
	for name, member := range after {
		if _, seen := before[name]; !seen {
			leaves = appendLeaves(leaves, Pair{append(path, name), nil, member}, enter)
		}
	}
	return leaves
}
