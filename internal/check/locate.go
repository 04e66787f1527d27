package check

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/text"
)

// locate finds a field, or else the object. It takes nil.
func (in *inputObject) locate(path ...string) *finding.Location {
	if in != nil {
		if at, found := in.document.Locate(path...); found {
			return &at
		}
	}
	return in.location()
}

// locateDotted finds as much as it can of a path. It takes nil.
func (in *inputObject) locateDotted(dotted string) *finding.Location {
	for path := splitPath(dotted); in != nil && len(path) > 0; path = path[:len(path)-1] {
		if at, found := in.document.Locate(path...); found {
			return &at
		}
	}
	return in.location()
}

// field is a value in a document, as it was written.
type field struct {
	path  []string
	value any
}

func (f field) name() string { return f.path[len(f.path)-1] }

// fieldsUnder lists everything below a path of a document, in a fixed order.
func (in *inputObject) fieldsUnder(root ...string) (fields []field) {
	var walk func(path []string, value any)
	walk = func(path []string, value any) {
		if shared := min(len(path), len(root)); !slices.Equal(path[:shared], root[:shared]) {
			return
		}
		if len(path) > len(root) {
			fields = append(fields, field{slices.Clone(path), value})
		}
		switch value := value.(type) {
		case map[string]any:
			for _, name := range slices.Sorted(maps.Keys(value)) {
				walk(append(path, name), value[name])
			}
		case []any:
			for i, item := range value {
				walk(append(path, fmt.Sprint(i)), item)
			}
		}
	}
	if in != nil {
		walk(nil, in.document.Object.Object)
	}
	return fields
}

var pathPart = regexp.MustCompile(`\[([^\]]+)\]|([^.\[\]]+)`)

// splitPath reads a path as Kubernetes spells it: spec.files[0].path, metadata.labels[a.b/c].
func splitPath(path string) (names []string) {
	for _, part := range pathPart.FindAllStringSubmatch(path, -1) {
		names = append(names, part[1]+part[2])
	}
	return names
}

// sharedSuffix counts the last parts that a path shares with one that a denial
// names. Providers often get the start of a path wrong, and never the end.
func (f field) sharedSuffix(named string) (shared int) {
	for _, name := range slices.Backward(splitPath(named)) {
		if shared == len(f.path) || f.path[len(f.path)-1-shared] != name {
			break
		}
		shared++
	}
	return shared
}

// mentionedIn reports whether words hold the field's name, if that could not be an ordinary word.
func (f field) mentionedIn(words string) bool { return holdsTerm(words, f.name()) }

// valueQuotedIn does the same for its value.
func (f field) valueQuotedIn(words string) bool {
	value, _ := f.value.(string)
	return holdsTerm(words, value)
}

func holdsTerm(words, term string) bool {
	return (strings.ToLower(term) != term || strings.ContainsAny(term, "-/.")) && text.HoldsTerm(words, term)
}
