package check

import (
	"fmt"
	"reflect"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/apply"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/internal/secrets"
)

// node is a value of an object, with what the classifier needs to know of its place.
type node struct {
	value any
	at    secrets.Place
}

// nodeAt leads from the top of an object to a field.
func nodeAt(object *unstructured.Unstructured, path kinds.Path) node {
	n := node{object.Object, secrets.Top(object.Object)}
	for _, name := range path.Names() {
		members, _ := n.value.(map[string]any)
		n = node{members[name], n.at.Member(members, name)}
	}
	return n
}

// differingSpecs is differingValues for the specs of two objects.
func differingSpecs(from, to *unstructured.Unstructured) []report.Value {
	return differingValues("spec", nodeAt(from, "spec"), nodeAt(to, "spec"))
}

// differingValues lists the leaves in which two decoded values differ. An item of a
// list goes by its name if the list's items have names, and by its index otherwise.
func differingValues(path string, from, to node) (values []report.Value) {
	if reflect.DeepEqual(from.value, to.value) {
		return nil
	}
	before, isBranchBefore := from.children(path)
	after, isBranchAfter := to.children(path)
	if !isBranchBefore || !isBranchAfter {
		return []report.Value{{Field: path, Before: from.side(), After: to.side()}}
	}
	comesOrGoes := (from.value == nil || to.value == nil) && len(before)+len(after) > 1
	for _, child := range sets.List(sets.KeySet(before).Union(sets.KeySet(after))) {
		if comesOrGoes && strings.HasSuffix(child, "].name") {
			continue // The path has it already.
		}
		values = append(values, differingValues(child, before[child], after[child])...)
	}
	_, wasList := from.value.([]any)
	if _, isList := to.value.([]any); values == nil && wasList && isList {
		return []report.Value{{Field: path, Before: report.Side{Value: report.Note("(one order)")}, After: report.Side{Value: report.Note("(another)")}}}
	}
	return values
}

func (n node) side() report.Side {
	switch n.value.(type) {
	case map[string]any, []any:
		return report.Side{Value: n.value, Class: secrets.Secret}
	default:
		return report.Side{Value: n.value, Class: n.at.Judge(n.value)}
	}
}

var plainName = regexp.MustCompile(`^\w+$`)

// children returns what is directly below an object or a list, by path. Nil has nothing below it.
func (n node) children(path string) (children map[string]node, isBranch bool) {
	children = map[string]node{}
	switch value := n.value.(type) {
	case nil:
	case map[string]any:
		for name, member := range value {
			key := path + "[" + name + "]"
			if plainName.MatchString(name) && !strings.HasSuffix(path, ".labels") && !strings.HasSuffix(path, ".annotations") {
				key = path + "." + name
			}
			children[key] = node{member, n.at.Member(value, name)}
		}
	case []any:
		for i, item := range value {
			at := n.at.Item(value, i)
			members, _ := item.(map[string]any)
			name, _ := members["name"].(string)
			if at.Member(members, "name").Judge(name) != secrets.Open {
				name = ""
			}
			key := path + "[" + name + "]"
			if _, taken := children[key]; taken || name == "" {
				key = fmt.Sprintf("%s[%s%d]", path, strings.TrimPrefix(name+" ", " "), i)
			}
			children[key] = node{item, at}
		}
	default:
		return nil, false
	}
	return children, true
}

// changedValues are the labels, annotations and fields of the spec in which two objects differ.
func changedValues(before, after *unstructured.Unstructured) []report.Value {
	metadata := func(object *unstructured.Unstructured) node {
		written := apply.Content(object)
		for _, key := range []string{
			corev1.LastAppliedConfigAnnotation, "cluster.x-k8s.io/conversion-data",
			history.Annotation, history.RevisionAnnotation, history.BootstrapAnnotation,
		} {
			unstructured.RemoveNestedField(written.Object, "metadata", "annotations", key)
		}
		unstructured.RemoveNestedField(written.Object, "metadata", "namespace")
		return nodeAt(written, "metadata")
	}
	return append(differingSpecs(before, after), differingValues("metadata", metadata(before), metadata(after))...)
}

// fieldsOf names the first few values.
func fieldsOf(values []report.Value) (fields []string) {
	const most = 5
	for i, value := range values {
		if i == most {
			return append(fields, fmt.Sprintf("and %d more", len(values)-i))
		}
		fields = append(fields, value.Field)
	}
	return fields
}
