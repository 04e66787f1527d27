package fields

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/secrets"
)

// Node is a value of an object, with what the classifier of secrets needs to know of its place.
type Node struct {
	// Value is nil where the field is not set.
	Value any
	at    secrets.Place
}

// At leads from the top of a decoded object, which may be nil, to a field.
func At(object map[string]any, path kinds.Path) Node {
	n := Node{object, secrets.Top(object)}
	for _, name := range path.Names() {
		n = n.member(name)
	}
	return n
}

func (n Node) member(name string) Node {
	members, _ := n.Value.(map[string]any)
	return Node{members[name], n.at.Member(members, name)}
}

// Class says who may see the value. An object or a list may hold anything.
func (n Node) Class() secrets.Class {
	switch n.Value.(type) {
	case map[string]any, []any:
		return secrets.Secret
	default:
		return n.at.Judge(n.Value)
	}
}

// Change is one leaf that differs.
type Change struct {
	// Field is the path as a reader wants it, with a list's item by its name if it has one: spec.users[ops].shell.
	Field string
	// Indexed is the same path with each item by its index, as a manifest has it.
	Indexed  string
	From, To Node
	// Reordered says that Field is a list whose items differ only in their order.
	Reordered bool
}

// Diff is [Leaves] for a reader: it goes into lists too, and is in order of field.
func Diff(path string, from, to Node) []Change {
	return Change{Field: path, Indexed: path, From: from, To: to}.diff()
}

var plainName = regexp.MustCompile(`^\w+$`)

func (c Change) diff() (changes []Change) {
	var leaves []Change
	for _, pair := range Leaves(c.From.Value, c.To.Value, nil) {
		leaf := c
		for _, name := range pair.Path {
			step := "[" + name + "]"
			if plainName.MatchString(name) && !strings.HasSuffix(leaf.Field, ".labels") && !strings.HasSuffix(leaf.Field, ".annotations") {
				step = "." + name
			}
			leaf = Change{Field: leaf.Field + step, Indexed: leaf.Indexed + "." + name, From: leaf.From.member(name), To: leaf.To.member(name)}
		}
		leaves = append(leaves, leaf)
	}
	slices.SortFunc(leaves, func(a, b Change) int { return cmp.Compare(a.Field, b.Field) })
	for _, leaf := range leaves {
		changes = append(changes, leaf.diffItems()...)
	}
	return changes
}

// diffItems pairs the items of two lists. It takes an empty list or object for one that is not set.
func (c Change) diffItems() (changes []Change) {
	before, wasList := c.From.items()
	after, isList := c.To.items()
	if !wasList || !isList {
		return []Change{c}
	}
	for _, step := range sets.List(sets.KeySet(before).Union(sets.KeySet(after))) {
		from, to, field := before[step], after[step], c.Field+step
		below := Change{Field: field, Indexed: c.Indexed + cmp.Or(to.index, from.index), From: from.Node, To: to.Node}.diff()
		// The path already has the name of an item that comes or goes.
		if len(below) > 1 && (from.Value == nil || to.Value == nil) {
			below = slices.DeleteFunc(below, func(leaf Change) bool { return leaf.Field == field+".name" })
		}
		changes = append(changes, below...)
	}
	if changes == nil && len(before) > 0 && len(after) > 0 {
		c.Reordered = true
		return []Change{c}
	}
	return changes
}

type item struct {
	Node
	index string
}

// items has those of a list by their step in a field: by name, unless that is missing, taken or may be a secret.
func (n Node) items() (items map[string]item, isList bool) {
	list, isList := n.Value.([]any)
	items = map[string]item{}
	for i, value := range list {
		node := Node{value, n.at.Item(list, i)}
		name, _ := node.member("name").Value.(string)
		if node.member("name").Class() != secrets.Open {
			name = ""
		}
		step := "[" + name + "]"
		if _, taken := items[step]; taken || name == "" {
			step = "[" + strings.TrimPrefix(fmt.Sprint(name, " ", i), " ") + "]"
		}
		items[step] = item{node, fmt.Sprintf("[%d]", i)}
	}
	members, isObject := n.Value.(map[string]any)
	return items, isList || n.Value == nil || isObject && len(members) == 0
}
