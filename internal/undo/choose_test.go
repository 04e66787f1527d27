package undo

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/internal/timeline"
)

func TestWhatAnUndoRestores(t *testing.T) {
	const rolloutAfter = `spec: {rollout: {after: "2026-01-01T00:00:00Z"}}`
	withPools := string(must(parse(t, cluster, pools(`{name: a, class: small, replicas: 1}, {name: b, replicas: 2}`)).MarshalJSON()))
	for _, test := range []struct {
		name, original string
		edits          []string
		options        Options
		// differs is how the result differs from the original, and stays is why.
		differs, stays string
		rolls          bool
	}{
		{name: "a label goes back in place", original: workers, edits: []string{tier("batch")}},
		{name: "a version of workers goes back by a rollout", original: workers, edits: []string{machines("version: v1.35.0")}, rolls: true},
		{name: "a field that was added goes", original: workers, edits: []string{machines("deletion: {nodeDrainTimeoutSeconds: 5}")}},
		{name: "only the last edit goes by default", original: workers, edits: []string{tier("a"), tier("b")}, differs: tier("a")},
		{name: "a revision can be named", original: workers, edits: []string{tier("a"), tier("b")}, options: Options{To: 1}},
		{name: "replicas stay", original: workers, edits: []string{tier("a"), `spec: {replicas: 9}`}, differs: `spec: {replicas: 9}`},
		{
			name: "in place only, what rolls stays", original: workers, edits: []string{tier("a"), machines("version: v1.35.0")},
			options: Options{To: 1, InPlaceOnly: true}, differs: machines("version: v1.35.0"), stays: "version stays as it is",
		},
		{
			name: "a rollout that was asked for is lost", original: workers, edits: []string{rolloutAfter},
			differs: rolloutAfter, stays: "its values are not kept",
		},
		{
			name: "a bootstrap configuration goes back whole", original: controlPlane,
			edits: []string{`spec: {kubeadmConfigSpec: {verbosity: 2, preKubeadmCommands: [date]}}`}, rolls: true,
		},
		{
			name: "a pool keeps its present size, and one that was removed comes back with its own", original: withPools,
			edits:   []string{pools(`{name: a, class: large, replicas: 7}`)},
			differs: pools(`{name: a, class: small, replicas: 7}, {name: b, replicas: 2}`),
		},
		{
			name: "a pool that an autoscaler has taken over gets no replicas", original: withPools,
			edits:   []string{pools(`{name: a, class: large}, {name: b, replicas: 2}`)},
			differs: pools(`{name: a, class: small}, {name: b, replicas: 2}`),
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			p := newPlanner(&timeline.Archive{}, edited(t, parse(t, test.original), test.edits...), test.options)
			require.NoError(t, p.choose(t.Context()))
			assert.Equal(t, parse(t, test.original, "{"+test.differs+"}").Object["spec"], p.Restored.Object["spec"])
			assert.Equal(t, test.rolls, p.Rollout())
			stays := strings.Join(slices.Concat(p.Unrestorable, p.leftOut), "; ")
			assert.Contains(t, stays, test.stays)
			assert.Equal(t, test.stays == "", stays == "", stays)
		})
	}
}

func TestWhatAnUndoRefuses(t *testing.T) {
	for _, test := range []struct {
		name  string
		edits []string
		to    int64
		want  string
	}{
		{"the first revision has none before it", nil, 0, "no earlier revision"},
		{"a revision must be kept", []string{tier("a")}, 7, "revision 7 is not kept; these are: 1, 2"},
		{"what is being deleted stays", []string{tier("a"), `metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}`}, 0, "being deleted"},
		{"the labels must match the selector", []string{tier("a"), `spec: {selector: {matchLabels: {tier: a}}}`}, 0, "match the selector"},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, err := Prepare(t.Context(), &timeline.Archive{}, nil, edited(t, parse(t, workers), test.edits...), Options{To: test.to})
			require.ErrorAs(t, err, new(Refusal))
			assert.ErrorContains(t, err, test.want)
		})
	}
}
