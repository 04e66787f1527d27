package history_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/history"
)

func TestAnUnreadableHistoryStartsAfreshAtTheCounter(t *testing.T) {
	stored := mdAt(t, 3)
	edited := func(field, value string) string { return string(owner(stored.text()).set(field, value)) }

	for name, text := range map[string]string{
		"it is not JSON":                 "see the wiki",
		"it is cut short":                stored.text()[:100],
		"it is null":                     "null",
		"it has no version":              edited("v", `null`),
		"its version is a string":        edited("v", `"2"`),
		"it is another kind's":           create(t, kcp()).text(),
		"it names another kind":          edited("kind", `"MachinePool"`),
		"it has no current fields":       edited("current", `null`),
		"its current fields are a list":  edited("current", `[]`),
		"its current fields overflow":    strings.Replace(stored.text(), `"t3"`, `1e999`, 1),
		"it has no revisions":            edited("revisions", `[]`),
		"its numbers have a gap":         edited("revisions", `[{"revision":3},{"revision":1}]`),
		"its numbers go below 1":         edited("revisions", `[{"revision":1},{"revision":0}]`),
		"its number cannot be continued": edited("revisions", `[{"revision":9223372036854775807}]`),
		"a prior value is not an object": edited("revisions", `[{"revision":3,"prior":"web"}]`),
	} {
		t.Run(name, func(t *testing.T) {
			damaged := stored.annotate(history.Annotation, text)
			_, err := history.Read(damaged)
			require.ErrorIs(t, err, history.ErrUnreadable)

			o, result := admit(t, damaged, damaged.tier("batch"))
			assert.Equal(t, []int64{4, 3}, numbers(read(t, o).Revisions))
			assert.Equal(t, "t3", at(t, o, 3).get(tierLabel))
			require.Len(t, result.Warnings, 1)
			assert.Contains(t, result.Warnings[0], "capiguard.io/history starts afresh")

			o, result = admit(t, nil, damaged)
			assert.Equal(t, []int64{3}, numbers(read(t, o).Revisions))
			assert.Len(t, result.Warnings, 1)
		})
	}
}

func TestACounterThatIsNoUseStartsAtOne(t *testing.T) {
	for _, counter := range []string{"three", "0", "-4", "2.5", "9223372036854775807"} {
		o := md().annotate(history.RevisionAnnotation, counter)
		assert.Equal(t, "2", update(t, o, o.tier("batch")).counter(), "after %q", counter)
	}
}

func TestANewerFormatIsLeftAlone(t *testing.T) {
	// It is longer than we would keep, and no shape that format 1 could open.
	newer := md().annotate(history.RevisionAnnotation, "9").annotate(history.Annotation, `{"v":4,"revisions":"`+filler(20*kib)+`"}`)

	t.Run("a reader is told so", func(t *testing.T) {
		_, err := history.Read(newer)
		assert.ErrorIs(t, err, history.ErrNewerFormat)
	})
	t.Run("a change is not recorded, with a warning", func(t *testing.T) {
		_, result := admit(t, newer, newer.tier("batch"))
		assert.Equal(t, history.Result{Warnings: []string{
			"this change is not recorded, because the history was written by a newer capiguard, in format 4",
		}}, result)
	})
	t.Run("any other write is silent", func(t *testing.T) {
		_, updated := admit(t, newer, newer.set("spec.replicas", `5`))
		_, created := admit(t, nil, newer)
		assert.Zero(t, updated)
		assert.Zero(t, created)
	})
	t.Run("it survives a replace", func(t *testing.T) {
		assert.Equal(t, string(newer), string(update(t, newer, newer.bare())))
	})
}

func TestAForgedHistoryRestoresOnlyTrackedFields(t *testing.T) {
	stored := mdAt(t, 2)
	forged := strings.Replace(stored.text(), `"prior":{"spec":{`,
		`"prior":{"metadata":{"name":"other"},"spec":{"replicas":0,"rollout":{"after":"now"},`, 1)
	require.NotEqual(t, stored.text(), forged)

	assert.Equal(t, at(t, stored, 1), at(t, stored.annotate(history.Annotation, forged), 1))
}
