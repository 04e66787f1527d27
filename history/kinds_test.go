package history_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/kinds"
)

// It shares its API version with KubeadmControlPlane, as other control planes do.
var _ = kinds.Add(kinds.Kind{
	GroupVersionKind: schema.GroupVersionKind{Group: "controlplane.cluster.x-k8s.io", Version: "v1beta2", Kind: "ToyControlPlane"},
	Role:             kinds.ControlPlane,
	Cloner:           kinds.ByContract,
	MachineTemplate:  "spec.machines",
	Fields: []kinds.Field{
		{Path: "spec.machines", Traits: kinds.Tracked},
		{Path: "spec.machines.image", Traits: kinds.Rolls},
		{Path: "spec.machines.token", Traits: kinds.Secret},
		{Path: "spec.config", Traits: kinds.Secret | kinds.Rolls},
	},
})

func TestAKindThatIsAddedGetsAHistory(t *testing.T) {
	first := create(t, kcp().set("kind", `"ToyControlPlane"`).set("spec.machines", `{"image":"a","size":1,"token":"hunter2"}`))
	for _, test := range []struct {
		name, path  string
		effect      history.Effect
		alsoChanged []string
	}{
		{"a tracked field changes in place", "spec.machines.size", history.InPlace, nil},
		{"a field that rolls makes a rollout", "spec.machines.image", history.Rollout, nil},
		{"a secret among the tracked fields is named and not kept", "spec.machines.token", history.InPlace, []string{"spec.machines.token"}},
		{"a secret that rolls makes a rollout", "spec.config", history.Rollout, []string{"spec.config"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			second := update(t, first, first.set(test.path, `"changed"`))
			var h history.History
			require.NoError(t, json.Unmarshal([]byte(second.text()), &h))
			require.Equal(t, []int64{2, 1}, numbers(h.Revisions))
			assert.Equal(t, test.effect, h.Revisions[0].Effect)
			assert.Equal(t, test.alsoChanged, h.Revisions[0].AlsoChanged)
			assert.JSONEq(t, `{"spec":{"machines":{"image":"a","size":1}}}`, string(at(t, second, 1).set("spec.machines.token", "null")))
			assert.NotContains(t, second.text(), "hunter2")
			assert.Len(t, read(t, second).Revisions, 2, "a reader sees no further change")
		})
	}
	t.Run("which no other kind of its API version takes for its own", func(t *testing.T) {
		_, err := history.Read(first.set("kind", `"KubeadmControlPlane"`))
		assert.ErrorIs(t, err, history.ErrUnreadable)
	})
}

func TestAHistoryFromAnotherAPIVersionGoesOn(t *testing.T) {
	const other = "cluster.x-k8s.io/v1"
	stored := mdAt(t, 3)
	stored = stored.annotate(history.Annotation, strings.Replace(stored.text(), "cluster.x-k8s.io/v1beta2", other, 1))

	t.Run("as if nothing had happened, if the fields are the same", func(t *testing.T) {
		o, result := admit(t, stored, stored.tier("batch"))
		assert.Empty(t, result.Warnings)
		assert.Equal(t, []int64{4, 3, 2, 1}, numbers(read(t, o).Revisions))
		assert.Empty(t, result.Added[0].PriorAPIVersion)
		assert.Contains(t, o.text(), `"apiVersion":"cluster.x-k8s.io/v1beta2"`)
		assert.Equal(t, "web", at(t, o, 1).get(tierLabel))
	})
	t.Run("with a revision that marks the conversion, if a field has moved", func(t *testing.T) {
		moved := stored.annotate(history.Annotation, strings.Replace(stored.text(), `"version":`, `"kubernetes":`, 1))
		o, result := admit(t, moved, moved.tier("batch"))
		assert.Empty(t, result.Warnings)
		assert.Equal(t, []int64{5, 4, 3, 2, 1}, numbers(read(t, o).Revisions))
		assert.Equal(t, other, result.Added[0].PriorAPIVersion)
		assert.Equal(t, history.InPlace, result.Added[0].Effect)
		assert.Equal(t, "v1.34.3", at(t, o, 1).get("spec.template.spec.kubernetes"))
	})
}
