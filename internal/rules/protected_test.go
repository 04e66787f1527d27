package rules

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
)

const protect = `metadata: {labels: {capiguard.io/protect: "true"}}`

func TestProtected(t *testing.T) {
	const spot, awsSpot, bare = "MachinePool spot", "AWSMachinePool spot", "MachineSet bare"
	const instances = `{metadata: {labels: {cluster.x-k8s.io/cluster-name: shop}}, spec: {providerIDList: [a]}}`
	on := func(title string) []string { return []string{"error on " + title} }
	live, managed := classic.with(shop, protect).and(pool, bareSet), classy.with(depot, protect)
	const metal = "MetalCluster shop"
	onMetal := live.with(shop, `spec: {infrastructureRef: {apiGroup: metal.example.com, kind: MetalCluster}}`).
		and(live.just(awsCluster, `{apiVersion: metal.example.com/v1, kind: MetalCluster}`))
	reviewOf(t, Protected, []scenario{
		{name: "a protected Cluster goes", live: live, deleted: []string{shop}, want: on(shop), says: "has the label capiguard.io/protect"},
		{name: "it is told once if its parts go too", live: live, deleted: []string{shop, kcp, awsCluster, md}, want: on(shop)},
		{name: "its control plane goes", live: live, deleted: []string{kcp}, want: on(kcp), says: "meant, remove the label in an earlier"},
		{name: "its infrastructure goes", live: live, deleted: []string{awsCluster}, want: on(awsCluster)},
		{name: "a MachineDeployment goes", live: live, deleted: []string{md}, want: on(md), says: "scale the pool to 0"},
		{name: "a MachinePool goes", live: live, deleted: []string{spot}, want: on(spot)},
		{name: "a bare MachineSet goes", live: live, deleted: []string{bare}, want: on(bare)},
		{name: "a provider's pool goes with its instances", live: live.with(awsSpot, instances), deleted: []string{awsSpot}, want: on(awsSpot)},
		{name: "the label comes with the change", live: classic, applied: live.just(shop), deleted: []string{md}, want: on(md)},
		{name: "a pool goes that the topology lists", live: managed, deleted: []string{depotMD}, want: on(depotMD)},
		{
			name: "the policy may not match its infrastructure", live: onMetal, deleted: []string{metal},
			want: []string{"warning on " + metal}, says: "only if metal.example.com was added to the policy",
		},
		{
			name: "the label is mistyped", live: classic, applied: classic.just(shop, `metadata: {labels: {capiguard.io/protect: "True"}}`),
			want: []string{"warning on " + shop + " metadata.labels"}, says: `only "true" counts`,
		},

		{name: "the label is false", live: live, applied: live.just(shop, `metadata: {labels: {capiguard.io/protect: "false"}}`)},
		{name: "the Cluster has no label", live: classic, deleted: []string{shop, md}},
		{name: "the label is not true", live: live.with(shop, `metadata: {labels: {capiguard.io/protect: "no"}}`), deleted: []string{shop}},
		{name: "only a neighbour has the label", live: classic.and(managed), deleted: []string{kcp, md}},
		{name: "the label goes with the change", live: live, applied: classic.just(shop), deleted: []string{md}},
		{name: "the Cluster is going already", live: live.with(shop, deleting), deleted: []string{shop, kcp, awsCluster, md}},
		{name: "a pool is scaled to 0", live: live.with(md, replicas(0)), deleted: []string{md}},
		{name: "a provider's pool has no instances", live: live.with(awsSpot, instances, `spec: null`), deleted: []string{awsSpot}},
		{name: "the topology drops a pool", live: managed, applied: managed.just(depot, pools("")), deleted: []string{depotMD}},
		{name: "templates are not protected", live: live, deleted: []string{mdTemplate, configTemplate}},
		{name: "the Clusters cannot be read", live: live, deleted: []string{md}, unreadable: "Cluster"},
	})
}

func TestAProtectedPoolCannotBeCreatedAgainByForce(t *testing.T) {
	live := classic.with(shop, protect)
	change := Change{Live: graph.NewSet(live...), Applied: live.just(md, replicas(0)), Recreated: keysOf(live.just(md))}
	assert.Equal(t, []finding.Reason{Protected}, reasonsIn(Review(t.Context(), change)))
}
