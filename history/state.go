package history

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/capiguard/capiguard/internal/kinds"
)

// state is everything about an object that makes a revision.
type state struct {
	// tracked are the tracked fields as the owner has them.
	tracked json.RawMessage
	// normalized are the same fields, less the values that mean "not set".
	// Clients and API versions differ in which of those they send.
	normalized map[string]any
	marks      Marks
	digests    map[string]string
	// kubeadmInOrder is a digest that also sees the order of arguments that
	// replace no Machine. It is not stored, so only the state of an object has it.
	kubeadmInOrder string
	// replicas are those of each pool of a Cluster, by its list and its name.
	replicas map[listItem]any
}

// stateOfSpec takes a decoded spec apart.
func stateOfSpec(kind *kinds.Kind, spec map[string]any) (s state) {
	owner := map[string]any{"spec": spec}
	if !kind.IsOwner() {
		return stateOfContent(kind, owner)
	}
	s.marks.RolloutAfter, _ = kind.RolloutAfter.In(owner).(string)
	if kind.Cloner == kinds.ByKubeadm {
		s.digestKubeadm(kind.InlineBootstrap.In(owner))
	} else {
		s.digests = map[string]string{}
		// A field below another comes after it, and must not count for both.
		for _, field := range slices.Backward(kind.Fields) {
			if value := field.Path.In(owner); value != nil && kind.Has(field.Path.Names(), kinds.Secret) {
				s.digests[string(field.Path)] = digest(value)
				unstructured.RemoveNestedField(owner, field.Path.Names()...)
			}
		}
	}
	s.track(kind, owner)
	return s
}

// stateOfRecord reads the fields of a revision, and leaves only the tracked
// ones: whoever creates an object can give it a history with any fields in it.
func stateOfRecord(kind *kinds.Kind, fields json.RawMessage) (s state, err error) {
	var owner map[string]any
	if err := utiljson.Unmarshal(fields, &owner); err != nil {
		return s, fmt.Errorf("%w: its fields: %w", ErrUnreadable, err)
	}
	if !kind.IsOwner() {
		return stateOfKeyed(kind, owner), nil
	}
	s.track(kind, owner)
	return s, nil
}

// track moves the tracked fields out of a decoded owner.
func (s *state) track(kind *kinds.Kind, owner map[string]any) {
	for _, path := range kind.With(kinds.Secret) {
		unstructured.RemoveNestedField(owner, path.Names()...)
	}
	fields := map[string]any{"spec": map[string]any{}}
	for _, path := range kind.With(kinds.Tracked) {
		if value := path.In(owner); value != nil {
			_ = unstructured.SetNestedField(fields, value, path.Names()...) // Its parents are objects, as they are in owner.
		}
	}
	s.tracked, s.normalized = encode(fields), fields

	for _, path := range kind.With(kinds.ZeroIsUnset) {
		if parent, name := locate(fields, path); parent[name] == int64(0) {
			delete(parent, name)
		}
	}
	for _, path := range []kinds.Path{"metadata.labels", "metadata.annotations", "metadata"} {
		parent, name := locate(fields, kind.MachineTemplate.Child(path))
		if members, _ := parent[name].(map[string]any); len(members) == 0 {
			delete(parent, name)
		}
	}
}

// locate returns the object that holds a field, or nil, and the field's name.
func locate(fields map[string]any, path kinds.Path) (parent map[string]any, name string) {
	names := path.Names()
	for _, name := range names[:len(names)-1] {
		fields, _ = fields[name].(map[string]any)
	}
	return fields, names[len(names)-1]
}

// encode is for values that cannot fail to encode, such as those decoded from JSON. Nil gives nil.
func encode(value any) json.RawMessage {
	if value == nil {
		return nil
	}
	text, _ := json.Marshal(value)
	return text
}

func digest(value any) string { return fmt.Sprintf("%.16x", sha256.Sum256(encode(value))) }
