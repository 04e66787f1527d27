package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/cli/undo"
	"github.com/capiguard/capiguard/internal/kinds"
)

// revision is an entry of a history as -o json prints it.
type revision struct {
	Kind        string         `json:"kind"`
	Namespace   string         `json:"namespace"`
	Name        string         `json:"name"`
	Revision    int64          `json:"revision"`
	Time        time.Time      `json:"time,omitzero"`
	User        string         `json:"user,omitempty"`
	Manager     string         `json:"manager,omitempty"`
	Cause       string         `json:"cause,omitempty"`
	Effect      history.Effect `json:"effect"`
	Unobserved  bool           `json:"unobserved,omitempty"`
	Changes     []change       `json:"changes,omitempty"`
	AlsoChanged []string       `json:"alsoChanged,omitempty"`
	// Fields are all the tracked ones, and are given for a single revision.
	Fields json.RawMessage `json:"fields,omitempty"`

	// object is the owner as one types it.
	object string
	kind   *kinds.Kind
}

type change struct {
	Field string `json:"field"`
	history.Change
}

// historyOf opens an owner's history, or says in plain words why it cannot.
func historyOf(owner *unstructured.Unstructured) (*history.History, error) {
	encoded, err := owner.MarshalJSON()
	if err != nil {
		return nil, err
	}
	h, err := history.Read(encoded)
	switch name := capi.Short(owner); {
	case errors.Is(err, history.ErrNone) && owner.GetAnnotations()[history.RevisionAnnotation] != "":
		return nil, undo.Refusal(name + " has no history, only a revision number: the object is too large for one")
	case errors.Is(err, history.ErrNone):
		return nil, undo.Refusal(name + " has no history yet: capiguard's server starts one at the object's next write")
	case errors.Is(err, history.ErrUnreadable):
		return nil, fmt.Errorf("%s: %w; capiguard's server starts a new one at the object's next write", name, err)
	case errors.Is(err, history.ErrNewerFormat):
		return nil, fmt.Errorf("%s: %w; upgrade this plugin", name, err)
	}
	return h, err
}

// revisionsOf lists a history, the oldest first.
func revisionsOf(owner *unstructured.Unstructured, h *history.History) ([]revision, error) {
	changes, err := h.Changes()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", capi.Short(owner), err)
	}
	var revisions []revision
	for _, e := range slices.Backward(h.Revisions) {
		r := revision{
			Kind: owner.GetKind(), Namespace: owner.GetNamespace(), Name: owner.GetName(), object: capi.Short(owner), kind: capi.KindOf(owner),
			Revision: e.Revision, Time: e.Time, User: e.User, Manager: e.Manager, Cause: e.Cause,
			Effect: e.Effect, Unobserved: e.Unobserved, AlsoChanged: e.AlsoChanged,
		}
		for _, c := range changes[e.Revision] {
			r.Changes = append(r.Changes, change{c.Field(), c})
		}
		revisions = append(revisions, r)
	}
	return revisions, nil
}

// byTime puts the state in which an object was found first, and a change that
// is not on record yet last. Neither has a time.
func byTime(a, b revision) int {
	isPending := func(r revision) int {
		if r.Time.IsZero() && r.Unobserved {
			return 1
		}
		return 0
	}
	return cmp.Or(isPending(a)-isPending(b), a.Time.Compare(b.Time))
}
