package history_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/history"
)

func TestANewObjectStartsAtRevisionOne(t *testing.T) {
	local := func(w *history.Write) { w.Time = morning.Add(700 * time.Millisecond).In(time.FixedZone("", 3600)) }
	o := create(t, md().annotate(history.CauseAnnotation, "open the shop"), local)

	assert.Equal(t, "1", o.counter())
	assert.Equal(t, []history.Entry{{
		Revision: 1, Time: morning, User: "ana", Manager: "kubectl-edit", Cause: "open the shop", Effect: history.Initial,
	}}, read(t, o).Revisions)
}

func TestADryRunOfACreationIsNotStamped(t *testing.T) {
	_, result := admit(t, nil, md(), dryRun)
	assert.Zero(t, result)
}

func TestAHistoryThatArrivesWithANewObject(t *testing.T) {
	carried := mdAt(t, 3)

	t.Run("is kept after a move or a restore", func(t *testing.T) {
		_, result := admit(t, nil, carried.set("metadata.namespace", `"restored"`), by("velero"))
		assert.Zero(t, result)
	})
	t.Run("gets its counter back", func(t *testing.T) {
		assert.Equal(t, string(carried), string(create(t, carried.unannotate(history.RevisionAnnotation))))
	})
	t.Run("is kept when the spec has moved on, which shows as unobserved", func(t *testing.T) {
		h := read(t, create(t, carried.tier("edited")))
		assert.Equal(t, []int64{4, 3, 2, 1}, numbers(h.Revisions))
		assert.True(t, h.Revisions[0].Unobserved)
	})
	t.Run("starts again on a copy under another name", func(t *testing.T) {
		o := create(t, carried.set("metadata.name", `"shop-batch"`), by("ben"))
		h := read(t, o)
		require.Equal(t, []int64{1}, numbers(h.Revisions))
		assert.Equal(t, "1", o.counter())
		assert.Equal(t, "shop-batch", h.Name)
		assert.Equal(t, "ben", h.Revisions[0].User)
	})
	t.Run("is kept when it was begun before the name was generated", func(t *testing.T) {
		generated := create(t, md().set("metadata.name", `null`)).set("metadata.name", `"shop-x7k2p"`)
		_, result := admit(t, nil, generated, by("velero"))
		assert.Zero(t, result)
	})
}

func TestReinvocationOnCreation(t *testing.T) {
	stamped := create(t, md())
	defaulted := stamped.set("spec.rollout.strategy.type", `"RollingUpdate"`)

	t.Run("changes nothing if no other webhook did", func(t *testing.T) {
		_, result := admit(t, nil, stamped, after(2*time.Second))
		assert.Zero(t, result)
	})
	t.Run("takes another webhook's defaults into revision 1", func(t *testing.T) {
		o := create(t, defaulted, after(2*time.Second))
		assert.Equal(t, []int64{1}, numbers(read(t, o).Revisions))
		assert.Equal(t, "RollingUpdate", at(t, o, 1).get("spec.rollout.strategy.type"))
	})
	for name, other := range map[string]option{
		"is not assumed of another user's stamp": by("velero"),
		"is not assumed of an old stamp":         after(time.Hour),
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, string(owner(stamped.text()).set("generation", "null")), string(canonical([]byte(create(t, defaulted, other).text()))),
				"it is kept, but its generation vouches for nothing")
		})
	}
}
