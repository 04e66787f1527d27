package history_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// Each key means something to JSON pointers, dotted paths or an encoder.
var oddKeys = []string{"a", "b", "", "a.b", "a/b", "~1", "*", "#", "@this", `"`, `\`, "<&>", "é\u2028", "0", "spec"}

// editor makes random edits to a template. It never writes a null or an empty
// object: the API server prunes the one, and the schemas forbid the other.
type editor struct{ *rand.Rand }

func oneOf[T any](e editor, values ...T) T { return values[e.IntN(len(values))] }

func (e editor) value(depth int) any {
	switch choice := e.IntN(6); {
	case choice == 0 && depth > 0:
		return map[string]any{oneOf(e, oddKeys...): e.value(depth - 1), oneOf(e, oddKeys...): e.value(depth - 1)}
	case choice == 1 && depth > 0:
		list := []any{}
		for range e.IntN(3) {
			list = append(list, e.value(depth-1))
		}
		return list
	case choice == 2:
		// Neighbours that a float64 cannot tell apart.
		return oneOf[int64](e, 1<<53, 1<<53+1, math.MaxInt64, math.MaxInt64-1, math.MinInt64, 0)
	case choice == 3:
		return oneOf[any](e, true, false, 0.5, filler(1500))
	default:
		return oneOf(e, oddKeys...)
	}
}

func (e editor) edit(fields map[string]any) {
	key := oneOf(e, oddKeys...)
	nested, isObject := fields[key].(map[string]any)
	switch {
	case isObject && e.IntN(4) > 0:
		e.edit(nested)
	case len(fields) > 1 && e.IntN(3) == 0:
		delete(fields, key)
	default:
		fields[key] = e.value(3)
	}
}

// edited changes the template of an owner, without the merge patches that are under test.
func (e editor) edited(t *testing.T, o owner, field string) (_ owner, template string) {
	var fields map[string]any
	require.NoError(t, utiljson.Unmarshal(o, &fields))
	edited := fields["spec"].(map[string]any)[field].(map[string]any)
	for range e.IntN(4) {
		e.edit(edited)
	}
	return must(json.Marshal(fields)), string(must(json.Marshal(edited)))
}

func TestEveryKeptRevisionIsRebuiltExactly(t *testing.T) {
	t.Parallel()
	for seed := range uint64(24) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			e := editor{rand.New(rand.NewPCG(seed, 0))}
			object, field := md(), "template"
			if seed%2 == 1 {
				object, field = kcp(), "machineTemplate"
			}
			limit := oneOf(e, 1, 4, 20)
			object, live := e.edited(t, object, field)
			stored := create(t, object)

			// The model is each revision's template in full, the oldest first.
			model := []string{live}
			withChange := func(revisions []string, template string) []string {
				if revisions[len(revisions)-1] == template {
					return revisions
				}
				return append(revisions, template)
			}

			for step := range 40 {
				request, template := e.edited(t, stored, field)
				switch e.IntN(6) {
				case 0: // The webhook is down.
					stored, live = request, template
				case 1:
					require.Equal(t, stored.text(), update(t, stored, request, dryRun).text())
				default:
					model = withChange(withChange(model, live), template)
					stored, live = update(t, stored, request, keep(limit)), template
					require.Equal(t, strconv.Itoa(len(model)), stored.counter(), "step %d", step)
					require.LessOrEqual(t, len(stored.text()), 64*kib)
				}

				want, h := withChange(model, live), read(t, stored)
				require.EqualValues(t, len(want), h.Revisions[0].Revision, "step %d", step)
				require.LessOrEqual(t, len(h.Revisions), limit+len(want)-len(model))
				for _, entry := range h.Revisions {
					var got struct{ Spec map[string]json.RawMessage }
					require.NoError(t, json.Unmarshal(must(h.At(entry.Revision)), &got))
					require.Equal(t, want[entry.Revision-1], string(canonical(got.Spec[field])), "step %d, revision %d", step, entry.Revision)
				}
			}
		})
	}
}
