package history_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/capiguard/capiguard/history"
)

func (o owner) maxAge(days int) owner {
	return o.set(apiServerArgs, fmt.Sprintf(`[{"name": "v", "value": "2"}, {"name": "audit-log-maxage", "value": "%d"}]`, days))
}

// maxAgeAt is the flag at a revision, or the error.
func maxAgeAt(t *testing.T, o owner, revision int64) string {
	fields, err := read(t, o).BootstrapAt(revision)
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

func TestEachBootstrapConfigurationIsRebuilt(t *testing.T) {
	o := create(t, kcp().maxAge(10))
	o = update(t, o, o.maxAge(20))
	o = update(t, o, o.set("spec.version", `"v1.35.0"`))
	assert.Equal(t, []string{"10", "20", "20"}, maxAges(t, o))
	assert.Equal(t, []string{"10", "20", "20", "30"}, maxAges(t, o.maxAge(30)), "also after a change that no webhook saw")
	assert.Empty(t, o.annotation(history.BootstrapAnnotation))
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
		assert.Equal(t, test.want, must(history.Compare(before, before.set(test.path, `"new"`))).Effect, "%s of %s with %s", test.path,
			test.kind, test.with)
	}
}
