package compat

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"
)

// offer is what a version lets its users rely on, as one sentence for each fact.
type offer = sets.Set[string]

// promise is one thing that a later version must keep.
type promise struct {
	name string
	// broken lists what the later version no longer offers.
	broken func(t *testing.T, earlier, later tree) []string
	// sabotage are edits to the released source, and noticed is all that broken must then list.
	sabotage []edit
	noticed  []string
}

// edit replaces a text wherever it occurs in a file.
type edit struct{ file, from, to string }

// nothingLost holds a later version to every fact that read finds in an earlier one.
func nothingLost(read func(*testing.T, tree) offer) func(*testing.T, tree, tree) []string {
	return func(t *testing.T, earlier, later tree) []string {
		promised := read(t, earlier)
		require.NotEmpty(t, promised)
		return sets.List(promised.Difference(read(t, later)))
	}
}

var promises = []promise{goAPI, commandLines, jsonOutput, metrics, webhookPaths, chartValues, storedHistories}

func TestThisCheckoutKeepsEveryPromiseOfTheRelease(t *testing.T) {
	release := released(t, "released")
	for _, p := range promises {
		t.Run(p.name, func(t *testing.T) {
			assert.Empty(t, strings.Join(p.broken(t, release, checkout(t)), "\n"), "users of the release may rely on these")
		})
	}
}

func TestABrokenPromiseIsNoticed(t *testing.T) {
	release, sabotaged := released(t, "released"), released(t, "sabotaged")
	for _, p := range promises {
		for _, e := range p.sabotage {
			content := sabotaged.read(t, e.file)
			require.Contains(t, content, e.from, "in the release's %s", e.file)
			require.NoError(t, os.WriteFile(sabotaged.path(e.file), []byte(strings.ReplaceAll(content, e.from, e.to)), 0o600))
		}
	}
	for _, p := range promises {
		t.Run(p.name, func(t *testing.T) {
			require.NotEmpty(t, p.noticed)
			assert.ElementsMatch(t, p.noticed, p.broken(t, release, sabotaged))
		})
	}
}
