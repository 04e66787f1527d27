package timeline

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/keyed"
	"github.com/capiguard/capiguard/internal/kinds"
)

// TemplatesIn finds the references to templates in the fields of an owner or a class, by their place.
func TemplatesIn(fields json.RawMessage) map[string]capi.Ref {
	var decoded any
	_ = json.Unmarshal(fields, &decoded) // Then there are none.
	refs := map[string]capi.Ref{}
	var walk func(place string, value any)
	walk = func(place string, value any) {
		members, _ := value.(map[string]any)
		if ref := capi.RefIn(members); kinds.IsTemplate(ref.Kind) && ref.Name != "" {
			refs[place] = ref
		}
		for name, member := range members {
			walk(place+"."+name, member)
		}
	}
	walk("", keyed.Encode(decoded))
	return refs
}

// Swap is a reference that leads to another template than it did.
type Swap struct{ From, To capi.Ref }

// Swaps compares two states of an object.
func Swaps(before, after json.RawMessage) (swaps []Swap) {
	from, to := TemplatesIn(before), TemplatesIn(after)
	for _, place := range slices.Sorted(maps.Keys(from)) {
		if swap := (Swap{from[place], to[place]}); swap.To.Name != "" && swap.To != swap.From && !slices.Contains(swaps, swap) {
			swaps = append(swaps, swap)
		}
	}
	return swaps
}

// templatesEver are those that an object refers to, or did in a revision that is kept.
func (o *Object) templatesEver() (refs []capi.Ref) {
	fields, _ := Fields(o.Unstructured) // Open has reported an object that cannot be read.
	states := []json.RawMessage{fields}
	if o.History != nil {
		for i, entry := range o.History.Revisions {
			// Only a revision that left another name behind can have another reference before it.
			if i+1 < len(o.History.Revisions) && bytes.Contains(entry.Prior, []byte(`"name"`)) {
				earlier, _ := o.History.At(entry.Revision - 1) // One that is lost names none.
				states = append(states, earlier)
			}
		}
	}
	for _, state := range states {
		found := TemplatesIn(state)
		for _, place := range slices.Sorted(maps.Keys(found)) {
			if !slices.Contains(refs, found[place]) {
				refs = append(refs, found[place])
			}
		}
	}
	return refs
}
