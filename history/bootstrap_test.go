package history_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/capiguard/capiguard/history"
)

func withBootstrap(w *history.Write) { w.KeepBootstrap = true }

func (o owner) maxAge(days int) owner {
	return o.set(apiServerArgs, fmt.Sprintf(`[{"name": "v", "value": "2"}, {"name": "audit-log-maxage", "value": "%d"}]`, days))
}

// maxAgeAt is the flag at a revision, or the error.
func maxAgeAt(t *testing.T, o owner, revision int64) string {
	whole, err := history.ReadWhole(o)
	require.NoError(t, err)
	fields, err := whole.BootstrapAt(revision)
	if err != nil {
		require.ErrorIs(t, err, history.ErrLost)
		return "lost"
	}
	return gjson.GetBytes(fields, apiServerArgs+".1.value").Str
}

func maxAges(t *testing.T, o owner) (all []string) {
	for _, entry := range slices.Backward(read(t, o).Revisions) {
		all = append(all, maxAgeAt(t, o, entry.Revision))
	}
	return all
}

func editedControlPlane(t *testing.T) owner {
	o := create(t, kcp().maxAge(10), withBootstrap)
	o = update(t, o, o.maxAge(20), withBootstrap, after(time.Hour))
	return update(t, o, o.set("spec.version", `"v1.35.0"`), withBootstrap, after(2*time.Hour))
}

func TestTheBootstrapLogKeepsItsFormat(t *testing.T) {
	o := editedControlPlane(t)
	assert.Equal(t, stored(t, "v1-bootstrap-log"), o.annotation(history.BootstrapAnnotation))
	assert.Equal(t, []string{"10", "20", "20"}, maxAges(t, o.annotate(history.BootstrapAnnotation, stored(t, "v1-bootstrap-log"))))
	assert.NotContains(t, o.annotation(history.BootstrapAnnotation), "swapoff")
}

func TestTheBootstrapLogCatchesUpWithAWriterThatDoesNotKnowIt(t *testing.T) {
	o := editedControlPlane(t)
	once := update(t, o, o.maxAge(30), after(3*time.Hour))
	twice := update(t, once, once.maxAge(40), after(4*time.Hour))
	for name, test := range map[string]struct {
		owner owner
		want  []string
	}{
		"one change is rebuilt":                     {once, []string{"10", "20", "20", "30"}},
		"of two, the state between them is lost":    {twice, []string{"10", "20", "20", "lost", "40"}},
		"a change that no webhook saw is rebuilt":   {o.maxAge(30), []string{"10", "20", "20", "30"}},
		"without the log, only the newest is known": {once.unannotate(history.BootstrapAnnotation), []string{"lost", "lost", "lost", "30"}},
		"a damaged log counts as none":              {once.annotate(history.BootstrapAnnotation, "{"), []string{"lost", "lost", "lost", "30"}},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, test.want, maxAges(t, test.owner))
			next := update(t, test.owner, test.owner.maxAge(50), withBootstrap, after(5*time.Hour))
			assert.Equal(t, append(test.want, "50"), maxAges(t, next))
		})
	}
}

func TestAWriteThatDropsTheBootstrapLogGetsItBack(t *testing.T) {
	o := editedControlPlane(t)
	assert.Equal(t, string(o), string(update(t, o, o.bare(), withBootstrap)))
}

func TestEachKnownControlPlaneHasItsOwnRuleForWhatRolls(t *testing.T) {
	for _, test := range []struct {
		kind, with, path string
		want             history.Effect
	}{
		{"AnyControlPlane", `{}`, "spec.version", history.Rollout},
		{"AnyControlPlane", `{}`, "spec.infrastructureTemplate.name", history.Rollout},
		{"AnyControlPlane", `{}`, "spec.machineTemplate.metadata.labels.a", history.InPlace},
		{"AnyControlPlane", `{}`, "spec.unknown", ""},
		{"KThreesControlPlane", `{}`, "spec.kthreesConfigSpec.serverConfig.a", history.Rollout},
		{"RKE2ControlPlane", `{}`, "spec.serverConfig.cni", history.Rollout},
		{"RKE2ControlPlane", `{}`, "spec.agentConfig.a", history.Rollout},
		{"TalosControlPlane", `{}`, "spec.controlPlaneConfig.controlplane.a", history.Rollout},
		{"K0sControlPlane", `{}`, "spec.k0sConfigSpec.args", history.Rollout},
		{"K0sControlPlane", `{"k0sConfigSpec": {"args": "a"}}`, "spec.k0sConfigSpec.k0s.a", history.InPlace},
		{"K0sControlPlane", `{"updateStrategy": "InPlace"}`, "spec.version", history.InPlace},
		{"K0sControlPlane", `{"updateStrategy": "Recreate"}`, "spec.version", history.Rollout},
	} {
		before := kcp().set("kind", quote(test.kind)).set("spec.kubeadmConfigSpec", "null").set("spec", test.with)
		assert.Equal(t, test.want, must(history.Compare(before, before.set(test.path, `"new"`))).Effect, "%s of %s with %s", test.path, test.kind, test.with)
	}
}
