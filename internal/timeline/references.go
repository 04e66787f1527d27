package timeline

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fields"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/keyed"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Swap is a reference that leads to another template than it did.
type Swap struct{ From, To capi.Ref }

// Swaps compares the fields of two states of an owner or a class.
func Swaps(before, after json.RawMessage) []Swap {
	return slices.DeleteFunc(changedReferences(before, after), func(swap Swap) bool { return swap.From.Name == "" || swap.To.Name == "" })
}

// Templates returns the two sides of a swap as they were around two times, fit to compare. They are nil unless both can be read.
func (a *Archive) Templates(ctx context.Context, namespace string, swap Swap, times [2]time.Time) (from, to *unstructured.Unstructured) {
	var states [2]State
	for i, ref := range []capi.Ref{swap.From, swap.To} {
		if template, err := a.Find(ctx, graph.KeyAt(namespace, ref)); err == nil {
			states[i] = template.StateAround(times[i])
		}
		if states[i].Object == nil {
			return nil, nil
		}
	}
	from, to, err := Comparable(states[0], states[1])
	if err != nil { // The values of a revision are lost.
		return nil, nil
	}
	return from, to
}

// SwapChanges says how a template differs from the one that it has replaced.
type SwapChanges struct {
	Swap
	Changes []history.Change
}

// SwapChanges are those of the templates that a revision swapped. A topology's copies are left to the change that caused them.
func (a *Archive) SwapChanges(ctx context.Context, r *Revision) (all []SwapChanges) {
	renames := slices.ContainsFunc(r.Changes, func(c history.Change) bool { return c.Path[len(c.Path)-1] == "name" })
	if !renames || r.Time.IsZero() || capi.TopologyOwned(r.Object) {
		return nil
	}
	before, _ := r.Object.History.At(r.Revision - 1) // One that is not kept refers to nothing.
	after, _ := r.Object.History.At(r.Revision)
	for _, swap := range Swaps(before, after) {
		if from, to := a.Templates(ctx, r.Object.GetNamespace(), swap, [2]time.Time{r.Time, r.Time}); from != nil {
			if difference, err := capi.Compare(from, to); err == nil && difference.Changes != nil {
				all = append(all, SwapChanges{swap, difference.Changes})
			}
		}
	}
	return all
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

// templateRef is zero unless a decoded value is a reference to a template, or to the infrastructure of a MachinePool.
func templateRef(value any) capi.Ref {
	members, _ := value.(map[string]any)
	if ref := capi.RefIn(members); ref.Name != "" && (kinds.IsTemplate(ref.Kind) || strings.HasSuffix(ref.Kind, kinds.MachinePoolSuffix)) {
		return ref
	}
	return capi.Ref{}
}

// statesEver has the fields of the object and of the earlier ones of its name, and those of each kept
// revision whose successor changed a field of a name.
func (o *Object) statesEver(name string) (states []json.RawMessage) {
	for ; o != nil; o = o.Earlier {
		last, _ := Fields(o.Unstructured) // Open has reported an object that cannot be read.
		states = append(states, last)
		if o.History == nil {
			continue
		}
		for _, entry := range o.History.Revisions {
			if bytes.Contains(entry.Prior, []byte(`"`+name+`"`)) {
				earlier, _ := o.History.At(entry.Revision - 1) // One that is lost refers to nothing.
				states = append(states, earlier)
			}
		}
	}
	return states
}
