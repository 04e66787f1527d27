package history_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/history"
)

func TestAnUpdateContinuesTheStoredHistoryAlone(t *testing.T) {
	stored := mdAt(t, 3)
	changed := update(t, stored, stored.tier("batch"))
	require.Equal(t, []int64{4, 3, 2, 1}, numbers(read(t, changed).Revisions))

	for name, request := range map[string]owner{
		"a replace drops every annotation":  stored.set("metadata.annotations", `null`),
		"Git holds a stale copy":            mdAt(t, 2).tier("t3"),
		"the history is edited by hand":     stored.annotate(history.Annotation, strings.ReplaceAll(stored.text(), "ana", "eve")),
		"the counter is edited by hand":     stored.annotate(history.RevisionAnnotation, "99"),
		"the request's copy is unreadable":  stored.annotate(history.Annotation, "{"),
		"the request claims a newer format": stored.annotate(history.Annotation, `{"v":4}`),
		"we are reinvoked on our own stamp": changed.tier("t3"),
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, string(stored), string(update(t, stored, request)), "with no change")
			assert.Equal(t, string(changed), string(update(t, stored, request.tier("batch"))), "with a change")
		})
	}
}

func TestADryRunOfAnUpdateShowsOnlyTheUsersChange(t *testing.T) {
	stored := mdAt(t, 2)
	for _, test := range []struct {
		name         string
		old, request owner
	}{
		{"a change adds no revision", stored, stored.tier("batch")},
		{"a file without our annotations gets the stored ones", stored, stored.bare().tier("batch")},
		{"an object with no history is not adopted", md(), md().tier("batch")},
		{"a history that only the file has is dropped", md(), stored},
		{"a change that got past us is not recorded", stored.tier("missed"), stored.tier("batch")},
	} {
		t.Run(test.name, func(t *testing.T) {
			shown, result := admit(t, test.old, test.request, dryRun)
			assert.Empty(t, result.Added)
			assert.Equal(t, test.old.counter(), shown.counter())
			assert.Equal(t, test.old.text(), shown.text())
		})
	}
}

func TestAnObjectWithNoHistoryIsAdopted(t *testing.T) {
	adopted := history.Entry{Revision: 1, FoundAt: morning, Effect: history.Initial}

	t.Run("its old state becomes revision 1, with no user and no time", func(t *testing.T) {
		o, result := admit(t, md(), md().tier("batch"))
		require.Equal(t, []int64{1, 2}, numbers(result.Added))
		assert.Equal(t, adopted, result.Added[0])
		assert.Equal(t, "ana", result.Added[1].User)
		assert.Equal(t, "web", at(t, o, 1).get(tierLabel))
		assert.Empty(t, result.Warnings)
	})
	t.Run("a write that changes nothing tracked adopts it too", func(t *testing.T) {
		o := update(t, md(), md().set("spec.replicas", `5`))
		assert.Equal(t, []history.Entry{adopted}, read(t, o).Revisions)
	})
}

func TestAChangeThatGotPastUs(t *testing.T) {
	missed := create(t, md()).set(mdVersion, `"v1.35.0"`)
	unobserved := history.Entry{
		Revision: 2, Effect: history.Rollout, Unobserved: true,
		Prior: []byte(`{"spec":{"template":{"spec":{"version":"v1.34.3"}}}}`),
	}

	t.Run("is noticed by a reader", func(t *testing.T) {
		assert.Equal(t, unobserved, read(t, missed).Revisions[0])
		assert.Equal(t, "v1.35.0", at(t, missed, 2).get(mdVersion))
		assert.Equal(t, "v1.34.3", at(t, missed, 1).get(mdVersion))
	})
	t.Run("is recorded before the next, with no user or cause", func(t *testing.T) {
		o, result := admit(t, missed, missed.tier("batch").annotate(history.CauseAnnotation, "move"), after(time.Hour))
		want := unobserved
		want.Time = morning.Add(time.Hour)

		require.Equal(t, []int64{2, 3}, numbers(result.Added))
		assert.Equal(t, want, result.Added[0])
		assert.Equal(t, history.InPlace, result.Added[1].Effect)
		assert.False(t, result.Added[1].Unobserved)
		assert.Equal(t, "web", at(t, o, 2).get(tierLabel))
	})
	t.Run("is recorded by a write that changes nothing", func(t *testing.T) {
		assert.Equal(t, "2", update(t, missed, missed).counter())
	})
	t.Run("is recorded by the write that takes it back", func(t *testing.T) {
		_, result := admit(t, missed, md())
		assert.Equal(t, []int64{2, 3}, numbers(result.Added))
	})
	t.Run("is noticed in the bootstrap configuration", func(t *testing.T) {
		h := read(t, create(t, kcp()).set(apiServerArgs, sortedArgs))
		assert.Equal(t, history.Entry{Revision: 2, Effect: history.Rollout, Unobserved: true, AlsoChanged: []string{kubeadm}},
			withoutPriors(h.Revisions[0])[0])
	})
}

func TestAnObjectThatIsLeavingPassesUntouched(t *testing.T) {
	stored := mdAt(t, 2)
	deleting := stored.set("metadata.deletionTimestamp", `"2026-12-25T10:00:00Z"`)
	moving := stored.annotate("clusterctl.cluster.x-k8s.io/delete-for-move", "")
	for _, test := range []struct {
		name         string
		old, request owner
	}{
		{"it is being deleted", deleting, deleting},
		{"it is being deleted and has no history", deleting.bare(), deleting.bare()},
		{"it is being deleted and the request does not say so", deleting, stored},
		{"it is being marked for a move", stored, moving},
		{"it is marked for a move", moving, moving.bare()},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, result := admit(t, test.old, test.request.tier("batch"))
			assert.Zero(t, result)
		})
	}
}

func TestACauseCountsOnlyInTheWriteThatChangesIt(t *testing.T) {
	because := func(o owner, cause string) owner { return o.annotate(history.CauseAnnotation, cause) }
	o := create(t, md())
	o = update(t, o, because(o.tier("a"), "X"))
	o = update(t, o, o.tier("b"))
	o = update(t, o, because(o, "ahead of its change"))
	o = update(t, o, o.tier("c"))
	o = update(t, o, because(o.tier("d"), "Y"))
	o = update(t, o, o.tier("e").unannotate(history.CauseAnnotation))

	causes := map[int64]string{}
	for _, entry := range read(t, o).Revisions {
		causes[entry.Revision] = entry.Cause
	}
	assert.Equal(t, map[int64]string{1: "", 2: "X", 3: "", 4: "", 5: "Y", 6: ""}, causes)
}

func TestALongCauseDoesNotPushOutOlderRevisions(t *testing.T) {
	o := mdAt(t, 3)
	h := read(t, update(t, o, o.tier("batch").annotate(history.CauseAnnotation, strings.Repeat("€", 20*kib))))

	assert.Equal(t, []int64{4, 3, 2, 1}, numbers(h.Revisions))
	assert.Regexp(t, `^€+…$`, h.Revisions[0].Cause)
}

func TestOtherAnnotationsAreNeverTouched(t *testing.T) {
	const upstream = "machinedeployment.clusters.x-k8s.io/revision"
	first := create(t, md().annotate(upstream, "7").annotate("gone", "soon"))
	second := update(t, first, first.set(mdVersion, `"v1.35.0"`).unannotate("gone"))

	assert.Equal(t, "2", second.counter())
	assert.Equal(t, "7", second.annotation(upstream))
	assert.Empty(t, second.annotation("gone"))
}

func TestAHundredEditsOfAnAnnotationMakeNoRevision(t *testing.T) {
	first := mdAt(t, 2)
	o := first
	for i := range 100 {
		o = update(t, o, o.annotate("example.com/heartbeat", strconv.Itoa(i)), after(time.Duration(i)*time.Minute))
	}
	assert.Equal(t, "2", o.counter())
	assert.Equal(t, first.text(), o.text())
}
