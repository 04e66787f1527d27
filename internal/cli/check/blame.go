package check

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/cli/check/manifest"
	"github.com/capiguard/capiguard/preflight"
)

// locate finds a field, or else the object. It takes nil.
func (g *given) locate(path ...string) *manifest.Location {
	if g != nil {
		if at, found := g.document.Locate(path...); found {
			return &at
		}
	}
	return g.location()
}

// locateDotted finds as much as it can of a path that skips the indices of lists.
func (g *given) locateDotted(dotted string) *manifest.Location {
	for path := strings.Split(dotted, "."); len(path) > 0; path = path[:len(path)-1] {
		if at, found := g.document.Locate(path...); found {
			return &at
		}
	}
	return g.location()
}

// field is a value in a document, as it was written.
type field struct {
	path  []string
	value any
}

func (f field) name() string { return f.path[len(f.path)-1] }

// fieldsUnder lists everything below a path of a document, in a fixed order.
func (g *given) fieldsUnder(root ...string) (fields []field) {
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
	if g != nil {
		walk(nil, g.document.Object.Object)
	}
	return fields
}

var pathPart = regexp.MustCompile(`\[([^\]]+)\]|([^.\[\]]+)`)

// endsLike counts the last parts that a path shares with one that a denial
// names. Providers often get the start of a path wrong, and never the end.
func (f field) endsLike(named string) (shared int) {
	for _, part := range slices.Backward(pathPart.FindAllStringSubmatch(named, -1)) {
		if shared == len(f.path) || f.path[len(f.path)-1-shared] != part[1]+part[2] {
			break
		}
		shared++
	}
	return shared
}

// mentionedIn reports whether words hold the field's name, if that could not be an ordinary word.
func (f field) mentionedIn(words string) bool {
	name := f.name()
	return (strings.ToLower(name) != name || strings.ContainsAny(name, "-/")) && strings.Contains(words, name) &&
		regexp.MustCompile(`(^|[^\w-])`+regexp.QuoteMeta(name)+`($|[^\w-])`).MatchString(words)
}

// blame finds the line that a finding is about: the field that it names, else the object.
func blame(f preflight.Finding, owner, template *given) *manifest.Location {
	if f.Cause == preflight.NotATemplate {
		return locateRef(owner, f)
	}
	type source struct {
		*given
		fields []field
	}
	sources := []source{{template, template.fieldsUnder("spec", "template")}}
	if owner != nil {
		machines := []string{"spec", capi.TemplateField(owner.Unstructured)}
		switch {
		case f.Role == preflight.Machine:
			version := field{path: []string{"spec", "version"}}
			sources = append(sources, source{owner, append(owner.fieldsUnder(machines...), version)})
		case f.Template.Name == "":
			sources = append(sources, source{owner, owner.fieldsUnder("spec", "kubeadmConfigSpec")})
		}
		sources = append(sources, source{owner, owner.fieldsUnder(append(machines, "metadata")...)})
	}
	for _, s := range sources {
		if path := bestMatch(s.fields, f); path != nil {
			return s.locate(path...)
		}
	}
	if template != nil {
		return template.location()
	}
	return owner.location()
}

func bestMatch(fields []field, f preflight.Finding) (best []string) {
	most := 0
	for _, candidate := range fields {
		for _, named := range f.Fields {
			// One shared part is enough only where the path has no more to go by.
			if shared := candidate.endsLike(named); shared > most && (shared > 1 || candidate.mentionedIn(named)) {
				best, most = candidate.path, shared
			}
		}
	}
	if i := slices.IndexFunc(fields, func(candidate field) bool { return candidate.mentionedIn(f.Detail) }); best == nil && i >= 0 {
		return fields[i].path
	}
	return best
}

// locateRef finds an owner's reference to a finding's template, in either API version.
func locateRef(owner *given, f preflight.Finding) *manifest.Location {
	for _, candidate := range owner.fieldsUnder("spec") {
		if ref, _ := candidate.value.(map[string]any); ref["kind"] == f.Template.Kind && ref["name"] == f.Template.Name {
			return owner.locate(append(candidate.path, "name")...)
		}
	}
	return owner.location()
}
