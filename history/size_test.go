package history_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/history"
)

func filler(size int) string { return strings.Repeat("x", size) }

// leaving pads an owner's annotations until size bytes are left for its history.
func (o owner) leaving(size int) owner {
	const key = "padding"
	return o.annotate(key, filler(256*kib-16*kib-len(o.json("spec"))-len(key)-size))
}

const note = "spec.template.metadata.annotations.note"

// noted gives an owner's Machines an annotation of so many KiB.
func (o owner) noted(letter string, size int) owner {
	return o.set(note, quote(strings.Repeat(letter, size*kib)))
}

func TestTheOldestRevisionsGoFirst(t *testing.T) {
	for _, test := range []struct {
		name         string
		keep, oldest int
	}{
		{"twenty are kept by default", 0, 6},
		{"fewer can be kept", 3, 23},
		{"the newest can be kept alone", 1, 25},
		{"more can be kept", 30, 1},
		{"a negative number means the default", -1, 6},
	} {
		t.Run(test.name, func(t *testing.T) {
			o := mdAt(t, 25, keep(test.keep))
			h := read(t, o)
			assert.Equal(t, "25", o.counter())
			assert.Len(t, h.Revisions, 25-test.oldest+1)
			assert.EqualValues(t, test.oldest, h.Revisions[len(h.Revisions)-1].Revision)
		})
	}
}

func TestALowerKeepWaitsForTheNextRevision(t *testing.T) {
	o := mdAt(t, 5)
	assert.Equal(t, o.text(), update(t, o, o, keep(2)).text())
	assert.Equal(t, []int64{6, 5}, numbers(read(t, update(t, o, o.tier("batch"), keep(2))).Revisions))
}

func TestAHistoryStaysWithin16KiB(t *testing.T) {
	o := create(t, md())
	for n := 2; n <= 12; n++ {
		o = update(t, o, o.set(note, quote(strconv.Itoa(n)+filler(3*kib))))
		require.LessOrEqual(t, len(o.text()), 16*kib)
	}
	assert.Greater(t, len(o.text()), 12*kib)
	assert.Equal(t, "10"+filler(3*kib), at(t, o, 10).get(note))
}

func TestAHistoryGrowsToKeepItsLastChangeUndoable(t *testing.T) {
	o := mdAt(t, 6)
	o = update(t, o, o.noted("a", 9))
	require.LessOrEqual(t, len(o.text()), 16*kib)
	grown, result := admit(t, o, o.noted("b", 9))

	t.Run("and keeps every revision", func(t *testing.T) {
		assert.Empty(t, result.Warnings)
		assert.Equal(t, []int64{8, 7, 6, 5, 4, 3, 2, 1}, numbers(read(t, grown).Revisions))
		assert.Equal(t, o.get(note), at(t, grown, 7).get(note))
	})
	t.Run("and stays whole through a scale, a dry run and a move", func(t *testing.T) {
		assert.Equal(t, grown.text(), update(t, grown, grown.set("spec.replicas", "5")).text())
		assert.Equal(t, grown.text(), update(t, grown, grown.tier("batch"), dryRun).text())
		assert.Equal(t, grown.text(), create(t, grown, by("velero")).text())
	})
	t.Run("and goes back to 16 KiB, with a warning, once it can", func(t *testing.T) {
		next := update(t, grown, grown.tier("a"))
		require.Len(t, read(t, next).Revisions, 9)
		next, result := admit(t, next, next.tier("b"))
		assert.LessOrEqual(t, len(next.text()), 16*kib)
		assert.Equal(t, []string{"the history drops the oldest 8 of its 10 revisions, because the tracked fields and their " +
			"earlier values outgrow the 16 KiB of a history; keep large values out of spec.template"}, result.Warnings)
	})
}

func TestTheLastChangeCanBeUndoneWhateverItsSize(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 7, 9, 15, 17, 25, 31, 40, 63, 70} {
		t.Run(strconv.Itoa(size)+" KiB", func(t *testing.T) {
			o := mdAt(t, 3)
			for step, edit := range []func(owner) owner{
				func(o owner) owner { return o.noted("a", size) },
				func(o owner) owner { return o.noted("b", size) },
				func(o owner) owner { return o.tier("batch") },
				func(o owner) owner { return o.noted("c", size) },
				func(o owner) owner { return o.set("spec.template.metadata.annotations", "null") },
			} {
				old := o
				var result history.Result
				o, result = admit(t, old, edit(old))
				h := read(t, o)
				require.LessOrEqual(t, len(o.text()), 64*kib, "step %d", step)
				require.GreaterOrEqual(t, len(h.Revisions), 2, "step %d", step)
				if len(result.Added) == 0 {
					require.Equal(t, old.text(), o.text(), "step %d: what is not recorded costs no revision", step)
					require.NotEmpty(t, result.Warnings, "step %d", step)
				} else {
					require.Equal(t, old.json("spec.template"), at(t, o, h.Revisions[1].Revision).json("spec.template"), "step %d", step)
				}
			}
		})
	}
}

func TestAChangeThatIsTooLargeToRecord(t *testing.T) {
	stored := mdAt(t, 3)
	large, result := admit(t, stored, stored.noted("a", 70))

	t.Run("leaves the history as it is, with a warning", func(t *testing.T) {
		assert.Equal(t, history.Result{Warnings: []string{"this change is not recorded, because the tracked fields and their earlier values " +
			"outgrow the 64 KiB of a history; keep large values out of spec.template. Undo can still go back to revision 3"}}, result)
	})
	t.Run("shows to a reader as unobserved", func(t *testing.T) {
		assert.True(t, read(t, large).Revisions[0].Unobserved)
		assert.Nil(t, at(t, large, 3).get(note))
	})
	t.Run("draws no warning from a scale, or from its undo", func(t *testing.T) {
		for _, request := range []owner{large.set("spec.replicas", "5"), stored} {
			_, result := admit(t, large, request)
			assert.Zero(t, result)
		}
	})
	t.Run("still adopts an object, as it was", func(t *testing.T) {
		old := md().set("metadata.generation", "4")
		o := update(t, old, old.noted("a", 70))
		assert.Equal(t, []int64{2, 1}, numbers(read(t, o).Revisions))
		assert.EqualValues(t, 4, read(t, o).Generation, "the next write must not skip the webhook")
	})
}

func TestAWarningOfDroppedRevisionsGivesTheRemedy(t *testing.T) {
	t.Parallel()
	stored, long := mdAt(t, 3), mdAt(t, 2).noted("a", 15)
	for range 3 {
		long = update(t, long, long.tier(long.counter()))
	}
	for _, test := range []struct {
		name         string
		old, request owner
		keep         int
		want         string
	}{
		{
			"a large object that is applied client-side", stored,
			stored.annotate("kubectl.kubernetes.io/last-applied-configuration", filler(240*kib)), 0,
			"drops 3 of its 3 revisions, because the object leaves only 0 bytes of Kubernetes' 256 KiB for annotations; " +
				"remove kubectl.kubernetes.io/last-applied-configuration and apply with --server-side",
		},
		{"another large object", stored, stored.leaving(100), 0,
			"leaves only 100 bytes of Kubernetes' 256 KiB for annotations; make its other annotations or its spec smaller"},
		{"a server that keeps many revisions", long, long.tier("next"), 100,
			"outgrow the 16 KiB of a history; keep large values out of spec.template, or lower the server's --keep-revisions"},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, result := admit(t, test.old, test.request, keep(test.keep))
			require.Len(t, result.Warnings, 1)
			assert.Contains(t, result.Warnings[0], test.want)
		})
	}
}

func TestAHistoryMakesWayForTheRestOfTheObject(t *testing.T) {
	t.Parallel()
	stored := mdAt(t, 5)
	exact := stored.leaving(len(stored.text()))
	withStatus := exact.set("status", `{}`)

	for _, test := range []struct {
		name         string
		old, request owner
		want         []int64
	}{
		{"an exact fit is left alone", stored, exact, []int64{5, 4, 3, 2, 1}},
		{"one more byte of annotations costs a revision", stored, exact.annotate("a", ""), []int64{5, 4, 3, 2}},
		{"one more byte of spec costs a revision", stored, exact.set("spec.replicas", `10`), []int64{5, 4, 3, 2}},
		{"the status counts", stored, withStatus, []int64{5, 4, 3, 2}},
		{"the stored status counts when the request has none", withStatus, exact, []int64{5, 4, 3, 2}},
		{"a carried history is cut too", nil, withStatus, []int64{5, 4, 3, 2}},
	} {
		t.Run(test.name, func(t *testing.T) {
			o, result := admit(t, test.old, test.request)
			assert.Equal(t, test.want, numbers(read(t, o).Revisions))
			if len(test.want) == 5 {
				assert.Empty(t, result.Warnings)
				return
			}
			require.Len(t, result.Warnings, 1)
			assert.Contains(t, result.Warnings[0], "drops the oldest 1 of its 5 revisions, because the object leaves only")
		})
	}
}

func TestWhenNothingFits(t *testing.T) {
	t.Parallel()
	const warning = "only the revision number is kept"
	stored := mdAt(t, 3)
	full := update(t, stored, stored.leaving(100))

	for _, test := range []struct {
		name         string
		old, request owner
		want         string
	}{
		{"the annotations have grown", stored, stored.leaving(100), "3"},
		{"a new object's template alone is over 64 KiB", nil, md().noted("a", 65), "1"},
		{"the object is new", nil, md().leaving(0), "1"},
		{"the next change still counts", full, full.tier("batch"), "4"},
	} {
		t.Run("the counter is kept with a warning: "+test.name, func(t *testing.T) {
			o, result := admit(t, test.old, test.request)
			assert.Equal(t, test.want, o.counter())
			assert.Empty(t, o.text())
			require.Len(t, result.Warnings, 1)
			assert.Contains(t, result.Warnings[0], warning)
		})
	}
	t.Run("a write that changes nothing is silent", func(t *testing.T) {
		_, result := admit(t, full, full)
		assert.Zero(t, result)
	})
	t.Run("the history resumes at the counter once there is room", func(t *testing.T) {
		o := update(t, full, full.unannotate("padding").tier("batch"))
		assert.Equal(t, []int64{4, 3}, numbers(read(t, o).Revisions))
	})
	t.Run("even the counter goes if it would fail the write", func(t *testing.T) {
		o := update(t, stored, stored.annotate("padding", filler(256*kib-len("padding"))))
		assert.Len(t, o.get("metadata.annotations"), 1)
	})
}
