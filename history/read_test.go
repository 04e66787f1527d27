package history_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/history"
)

func TestAnObjectWithNoHistoryHasNoneToRead(t *testing.T) {
	_, err := history.Read(md())
	assert.ErrorIs(t, err, history.ErrNone)
}

func TestOnlyKnownKindsAreUnderstood(t *testing.T) {
	for _, test := range []struct {
		name   string
		object owner
		want   string
	}{
		{"v1beta1 is not", md().set("apiVersion", `"cluster.x-k8s.io/v1beta1"`), `"cluster.x-k8s.io/v1beta1"`},
		{"a Machine is not", md().set("kind", `"Machine"`), `"Machine"`},
		{"YAML is not", owner("kind: MachineDeployment"), "as JSON"},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, err := history.Read(test.object)
			require.ErrorContains(t, err, test.want)
			_, err = history.Compare(md(), test.object)
			require.ErrorContains(t, err, test.want)
			result, err := history.Record(history.Write{Object: test.object})
			require.ErrorContains(t, err, test.want)
			assert.Zero(t, result)
		})
	}
}

func TestOwnersOfTwoKindsCannotBeCompared(t *testing.T) {
	_, err := history.Compare(md(), kcp())
	assert.EqualError(t, err, "cannot compare a MachineDeployment with a KubeadmControlPlane")
}

func TestARevisionThatIsNotKeptCannotBeRebuilt(t *testing.T) {
	h := read(t, mdAt(t, 5, keep(2)))
	for _, revision := range []int64{-1, 0, 3, 6} {
		_, err := h.At(revision)
		assert.ErrorContains(t, err, "is not kept", "revision %d", revision)
	}
}

func TestChanges(t *testing.T) {
	t.Run("the oldest revision that is kept still tells what it changed", func(t *testing.T) {
		changes, err := read(t, mdAt(t, 5, keep(2))).Changes()
		require.NoError(t, err)
		assert.Equal(t, []history.Change{{
			Path: []string{"spec", "template", "metadata", "labels", "tier"},
			From: []byte(`"t3"`), To: []byte(`"t4"`), Effect: history.InPlace,
		}}, changes[4])
	})
	t.Run("the first revision changed nothing", func(t *testing.T) {
		changes, err := read(t, mdAt(t, 2)).Changes()
		require.NoError(t, err)
		assert.Empty(t, changes[1])
	})
}
