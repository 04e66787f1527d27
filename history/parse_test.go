package history_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/history"
)

func TestAFieldOfAnEntryThatALaterReleaseAddedIsKept(t *testing.T) {
	o := mdAt(t, 2)
	o = o.annotate(history.Annotation, strings.Replace(o.text(), `{"revision":2,`, `{"revision":2,"ticket":12345678901234567890123,`, 1))
	assert.Contains(t, update(t, o, o.tier("next")).text(), `{"revision":2,"ticket":12345678901234567890123,`)
}

func TestAHistoryStartsWithTheGenerationThatItsObjectWillHave(t *testing.T) {
	const start = `{"v":3,"generation":%d,`
	o := create(t, md())
	assert.True(t, strings.HasPrefix(o.text(), fmt.Sprintf(start, 1)), o.text())

	o = o.set("metadata.generation", "5")
	o = update(t, o, o.tier("batch"))
	assert.True(t, strings.HasPrefix(o.text(), fmt.Sprintf(start, 6)), o.text())

	missed := o.tier("missed").set("metadata.generation", "7")
	o = update(t, missed, missed.annotate("note", "a"))
	assert.True(t, strings.HasPrefix(o.text(), fmt.Sprintf(start, 7)), "a write that leaves the spec leaves the generation: %s", o.text())
}

// hostile are histories of nearly the 64 KiB that are written, each built to be slow in its own way.
func hostile() map[string]string {
	build := func(current, prior string, revisions int) string {
		var entries []string
		for n := revisions; n > 0; n-- {
			entries = append(entries, fmt.Sprintf(`{"revision":%d,"prior":{"spec":{"template":%s}}}`, n, prior))
		}
		return `{"v":1,"apiVersion":"cluster.x-k8s.io/v1beta2","name":"shop-workers","current":{"spec":{"template":` + current +
			`}},"revisions":[` + strings.Join(entries, ",") + `]}`
	}
	nested := func(depth int) string { return strings.Repeat(`{"a":`, depth) + "1" + strings.Repeat("}", depth) }
	var members []string
	for n := range 5000 {
		members = append(members, fmt.Sprintf(`"%x":1`, n))
	}
	return map[string]string{
		"deep": build(nested(5000), nested(5000), 1),
		"wide": build("{"+strings.Join(members, ",")+"}", `{"a":1}`, history.MaxRevisions),
	}
}

// BenchmarkHostile is the webhook's work on a creation and the next update, and then a reader's on every revision.
func BenchmarkHostile(b *testing.B) {
	for name, text := range hostile() {
		o := md().annotate(history.Annotation, text)
		changed := o.tier("batch")
		b.Run(name+"/record", func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				must(history.Record(history.Write{Object: o, Time: morning}))
				must(history.Record(history.Write{Object: changed, OldObject: o, Time: morning}))
			}
		})
		b.Run(name+"/read", func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				must(read(b, o).Changes())
			}
		})
	}
}

func TestAHostileHistoryGetsInTheWayOfNoWrite(t *testing.T) {
	for name, text := range hostile() {
		t.Run(name, func(t *testing.T) {
			o := create(t, md().annotate(history.Annotation, text))
			o = update(t, o, o.tier("batch"))
			assert.Equal(t, "web", at(t, o, read(t, o).Revisions[1].Revision).get(tierLabel))
			assert.LessOrEqual(t, len(o.text()), 64*kib)
		})
	}
}

func TestAHistoryPastALimitIsUnreadable(t *testing.T) {
	const head = `{"v":1,"apiVersion":"cluster.x-k8s.io/v1beta2","current":`
	for words, text := range map[string]string{
		"larger than 192 KiB":     head + `{"a":"` + filler(192*kib) + `"},"revisions":[{"revision":1}]}`,
		"more than 256 revisions": head + `{},"revisions":[` + strings.Repeat(`{"revision":1},`, 256) + `{"revision":1}]}`,
		"max depth":               head + strings.Repeat("[", 60*kib),
		"after top-level value":   head + `{},"revisions":[{"revision":1}]}}`,
	} {
		_, err := history.Read(md().annotate(history.Annotation, text))
		require.ErrorIs(t, err, history.ErrUnreadable, words)
		assert.Contains(t, err.Error(), words)
	}
}
