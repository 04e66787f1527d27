package history_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/history"
)

var evening = morning.Add(12 * time.Hour)

// deleted returns the remains of an object, and their history.
func deleted(t *testing.T, o owner) (owner, *history.History) {
	t.Helper()
	remains, err := history.Remains(o, evening)
	require.NoError(t, err)
	h, err := history.ReadRemains(remains)
	require.NoError(t, err)
	return remains, h
}

func TestRemainsHoldTheWholeSpecAndEveryRevision(t *testing.T) {
	o := mdAt(t, 3).set("metadata.labels.team", `"data"`).annotate("meta.helm.sh/release-name", "shop").set("status.replicas", "2")
	remains, h := deleted(t, o)
	assert.JSONEq(t, string(o.bare().set("status", "null").set("metadata.namespace", "null")), string(remains.bare()))
	assert.Equal(t, read(t, o).Revisions, h.Revisions)
	assert.Equal(t, "web", owner(must(h.At(1))).get(tierLabel))
}

func TestRemainsEndWithThePresentState(t *testing.T) {
	for _, test := range []struct {
		name   string
		object owner
		newest history.Entry
	}{
		{"a change that was missed is a revision", mdAt(t, 2).tier("last"),
			history.Entry{Revision: 3, Time: evening, Effect: history.InPlace, Unobserved: true}},
		{"an object with no history gets one", md().tier("last"), history.Entry{Revision: 1, FoundAt: evening, Effect: history.Initial}},
		{"a damaged history starts afresh", mdAt(t, 2).tier("last").annotate(history.Annotation, "{"),
			history.Entry{Revision: 2, FoundAt: evening, Effect: history.Initial}},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, h := deleted(t, test.object)
			assert.Equal(t, test.newest, withoutPriors(h.Revisions...)[0])
			assert.Equal(t, "last", owner(must(h.At(test.newest.Revision))).get(tierLabel))
		})
	}
}

func TestRemainsHoldASealForEachSecretAndNoCopyOfTheObject(t *testing.T) {
	t.Parallel()
	const commands = "spec.template.spec.preKubeadmCommands"
	first := create(t, template().set(commands, `["login hunter1"]`))
	second := update(t, first, first.set(commands, `["login hunter2"]`))
	for name, o := range map[string]owner{
		"recorded": second, "changed unseen": first.set(commands, `["login hunter2"]`), "never recorded": second.bare(),
	} {
		t.Run(name, func(t *testing.T) {
			remains, h := deleted(t, o.annotate("example.com/api-token", "hunter3").
				annotate("example.com/original", strings.Repeat("a note on hunter4 ", 20)).
				annotate("kubectl.kubernetes.io/last-applied-configuration", "hunter5").annotate(history.CauseAnnotation, "hunter6"))
			assert.NotRegexp(t, "hunter|digest:|last-applied", string(remains))

			_, missing := h.Reveal("spec", remains.get("spec"))
			assert.Equal(t, []string{commands + "[0]"}, missing)
			spec, missing := h.Reveal("spec", remains.get("spec"), second.decoded())
			assert.Empty(t, missing)
			assert.Equal(t, second.get("spec"), spec, "an object that still has the secret gives it back")
			assert.Equal(t, remains.json("spec"), owner(must(h.At(h.Revisions[0].Revision))).json("spec"))
		})
	}
}

func TestRemainsDropTheSecretsThatAnEarlierFormatHeldInPlain(t *testing.T) {
	for _, file := range []string{"v1-machinedeployment", "v1-bootstrap-history", "v2-template", "v2-large-cluster"} {
		t.Run(file, func(t *testing.T) {
			t.Parallel()
			o := owner(canonical(wholeObject(t, file).Object))
			for _, o := range []owner{o, update(t, o, o)} {
				remains, h := deleted(t, o)
				assert.NotRegexp(t, `plain-\w+-(one|two)|hunter|digest:`, string(remains))
				assert.Equal(t, numbers(read(t, o).Revisions), numbers(h.Revisions))
			}
		})
	}
}

func TestTheRemainsOfALargeObjectAreRebuiltFromTheirOwnSpec(t *testing.T) {
	t.Parallel()
	large := func(patches int) owner {
		return class(patches).set("spec.variables", `[{"name": "apiToken", "schema": {"openAPIV3Schema": {"default": "hunter2"}}}]`)
	}
	o := create(t, large(1000))
	remains, h := deleted(t, update(t, o, o.set("spec", large(1001).json("spec"))))
	assert.Less(t, len(remains.text()), 2*kib)
	assert.NotContains(t, string(remains), "hunter2")
	first, missing := h.Reveal("", owner(must(h.At(1))).decoded(), map[string]any{"any": "hunter2"})
	assert.Empty(t, missing)
	assert.Equal(t, large(1000).get("spec"), first.(map[string]any)["spec"])
}

func TestAClusterWithNoTopologyLeavesItsSpecAndNoHistory(t *testing.T) {
	o := cluster().set("spec", `{"topology": null, "paused": true}`)
	remains := owner(must(history.Remains(o, evening)))
	assert.Equal(t, o.get("spec"), remains.get("spec"))
	_, err := history.ReadRemains(remains)
	assert.ErrorIs(t, err, history.ErrNone)
}
