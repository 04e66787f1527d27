package timeline

import (
	"cmp"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/secrets"
)

// State is an object as it was at one of its revisions. Revision is 0 for the present state of one that has no history.
type State struct {
	*Object
	Revision int64
}

// StateAt is what had the object's name at a time. Its Object is nil if nothing did. The error is a Refusal.
func (o *Object) StateAt(t time.Time) (State, error) {
	then := o.At(t)
	if then == nil {
		return State{}, nil
	}
	revision, err := then.RevisionAt(t)
	return State{then, revision}, err
}

// Present is StateAt for now, with any change that is not on record yet.
func (o *Object) Present() State {
	if o.Deleted != nil {
		return State{}
	}
	return o.Last()
}

// Last is the object's newest state, which for a deleted one is that at its deletion.
func (o *Object) Last() State {
	if o.History == nil {
		return State{o, 0}
	}
	return State{o, o.Newest()}
}

// StateAround is StateAt for a template that a write at that time began or ceased to use. The same apply may have
// deleted it within that second, or created it a little later. Its Object is nil if the record does not tell.
func (o *Object) StateAround(t time.Time) State {
	for o.Earlier != nil && !o.Earlier.Deleted.Time.Before(t) {
		o = o.Earlier
	}
	revision, err := o.RevisionAt(t)
	switch {
	case err == nil:
		return State{o, revision}
	case !errors.Is(err, ErrCreatedSince):
		return State{}
	case o.History == nil:
		return State{o, 0}
	default:
		return State{o, o.History.Revisions[len(o.History.Revisions)-1].Revision}
	}
}

// Tracked is an object with just the tracked fields. A secret that the live object no longer has is a seal. No object gives nil.
func (s State) Tracked() (*unstructured.Unstructured, error) {
	if s.Object == nil {
		return nil, nil
	}
	object := capi.New(s.GroupVersionKind())
	object.SetName(s.GetName())
	if s.Revision == 0 {
		object.Object["spec"] = s.Object.Object["spec"]
		return object, nil
	}
	var decoded map[string]any
	fields, err := s.FieldsAt(s.Revision, true)
	if err == nil {
		err = utiljson.Unmarshal(fields, &decoded)
	}
	object.Object["spec"], _ = s.History.Reveal("", decoded["spec"])
	return object, err
}

// Comparable returns the tracked fields of two objects' states, in which equal secrets are equal. Each history
// has its own salt, so a seal can be compared only with a value. Where both have just seals, those count as equal.
func Comparable(a, b State) (from, to *unstructured.Unstructured, _ error) {
	from, errFrom := a.Tracked()
	to, errTo := b.Tracked()
	if err := cmp.Or(errFrom, errTo); err != nil || from == nil || to == nil {
		return from, to, err
	}
	isFromSealed, isToSealed := a.revealFrom(from, to), b.revealFrom(to, from)
	if isFromSealed && isToSealed {
		for _, object := range []*unstructured.Unstructured{from, to} {
			object.Object = secrets.Replace(object.Object, func(at secrets.Place, value any) any {
				if at.Conceals(value) {
					return secrets.Hidden
				}
				return value
			})
		}
	}
	return from, to, nil
}

// revealFrom replaces the seals in this state's fields whose values another object has, and reports whether some are left.
func (s State) revealFrom(own, other *unstructured.Unstructured) (isSealed bool) {
	if s.Revision == 0 {
		return s.IsGone()
	}
	// Each value that is tried costs a slow hash.
	onlySecrets := secrets.Replace(other.Object, func(at secrets.Place, value any) any {
		if words, _ := value.(string); at.Conceals(value) && secrets.FindStandIns(words) == nil {
			return value
		}
		return nil
	})
	var missing []string
	own.Object["spec"], missing = s.History.Reveal("", own.Object["spec"], onlySecrets)
	return missing != nil
}
