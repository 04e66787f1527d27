package undo

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

func TestAVersionGoesBackOnlyWhereClusterAPIGoesAlong(t *testing.T) {
	kcp, topology := kinds.KubeadmControlPlane, kinds.WithHistory(capi.Cluster)
	const older, present, newer = "v1.34.3", "v1.35.0", "v1.37.0"
	for _, test := range []struct {
		name   string
		change versionChange
		want   string
		// possible says that --allow-downgrade restores the version, and so is offered.
		possible bool
	}{
		{"a control plane goes down on request", versionChange{kind: kcp, then: older}, "kubeadm does not support", true},
		{"a control plane goes up on request", versionChange{kind: kcp, then: "v1.35.1"}, "does not upgrade", true},
		{"a refused dry run is quoted", versionChange{kind: kcp, then: newer, refusal: "too far"}, "refuses that: too far", false},
		{"a topology stays with its control plane", versionChange{kind: topology, then: older, controlPlane: present}, "go forward", false},
		{
			"the annotation does not lower a control plane",
			versionChange{kind: topology, then: older, controlPlane: present, skipsVersionCheck: true}, "go forward", false,
		},
		{
			"a control plane that cannot be read may be newer",
			versionChange{kind: topology, then: older, skipsVersionCheck: true}, "go forward", false,
		},
		{
			"an upgrade that has not begun needs the annotation",
			versionChange{kind: topology, then: older, controlPlane: older}, "disable-update-version-check", false,
		},
		{
			"an upgrade that has not begun goes back with the annotation",
			versionChange{kind: topology, then: older, controlPlane: older, skipsVersionCheck: true}, "only on request", true,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			test.change.present = present
			why := test.change.obstacle()
			assert.Contains(t, why, test.want)
			assert.Equal(t, test.possible, strings.Contains(why, "--allow-downgrade"), why)
			test.change.allowed = true
			assert.Equal(t, test.possible, test.change.obstacle() == "")
		})
	}
}
