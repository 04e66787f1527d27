package keyed_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/capiguard/capiguard/internal/keyed"
)

// randomValue is drawn from few names, so that two values have much in common. They include all that the scheme itself uses.
func randomValue(random *rand.Rand, depth int) any {
	names := []string{"name", "class", "path", "a", "[a]", "$after", "$json"}
	switch kind := random.IntN(6); {
	case depth == 0 || kind == 0:
		return []any{nil, "a", "b", "c", int64(1) << 60, true}[random.IntN(6)]
	case kind < 3:
		object := map[string]any{}
		for range random.IntN(4) {
			object[names[random.IntN(len(names))]] = randomValue(random, depth-1)
		}
		return object
	default:
		list := []any{}
		for _, i := range random.Perm(4)[:random.IntN(5)] {
			item := map[string]any{"name": fmt.Sprint(i % (2 + random.IntN(3))), "a": randomValue(random, depth-1)}
			list = append(list, []any{item, item, item, randomValue(random, depth-1)}[random.IntN(4)])
		}
		return list
	}
}

func stored(t *testing.T, value any) []byte {
	text, err := json.Marshal(keyed.Encode(map[string]any{"spec": value}))
	require.NoError(t, err)
	return text
}

func TestAMergePatchBetweenTwoKeyedValuesIsExact(t *testing.T) {
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		from, to := randomValue(random, 3), randomValue(random, 3)
		patch, err := jsonpatch.CreateMergePatch(stored(t, from), stored(t, to))
		require.NoError(t, err, "seed %d", seed)
		merged, err := jsonpatch.MergePatch(stored(t, from), patch)
		require.NoError(t, err, "seed %d", seed)
		var decoded any
		require.NoError(t, utiljson.Unmarshal(merged, &decoded))
		require.Equal(t, map[string]any{"spec": to}, keyed.Decode(decoded), "seed %d", seed)
	}
}

func TestAPatchHoldsOnlyTheItemThatChanged(t *testing.T) {
	pools := func(names ...string) (list []any) {
		for _, name := range names {
			list = append(list, map[string]any{"name": name})
		}
		return list
	}
	patch, err := jsonpatch.CreateMergePatch(stored(t, pools("c", "b", "a")), stored(t, pools("c", "b", "a", "d")))
	require.NoError(t, err)
	assert.JSONEq(t, `{"spec":{"[d]":{"name":"d","$after":"[a]"}}}`, string(patch))
}

func TestADamagedOrderLosesNoItem(t *testing.T) {
	loop := map[string]any{"[a]": map[string]any{"$after": "[b]"}, "[b]": map[string]any{"$after": "[a]"}, "[c]": "text"}
	assert.ElementsMatch(t, []string{"[a]", "[b]", "[c]"}, keyed.Order(loop))
}
