package undo

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/capiguard/capiguard/internal/capi"
)

func TestTheManifestForGitLeavesOutTheProgressOfClusterAPIsControllers(t *testing.T) {
	object := capi.New(capi.Cluster)
	object.SetAnnotations(map[string]string{
		"team": "shop",
		"controlplane.cluster.x-k8s.io/skip-coredns": "",

		"controlplane.cluster.x-k8s.io/remediation-in-progress": "{}",
		"machinedeployment.clusters.x-k8s.io/revision":          "3",
		"runtime.cluster.x-k8s.io/ok-to-delete":                 "",
		"runtime.cluster.x-k8s.io/pending-hooks":                "AfterClusterUpgrade",
		"topology.internal.cluster.x-k8s.io/upgrade-step":       "v1.34.3",
	})
	assert.Equal(t, map[string]string{"team": "shop", "controlplane.cluster.x-k8s.io/skip-coredns": ""},
		(&Plan{Before: object, After: object}).Manifest().GetAnnotations())
}
