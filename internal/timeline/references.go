package timeline

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fields"
	"github.com/capiguard/capiguard/internal/keyed"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Swap is a reference that leads to another template than it did.
type Swap struct{ From, To capi.Ref }

// Swaps compares the fields of two states of an owner or a class.
func Swaps(before, after json.RawMessage) []Swap {
	return slices.DeleteFunc(changedReferences(before, after), func(swap Swap) bool { return swap.From.Name == "" || swap.To.Name == "" })
}

// changedReferences also has the references that only one state has, each once. A state may be nil.
func changedReferences(before, after json.RawMessage) (swaps []Swap) {
	var from, to any
	_, _ = json.Unmarshal(before, &from), json.Unmarshal(after, &to)
	swapAt := func(p fields.Pair) Swap { return Swap{templateRef(p.From), templateRef(p.To)} }
	for _, leaf := range fields.Leaves(keyed.Encode(from), keyed.Encode(to), func(p fields.Pair) bool { return swapAt(p) == Swap{} }) {
		if swap := swapAt(leaf); swap.From != swap.To && !slices.Contains(swaps, swap) {
			swaps = append(swaps, swap)
		}
	}
	return swaps
}

// templateRef is zero unless a decoded value is a reference to a template.
func templateRef(value any) capi.Ref {
	members, _ := value.(map[string]any)
	if ref := capi.RefIn(members); kinds.IsTemplate(ref.Kind) && ref.Name != "" {
		return ref
	}
	return capi.Ref{}
}

// statesEver has the object's fields, and those of each kept revision whose successor changed a field of a name.
func (o *Object) statesEver(name string) []json.RawMessage {
	present, _ := Fields(o.Unstructured) // Open has reported an object that cannot be read.
	states := []json.RawMessage{present}
	if o.History == nil {
		return states
	}
	for _, entry := range o.History.Revisions {
		if bytes.Contains(entry.Prior, []byte(`"`+name+`"`)) {
			earlier, _ := o.History.At(entry.Revision - 1) // One that is lost refers to nothing.
			states = append(states, earlier)
		}
	}
	return states
}
