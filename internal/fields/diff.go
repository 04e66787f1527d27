// Package fields finds the fields in which two decoded objects differ.
package fields

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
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
		members, _ := n.Value.(map[string]any)
		n = Node{members[name], n.at.Member(members, name)}
	}
	return n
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

// Diff lists the leaves in which two values at a path differ, in order of field.
func Diff(path string, from, to Node) []Change {
	return diff(Change{Field: path, Indexed: path, From: from, To: to})
}

func diff(c Change) (changes []Change) {
	if reflect.DeepEqual(c.From.Value, c.To.Value) {
		return nil
	}
	before, isBranchBefore := c.From.children(c)
	after, isBranchAfter := c.To.children(c)
	if !isBranchBefore || !isBranchAfter {
		return []Change{c}
	}
	comesOrGoes := (c.From.Value == nil || c.To.Value == nil) && len(before)+len(after) > 1
	for _, field := range sets.List(sets.KeySet(before).Union(sets.KeySet(after))) {
		if comesOrGoes && strings.HasSuffix(field, "].name") {
			continue // The path has it already.
		}
		from, to := before[field], after[field]
		changes = append(changes, diff(Change{Field: field, Indexed: cmp.Or(to.indexed, from.indexed), From: from.Node, To: to.Node})...)
	}
	_, wasList := c.From.Value.([]any)
	if _, isList := c.To.Value.([]any); changes == nil && wasList && isList {
		c.Reordered = true
		return []Change{c}
	}
	return changes
}

type child struct {
	Node
	indexed string
}

var plainName = regexp.MustCompile(`^\w+$`)

// children returns what is directly below an object or a list, by field. Nil has nothing below it.
func (n Node) children(parent Change) (children map[string]child, isBranch bool) {
	children, path := map[string]child{}, parent.Field
	switch value := n.Value.(type) {
	case nil:
	case map[string]any:
		for name, member := range value {
			step := "[" + name + "]"
			if plainName.MatchString(name) && !strings.HasSuffix(path, ".labels") && !strings.HasSuffix(path, ".annotations") {
				step = "." + name
			}
			children[path+step] = child{Node{member, n.at.Member(value, name)}, parent.Indexed + "." + name}
		}
	case []any:
		for i, item := range value {
			at := n.at.Item(value, i)
			members, _ := item.(map[string]any)
			name, _ := members["name"].(string)
			if at.Member(members, "name").Judge(name) != secrets.Open {
				name = ""
			}
			field := path + "[" + name + "]"
			if _, taken := children[field]; taken || name == "" {
				field = fmt.Sprintf("%s[%s%d]", path, strings.TrimPrefix(name+" ", " "), i)
			}
			children[field] = child{Node{item, at}, fmt.Sprintf("%s[%d]", parent.Indexed, i)}
		}
	default:
		return nil, false
	}
	return children, true
}
