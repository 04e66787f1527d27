package kinds

import (
	"reflect"
	"slices"
	"strings"
)

// Path leads from the top of an object to a field, with dots: spec.template.
type Path string

// Names are the steps of the path.
func (p Path) Names() []string { return strings.Split(string(p), ".") }

// Child is the path of a field below this one.
func (p Path) Child(below Path) Path { return p + "." + below }

// Covers reports whether the field that names lead to is this one, or lies below it.
func (p Path) Covers(names []string) bool {
	own := p.Names()
	return len(names) >= len(own) && slices.Equal(names[:len(own)], own)
}

// In returns the field's value in a decoded object, or nil.
func (p Path) In(object map[string]any) any {
	var value any = object
	for name := range strings.SplitSeq(string(p), ".") {
		members, _ := value.(map[string]any)
		value = members[name]
	}
	return value
}

// Field is a part of an owner's spec. Its traits hold for all that lies below it.
type Field struct {
	Path   Path
	Traits Trait
}

// Trait is a fact about a field. Traits combine with |.
type Trait int

const (
	// Tracked fields are kept in the history, with their values.
	Tracked Trait = 1 << iota
	// Secret fields may hold a secret. The history keeps them apart, with a digest in place of each secret.
	Secret
	// Cloned fields end up in a Machine or in one of its clones.
	Cloned
	// Rolls is for the fields whose change replaces Machines.
	Rolls
	// NeverRolls is for an exception below a field that rolls.
	NeverRolls
	// RollsSome is for the fields whose effect depends on each Machine, such as on the age of its certificates.
	// A history sees no Machine, and calls such a change InPlace. Check counts the Machines.
	RollsSome
	// NewMachinesOnly fields are read when a Machine is made, and reach none that exists.
	NewMachinesOnly
	// ZeroIsUnset is for a number that some clients send as 0, and others leave out.
	ZeroIsUnset
)

// With returns the fields that have a trait.
func (k *Kind) With(trait Trait) (paths []Path) {
	for _, field := range k.Fields {
		if field.Traits&trait != 0 {
			paths = append(paths, field.Path)
		}
	}
	return paths
}

// Has reports whether the field that names lead to has a trait.
func (k *Kind) Has(names []string, trait Trait) bool {
	return slices.ContainsFunc(k.With(trait), func(path Path) bool { return path.Covers(names) })
}

// Differ reports whether two decoded owners differ in a field that has a trait.
func (k *Kind) Differ(a, b map[string]any, trait Trait) bool {
	return slices.ContainsFunc(k.With(trait), func(path Path) bool { return !reflect.DeepEqual(path.In(a), path.In(b)) })
}

// Setting is a field with one of some values.
type Setting struct {
	Path   Path
	Values []string
}

// Rolls reports whether a change to the field that names lead to replaces the Machines of a decoded owner.
func (k *Kind) Rolls(names []string, owner map[string]any) bool {
	for path, setting := range k.RollsOnlyWith {
		if value, _ := setting.Path.In(owner).(string); path.Covers(names) && !slices.Contains(setting.Values, value) {
			return false
		}
	}
	return k.Has(names, Rolls) && !k.Has(names, NeverRolls)
}
