package webhooks

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestTheWarningAboutAClassSaysWhyAClusterWasLeftOut(t *testing.T) {
	users := []client.ObjectKey{{Namespace: "prod", Name: "a"}, {Namespace: "prod", Name: "b"}}
	sound, broken := classEffect{judged: true}, classEffect{judged: true, breakage: "it is denied"}
	for name, c := range map[string]struct {
		effects []classEffect
		want    []string
	}{
		"all are sound": {[]classEffect{sound, sound}, nil},
		"one breaks": {[]classEffect{sound, broken}, []string{
			"ClusterClass standard would break 1 Cluster: prod/b. 2 of its 2 Clusters could be checked", "it is denied"}},
		"time ran out": {[]classEffect{sound, {}}, []string{
			"ClusterClass standard breaks none that was tried, but only 1 of its 2 Clusters could be checked in the time allowed; " +
				"kubectl capiguard check -f checks them all"}},
		"a webhook is down": {[]classEffect{{obstacle: "connection refused"}, {}}, []string{
			"ClusterClass standard breaks none that was tried, but only 0 of its 2 Clusters could be checked: connection refused"}},
	} {
		var a answer
		a.reportClass("standard", users, c.effects)
		assert.Equal(t, c.want, a.warnings, name)
		assert.Empty(t, a.refusals, name)
	}
}
