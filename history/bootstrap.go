package history

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/capiguard/capiguard/internal/keyed"
	"github.com/capiguard/capiguard/internal/kinds"
)

// compareBootstrap notes the parts of an owner's inline bootstrap configuration that differ.
func (d *Difference) compareBootstrap(from, to state) {
	switch kind := to.kind; {
	case from.bootstrap == nil || to.bootstrap == nil || reflect.DeepEqual(from.bootstrap, to.bootstrap):
	case kind.Cloner == kinds.ByKubeadm:
		before, after := kubeadmConfigIn(kind, from.bootstrap), kubeadmConfigIn(kind, to.bootstrap)
		if !reflect.DeepEqual(before, after) {
			d.note(kind.InlineBootstrap, !reflect.DeepEqual(partThatRolls(before), partThatRolls(after)))
		}
	default:
		before, after := bootstrapParts(kind, from.bootstrap), bootstrapParts(kind, to.bootstrap)
		for _, field := range kind.Fields {
			if !reflect.DeepEqual(before[field.Path], after[field.Path]) {
				d.note(field.Path, kind.Rolls(field.Path.Names(), to.normalized))
			}
		}
	}
}

// bootstrapParts takes a copy of an owner's configuration apart, by the fields that its kind describes.
func bootstrapParts(kind *kinds.Kind, owner map[string]any) map[kinds.Path]any {
	parts, rest := map[kinds.Path]any{}, runtime.DeepCopyJSON(owner)
	// A field below another comes after it, and must not count for both.
	for _, field := range slices.Backward(kind.Fields) {
		if value := field.Path.In(rest); value != nil && kind.Has(field.Path.Names(), kinds.Secret) {
			parts[field.Path] = value
			unstructured.RemoveNestedField(rest, field.Path.Names()...)
		}
	}
	return parts
}

// BootstrapAt rebuilds the inline bootstrap configuration of a revision, at its place
// in the object. The result is nil for a kind that has none, and the error can match [ErrLost].
func (h *History) BootstrapAt(revision int64) (json.RawMessage, error) {
	bootstrap, err := h.bootstrapAt(revision)
	return encode(bootstrap), err
}

func (h *History) bootstrapAt(revision int64) (any, error) {
	if kind, err := h.kind(); err != nil || len(kind.With(kinds.Secret)) == 0 {
		return nil, err
	}
	if entry, _ := h.Entry(revision); entry.BootstrapLost {
		return nil, fmt.Errorf("the bootstrap configuration of revision %d was not recorded: %w", revision, ErrLost)
	}
	s, err := h.stateAt(revision)
	if err != nil {
		return nil, err
	}
	return s.bootstrap, nil
}

// BootstrapChanges says how the inline bootstrap configuration of two revisions differs. The changes have no Effect.
func (h *History) BootstrapChanges(from, to int64) ([]Change, error) {
	before, errBefore := h.bootstrapAt(from)
	after, errAfter := h.bootstrapAt(to)
	if err := cmp.Or(errBefore, errAfter); err != nil {
		return nil, err
	}
	return keyedChanges(keyed.Encode(before), keyed.Encode(after), ""), nil
}
