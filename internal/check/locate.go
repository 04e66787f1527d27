package check

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/preflight"
)

// field is a value in an object.
type field struct {
	path []string
	// text is set if the value is a string, and members if it is an object.
	text    string
	members map[string]any
}

func (f field) name() string { return f.path[len(f.path)-1] }

// fieldsUnder lists everything below a path of an object, in a fixed order.
func fieldsUnder(object *unstructured.Unstructured, root kinds.Path) (fields []field) {
	above := root.Names()
	var walk func(path []string, value any)
	walk = func(path []string, value any) {
		text, _ := value.(string)
		members, _ := value.(map[string]any)
		items, _ := value.([]any)
		if len(path) > len(above) {
			fields = append(fields, field{slices.Clone(path), text, members})
		} else if !slices.Equal(path, above[:len(path)]) {
			return
		}
		for _, name := range slices.Sorted(maps.Keys(members)) {
			walk(append(path, name), members[name])
		}
		for i, item := range items {
			walk(append(path, strconv.Itoa(i)), item)
		}
	}
	walk(nil, object.Object)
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

// mentions reports whether words hold a field's name or value, if that could not be an ordinary word.
func mentions(words, term string) bool {
	return (strings.ToLower(term) != term || strings.ContainsAny(term, "-/.")) && text.HoldsTerm(words, term)
}

// locate finds as much as it can of a path, or else the object. It is nil for an object that is not in the input.
func (in *inputObject) locate(path ...string) *finding.Location {
	if in == nil {
		return nil
	}
	return cmp.Or(in.locateBelow(0, path), new(in.document.Location()))
}

// locateField finds a field of v1beta2. A list of arguments there is a map in v1beta1.
func (in *inputObject) locateField(field kinds.Path) *finding.Location {
	path := splitPath(string(field))
	if last := len(path) - 1; in != nil && in.after != nil && last > 0 && in.locateBelow(last, path) == nil {
		items := graph.ItemsAt(in.after, kinds.Path(strings.Join(path[:last], ".")))
		if i, err := strconv.Atoi(path[last]); err == nil && i < len(items) {
			path[last] = graph.ValueAt[string](items[i], "name")
		}
	}
	return in.locate(path...)
}

// locateBelow finds the longest start of a path that has more than depth parts, or returns nil.
func (in *inputObject) locateBelow(depth int, path []string) *finding.Location {
	for ; len(path) > depth; path = path[:len(path)-1] {
		if at, found := in.document.Locate(path...); found {
			return &at
		}
	}
	return nil
}

// locateRef finds an owner's reference to a template, in either API version. It is nil for an owner that is not in the input.
func (in *inputObject) locateRef(template capi.Ref) *finding.Location {
	if in != nil {
		for _, f := range fieldsUnder(in.document.Object, "spec") {
			if f.members["kind"] == template.Kind && f.members["name"] == template.Name {
				return in.locate(append(f.path, "name")...)
			}
		}
	}
	return in.locate()
}

// locateInEntry finds the field of a Cluster's topology that a complaint about a rendered owner is about, or returns nil.
func (r *row) locateInEntry(f preflight.Finding) *finding.Location {
	if r.entry == "" {
		return nil
	}
	return locateDenied(f, cloneSource{r.source, r.entry, "spec"})
}

// cloneSource is a part of the input from which a clone gets fields.
type cloneSource struct {
	*inputObject
	// from is in the object, and to is where the clone has it.
	from, to kinds.Path
}

// blame finds the line that a finding on a clone is about: the field that it names, else the object.
// Owner and template are nil unless they are in the input.
func blame(f preflight.Finding, owner, template *inputObject) *finding.Location {
	if f.Cause == preflight.NotATemplate {
		return owner.locateRef(f.Template)
	}
	var sources []cloneSource
	if template != nil {
		sources = []cloneSource{{template, "spec.template.spec", "spec"}, {template, "spec.template.metadata", "metadata"}}
	}
	if owner != nil {
		kind := capi.KindOf(owner.Unstructured)
		if f.Role == preflight.Machine {
			sources = append(sources,
				cloneSource{owner, kind.MachineTemplate.Child("spec"), "spec"}, cloneSource{owner, kind.KubernetesVersion, "spec.version"})
		} else if f.Template.Name == "" && kind.InlineBootstrap != "" {
			sources = append(sources, cloneSource{owner, kind.InlineBootstrap, "spec"})
		}
		sources = append(sources, cloneSource{owner, kind.MachineTemplate.Child("metadata"), "metadata"})
	}
	return cmp.Or(locateDenied(f, sources...), template.locate(), owner.locate())
}

// locateDenied finds the field that a denial is about, by the surest means that works, or returns nil.
func locateDenied(f preflight.Finding, sources ...cloneSource) *finding.Location {
	for _, find := range []func(cloneSource, preflight.Finding) *finding.Location{byExactPath, byEndOfPath, byMention, byParent, byValue} {
		for _, source := range sources {
			if at := find(source, f); at != nil {
				return at
			}
		}
	}
	return nil
}

func byExactPath(s cloneSource, f preflight.Finding) (at *finding.Location) {
	for _, path := range s.translate(f.Fields) {
		at = cmp.Or(at, s.locateBelow(len(path)-1, path))
	}
	return at
}

func byEndOfPath(s cloneSource, f preflight.Finding) (best *finding.Location) {
	most := 0
	for _, candidate := range fieldsUnder(s.document.Object, s.from) {
		for _, named := range f.Fields {
			// One shared part is enough only where the path has no more to go by.
			if shared := candidate.sharedSuffix(named); shared > most && (shared > 1 || mentions(named, candidate.name())) {
				best, most = s.locate(candidate.path...), shared
			}
		}
	}
	return best
}

func byMention(s cloneSource, f preflight.Finding) *finding.Location {
	for _, candidate := range fieldsUnder(s.document.Object, s.from) {
		if mentions(f.Detail, candidate.name()) {
			return s.locate(candidate.path...)
		}
	}
	return nil
}

// byParent is for a field that is refused for not being set.
func byParent(s cloneSource, f preflight.Finding) (at *finding.Location) {
	for _, path := range s.translate(f.Fields) {
		at = cmp.Or(at, s.locateBelow(len(s.from.Names()), path))
	}
	return at
}

// byValue is for a denial that names no field, and repeats the value of just one.
func byValue(s cloneSource, f preflight.Finding) *finding.Location {
	quoted := slices.DeleteFunc(fieldsUnder(s.document.Object, s.from), func(other field) bool { return !mentions(f.Detail, other.text) })
	if len(quoted) != 1 {
		return nil
	}
	return s.locate(quoted[0].path...)
}

// translate turns those paths in a clone that come from the source into paths in the source.
func (s cloneSource) translate(inClone []string) (paths [][]string) {
	for _, path := range inClone {
		if names := splitPath(path); s.to.Covers(names) {
			paths = append(paths, append(s.from.Names(), names[len(s.to.Names()):]...))
		}
	}
	return paths
}
