package check

import (
	"cmp"
	"slices"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/preflight"
)

// cloneSource is a part of the input from which a clone gets fields.
type cloneSource struct {
	object *inputObject
	// from is in the object, and to is where the clone has it.
	from, to kinds.Path
}

// sourcesOf lists where the clone of a finding comes from. Owner and template are nil unless they are in the input.
func sourcesOf(f preflight.Finding, owner, template *inputObject) (sources []cloneSource) {
	if template != nil {
		sources = append(sources, cloneSource{template, "spec.template.spec", "spec"}, cloneSource{template, "spec.template.metadata", "metadata"})
	}
	if owner == nil {
		return sources
	}
	kind := capi.KindOf(owner.Unstructured)
	switch {
	case f.Role == preflight.Machine:
		sources = append(sources, cloneSource{owner, kind.MachineTemplate.Child("spec"), "spec"}, cloneSource{owner, kind.KubernetesVersion, "spec.version"})
	case f.Template.Name == "" && kind.InlineBootstrap != "":
		sources = append(sources, cloneSource{owner, kind.InlineBootstrap, "spec"})
	}
	return append(sources, cloneSource{owner, kind.MachineTemplate.Child("metadata"), "metadata"})
}

// blame finds the line that a finding is about: the field that it names, else the object.
func blame(f preflight.Finding, owner, template *inputObject) *finding.Location {
	if f.Cause == preflight.NotATemplate {
		return locateRef(owner, f)
	}
	return cmp.Or(locateDenied(sourcesOf(f, owner, template), f), template.location(), owner.location())
}

// locateDenied finds the field that a denial is about, by the surest means that works, or returns nil.
func locateDenied(sources []cloneSource, f preflight.Finding) *finding.Location {
	for _, find := range []func(cloneSource, preflight.Finding) []string{byExactPath, byEndOfPath, byMention, byParent, byQuotedValue} {
		for _, source := range sources {
			if path := find(source, f); path != nil {
				return source.object.locate(path...)
			}
		}
	}
	return nil
}

func byExactPath(s cloneSource, f preflight.Finding) []string {
	for _, named := range f.Fields {
		if path := s.translate(named); s.has(path) {
			return path
		}
	}
	return nil
}

func byEndOfPath(s cloneSource, f preflight.Finding) (best []string) {
	most := 0
	for _, candidate := range s.object.fieldsUnder(s.from.Names()...) {
		for _, named := range f.Fields {
			// One shared part is enough only where the path has no more to go by.
			if shared := candidate.sharedSuffix(named); shared > most && (shared > 1 || candidate.mentionedIn(named)) {
				best, most = candidate.path, shared
			}
		}
	}
	return best
}

func byMention(s cloneSource, f preflight.Finding) []string {
	for _, candidate := range s.object.fieldsUnder(s.from.Names()...) {
		if candidate.mentionedIn(f.Detail) {
			return candidate.path
		}
	}
	return nil
}

// byParent is for a field that is refused for not being set.
func byParent(s cloneSource, f preflight.Finding) []string {
	for _, named := range f.Fields {
		for path := s.translate(named); len(path) > len(s.from.Names()); path = path[:len(path)-1] {
			if s.has(path) {
				return path
			}
		}
	}
	return nil
}

// byQuotedValue is for a denial that names no field, and repeats the value of just one.
func byQuotedValue(s cloneSource, f preflight.Finding) []string {
	quoted := slices.DeleteFunc(s.object.fieldsUnder(s.from.Names()...), func(candidate field) bool { return !candidate.valueQuotedIn(f.Detail) })
	if len(quoted) != 1 {
		return nil
	}
	return quoted[0].path
}

// translate turns a path in the clone into one in the source, or returns nil.
func (s cloneSource) translate(inClone string) []string {
	if names := splitPath(inClone); s.to.Covers(names) {
		return append(s.from.Names(), names[len(s.to.Names()):]...)
	}
	return nil
}

func (s cloneSource) has(path []string) bool {
	_, found := s.object.document.Locate(path...)
	return path != nil && found
}

// locateRef finds an owner's reference to a finding's template, in either API version.
func locateRef(owner *inputObject, f preflight.Finding) *finding.Location {
	for _, candidate := range owner.fieldsUnder("spec") {
		if ref, _ := candidate.value.(map[string]any); ref["kind"] == f.Template.Kind && ref["name"] == f.Template.Name {
			return owner.locate(append(candidate.path, "name")...)
		}
	}
	return owner.location()
}
