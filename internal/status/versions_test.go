package status

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/capiguard/capiguard/convergence"
)

func TestAClustersVersions(t *testing.T) {
	const old, next = "v1.34.3", "v1.35.0"
	owner := func(version, outdated string) Owner {
		return Owner{Versions: ownerVersions(version, convergence.Group{Versions: outdated})}
	}
	for name, test := range map[string]struct {
		version     string
		hasTopology bool
		owners      []Owner
		want        string
	}{
		"a rollout at one version shows one":      {next, false, []Owner{owner(next, next), owner(next, "")}, next},
		"an upgrade shows the old and the new":    {next, false, []Owner{owner(next, old), owner(next, old+", "+next)}, old + "->" + next},
		"a pool that stays behind is no upgrade":  {next, false, []Owner{owner(next, ""), owner(old, "")}, next + "," + old},
		"under a topology it has its turn coming": {next, true, []Owner{owner(next, ""), owner(old, "")}, old + "->" + next},
		"with no control plane the pools tell":    {"", false, []Owner{owner(old, "")}, old},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, test.want, clusterVersions(test.version, test.hasTopology, test.owners).VersionSummary())
		})
	}
}
