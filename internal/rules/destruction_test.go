package rules

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
)

func TestClusterDeleted(t *testing.T) {
	on := func(title string) []string { return []string{"error on " + title} }
	reviewOf(t, ClusterDeleted, []scenario{
		{name: "a Cluster goes", live: classic, deleted: []string{shop}, want: on(shop), says: "all its Machines"},
		{name: "it is told once if its parts go too", live: classic, deleted: []string{shop, kcp, awsCluster, md}, want: on(shop)},
		{name: "its control plane goes", live: classic, deleted: []string{kcp}, want: on(kcp), says: "loss of its control plane"},
		{name: "its infrastructure goes", live: classic, deleted: []string{awsCluster}, want: on(awsCluster), says: "loss of its infrastructure"},
		{
			name: "its control plane gets a new name", live: classic, deleted: []string{kcp}, want: on(kcp),
			applied: classic.just(kcp, named("next")).and(classic.just(shop, `spec: {controlPlaneRef: {name: next}}`)),
		},
		{name: "a pool is no cluster", live: classic, deleted: []string{md, mdTemplate}},
		{name: "nor is a control plane that no Cluster has", live: classic.without(shop), deleted: []string{kcp}},
		{name: "the Cluster is going already", live: classic.with(shop, deleting), deleted: []string{shop, kcp, awsCluster}},
		{name: "the Cluster speaks for its parts", live: classic.with(shop, ignoring("ClusterDeleted")), deleted: []string{awsCluster}},
		{name: "the Clusters cannot be read", live: classic, deleted: []string{kcp}, unreadable: "Cluster"},
	})
}

func TestToCreateAPartAgainDeletesTheCluster(t *testing.T) {
	for title, want := range map[string][]finding.Reason{shop: {ClusterDeleted}, kcp: {ClusterDeleted},
		awsCluster: {ClusterDeleted}, md: nil} {
		change := Change{Live: graph.NewSet(classic...), Applied: classic, Recreated: keysOf(classic.just(title))}
		assert.Equal(t, want, reasonsIn(Review(t.Context(), change)), title)
	}
}

func TestDowngrade(t *testing.T) {
	running, lowered := classic.and(machine("shop", "v1.34.3", "a")), classic.just(kcp, versionAt("v1.33.0"))
	rollingBack := running.with(kcp, versionAt("v1.33.0"), `status: {upToDateReplicas: 1}`)
	worker := func(version string) objects {
		return machine("shop", version, "w").just("Machine at-"+version, `metadata: {name: worker, ownerReferences: null}`)
	}
	asError, asWarning := []string{"error on " + kcp + " spec.version"}, []string{"warning on " + kcp + " spec.version"}
	reviewOf(t, Downgrade, []scenario{
		{name: "the minor goes below that of every Machine", live: running, applied: lowered, want: asError, says: "Keep it at v1.34.3"},
		{
			name: "an older Machine with no Node is no way back", live: running.and(machine("shop", "v1.33.0", "")), applied: lowered, want: asError,
		},
		{name: "nor is an older worker", live: running.and(worker("v1.33.0")), applied: lowered, want: asError},
		{name: "one still runs the older version", live: running.and(machine("shop", "v1.33.0", "b")), applied: lowered, want: asWarning},
		{name: "only workers are known to run", live: classic.and(worker("v1.34.3")), applied: lowered, want: asWarning},
		{name: "an older patch is fine", live: running, applied: classic.just(kcp, versionAt("v1.34.1"))},
		{
			name: "an upgrade whose Machine never joined can be undone", applied: lowered,
			live: classic.and(machine("shop", "v1.33.0", "a"), machine("shop", "v1.34.3", "")),
		},
		{name: "a downgrade that is stored blocks nothing", live: rollingBack, applied: rollingBack.just(kcp), want: asWarning},
		{
			name: "a topology's is told once, on the Cluster", live: classy.and(machine("depot", "v1.34.3", "a")),
			applied: classy.with(depot, topologyAt("v1.33.0")).with(depotKCP, versionAt("v1.33.0")),
			want:    []string{"error on Cluster depot spec.topology.version"},
		},
		{name: "the Machines cannot be read", live: running, applied: lowered, unreadable: "Machine"},
	})
}

func TestWhoGoesBackIsNotAdvisedToUpgrade(t *testing.T) {
	live := graph.NewSet(classic.and(machine("shop", "v1.34.3", "a"))...)
	controlPlane, workers := classic.just(kcp, versionAt("v1.33.0")), classic.just(md, workersAt("v1.33.0"))
	for name, applied := range map[string]objects{"control plane": controlPlane, "workers": workers, "both": controlPlane.and(workers)} {
		findings := Review(t.Context(), Change{Live: live, Applied: applied}).Findings
		require.NotEmpty(t, findings, name)
		for _, found := range findings {
			assert.Regexp(t, `Keep .* at v1\.34\.3$`, found.Message, name)
			assert.NotContains(t, strings.ToLower(found.Message), "upgrade", name)
		}
	}
}
