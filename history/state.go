package history

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/capiguard/capiguard/internal/keyed"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/secrets"
)

// state is everything about an object that makes a revision. It holds a stand-in for each secret.
type state struct {
	kind *kinds.Kind
	// tracked are the tracked fields in the stored form, which has keyed lists.
	tracked json.RawMessage
	// normalized are the same fields, less the values that mean "not set", and less bootstrap.
	// Clients and API versions differ in which of those they send. An owner's lists are not keyed.
	normalized map[string]any
	// bootstrap is an owner's inline bootstrap configuration, at its place in the object. It is nil if that is not known.
	bootstrap    map[string]any
	rolloutAfter string
	replicas     map[pool]any
}

// trackedIn is an object with just the tracked fields of another, and its kind.
func trackedIn(kind *kinds.Kind, object map[string]any) map[string]any {
	paths := []kinds.Path{kind.Content.Path}
	if kind.IsOwner() {
		paths = kind.With(kinds.Tracked | kinds.Secret)
	}
	fields := only(object, paths...)
	fields["kind"] = kind.Kind
	return fields
}

// stateOfSpec takes a decoded spec apart. It also returns the secrets that the state leaves out.
func stateOfSpec(kind *kinds.Kind, spec map[string]any) (state, secrets.Values) {
	object := map[string]any{"spec": spec}
	concealed, values := secrets.Conceal(trackedIn(kind, object))
	s := stateOfFields(kind, concealed)
	if kind.IsOwner() {
		s.rolloutAfter, _ = kind.RolloutAfter.In(object).(string)
	} else {
		s.tracked = encode(s.normalized) // Replicas are kept only with a pool that is removed.
	}
	return s, values
}

// stateOfRecord reads the fields of a revision, and leaves only the tracked
// ones: whoever creates an object can give it a history with any fields in it.
func stateOfRecord(kind *kinds.Kind, fields json.RawMessage) (state, error) {
	object, err := decodeRecord(fields)
	return stateOfFields(kind, trackedIn(kind, object)), err
}

func removeBootstrap(kind *kinds.Kind, owner map[string]any) {
	for _, path := range kind.With(kinds.Secret) {
		unstructured.RemoveNestedField(owner, path.Names()...)
	}
}

// decodeRecord turns stored fields back into the shape that their object has.
func decodeRecord(fields json.RawMessage) (map[string]any, error) {
	var decoded any
	if err := utiljson.Unmarshal(fields, &decoded); err != nil {
		return nil, fmt.Errorf("%w: its fields: %w", ErrUnreadable, err)
	}
	object, _ := keyed.Decode(decoded).(map[string]any)
	return object, nil
}

// stateOfFields takes over what trackedIn returned, once that is concealed.
func stateOfFields(kind *kinds.Kind, fields map[string]any) state {
	delete(fields, "kind")
	stored, _ := keyed.Encode(fields).(map[string]any)
	if !kind.IsOwner() {
		return stateOfContent(kind, stored)
	}
	s := state{kind: kind, tracked: encode(stored), normalized: fields, bootstrap: only(fields, kind.With(kinds.Secret)...)}
	removeBootstrap(kind, fields)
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
	return s
}

// only is an object with just some fields of another, which it shares.
func only(object map[string]any, paths ...kinds.Path) map[string]any {
	fields := map[string]any{"spec": map[string]any{}}
	for _, path := range paths {
		value := path.In(object)
		if value == nil {
			continue
		}
		parent, names := fields, path.Names()
		for _, name := range names[:len(names)-1] {
			if parent[name] == nil {
				parent[name] = map[string]any{}
			}
			parent = parent[name].(map[string]any)
		}
		parent[names[len(names)-1]] = value
	}
	return fields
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

// plain is the tracked fields in the shape that their object has.
func (s state) plain() (json.RawMessage, error) {
	object, err := decodeRecord(s.tracked)
	if s.bootstrap == nil {
		removeBootstrap(s.kind, object)
	}
	return encode(object), err
}

// digest is fast, so one that is stored must cover no secret.
func digest(value any) string { return fmt.Sprintf("%.16x", sha256.Sum256(encode(value))) }
