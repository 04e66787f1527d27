// Package policy leads from findings to an answer: whether a denial refuses a
// write, and whose writes are not judged at all. The webhooks and the plugin
// both ask it, so they cannot disagree. It makes no API call.
package policy

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
)

// Mode says what a denial does to a write.
type Mode string

// The modes.
const (
	Enforce Mode = "enforce"
	Warn    Mode = "warn"
	Off     Mode = "off"
)

// ModeKey is the annotation on an object, and the label on a namespace, that sets a Mode.
const ModeKey = "capiguard.io/preflight"

// Validate says if m is none of the modes.
func (m Mode) Validate() error {
	if m != Enforce && m != Warn && m != Off {
		return fmt.Errorf("%q is not enforce, warn or off", string(m))
	}
	return nil
}

// Set implements pflag.Value.
func (m *Mode) Set(value string) error {
	*m = Mode(value)
	return m.Validate()
}

// String implements pflag.Value.
func (m *Mode) String() string { return string(*m) }

// Type implements pflag.Value.
func (*Mode) Type() string { return "mode" }

// Setting is the mode of a write, and where it is set.
type Setting struct {
	Mode   Mode
	Source string
	// Mistakes are warnings of the values that were passed over because they are no mode.
	Mistakes []string
}

// Setting takes the first of: the object's annotation, its owner's, the namespace's label, the server's flag.
func (w Write) Setting() (s Setting) {
	isSetIn := func(values map[string]string, source string) bool {
		value, present := values[ModeKey]
		s.Mode, s.Source = Mode(value), source
		err := s.Mode.Validate()
		if present && err != nil {
			s.Mistakes = append(s.Mistakes, fmt.Sprintf("%s on %s is ignored: %v", ModeKey, source, err))
		}
		return err == nil
	}
	for _, object := range []*unstructured.Unstructured{w.Object, w.Owner} {
		if object != nil && isSetIn(object.GetAnnotations(), capi.Title(object)) {
			return s
		}
	}
	if !isSetIn(w.NamespaceLabels, "the namespace "+w.Object.GetNamespace()) {
		s.Mode, s.Source = cmp.Or(w.ServerMode, Enforce), "the server"
	}
	return s
}
