package undo

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func stepsFor(t *testing.T, manifests ...string) (steps []*Plan) {
	for _, manifest := range manifests {
		steps = append(steps, &Plan{Before: parse(t, manifest), After: parse(t, manifest)})
	}
	return steps
}

func TestADryRunMayFailOnlyForLackOfTheOtherSteps(t *testing.T) {
	const byUs, byClusterAPI = `webhook "owners.preflight.capiguard.io" denied`, `webhook "validation.cluster.x-k8s.io" denied`
	for _, test := range []struct {
		name, denial string
		steps        []string
		goesAhead    bool
	}{
		{"our denial of the only step counts", byUs, []string{workers}, false},
		{"our denial of one of several is left to the review", byUs, []string{controlPlane, workers}, true},
		{"a class and its Cluster may need each other", byClusterAPI, []string{class, cluster}, true},
		{"Cluster API's denial of a class alone counts", byClusterAPI, []string{class}, false},
		{"Cluster API's denial of an owner counts", byClusterAPI, []string{class, cluster, workers}, false},
	} {
		err := TrySteps(t.Context(), stepsFor(t, test.steps...), func(context.Context, *Plan, bool) error { return errors.New(test.denial) })
		assert.Equal(t, test.goesAhead, err == nil, test.name)
	}
}

func TestTheOrderOfWrites(t *testing.T) {
	for _, test := range []struct {
		name string
		// needs has, for an object, the one that must be written before it.
		needs map[string]string
		want  []string
	}{
		{"the class goes first", nil, []string{"standard", "shop", "workers"}},
		{"a class that is refused waits for its Cluster", map[string]string{"standard": "shop"}, []string{"shop", "standard", "workers"}},
		{"it waits only once", map[string]string{"standard": "shop", "shop": "standard"}, nil},
		{"any other failure leaves the rest", map[string]string{"shop": "workers"}, []string{"standard"}},
	} {
		var written []string
		write := func(_ context.Context, step *Plan, _ bool) error {
			if first := test.needs[step.Before.GetName()]; first != "" && !slices.Contains(written, first) {
				return assert.AnError
			}
			return nil
		}
		done := func(step *Plan) { written = append(written, step.Before.GetName()) }
		left, err := WriteSteps(t.Context(), stepsFor(t, class, cluster, workers), write, done)
		assert.Equal(t, test.want, written, test.name)
		assert.Len(t, left, 3-len(written), test.name)
		assert.Equal(t, left != nil, err != nil, test.name)
	}
}

func TestTheSecondOfAClassAndItsClusterOutlastsAStaleCache(t *testing.T) {
	denied := errors.New(`admission webhook "validation.cluster.cluster.x-k8s.io" denied the request`)
	for name, test := range map[string]struct {
		// answers are those to the writes, in order. Any later one goes through.
		answers []error
		steps   []string
		want    []string
	}{
		"the Cluster follows its class": {[]error{nil, denied}, []string{class, cluster}, []string{"standard", "shop"}},
		"the class follows its Cluster": {[]error{denied, nil, denied}, []string{class, cluster}, []string{"shop", "standard"}},
		"a Cluster alone is denied":     {[]error{denied}, []string{cluster}, nil},
		"an owner is denied":            {[]error{nil, nil, denied}, []string{class, cluster, workers}, []string{"standard", "shop"}},
	} {
		write := func(context.Context, *Plan, bool) (answer error) {
			if len(test.answers) > 0 {
				answer, test.answers = test.answers[0], test.answers[1:]
			}
			return answer
		}
		var written []string
		done := func(step *Plan) { written = append(written, step.Before.GetName()) }
		_, err := WriteSteps(t.Context(), stepsFor(t, test.steps...), write, done)
		assert.Equal(t, test.want, written, name)
		assert.Equal(t, len(written) < len(test.steps), err != nil, name)
	}
}

func TestAWriteThatIsCutOffIsNotDone(t *testing.T) {
	for _, cause := range []error{context.Canceled, context.DeadlineExceeded} {
		steps := stepsFor(t, workers)
		write := func(context.Context, *Plan, bool) error { return cause }
		left, err := WriteSteps(t.Context(), steps, write, func(*Plan) { assert.Fail(t, "it was told as done") })
		require.ErrorIs(t, err, cause)
		assert.Equal(t, steps, left)
	}
}
