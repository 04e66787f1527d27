package undo

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/internal/timeline"
)

func TestAnUndoOfATopologysPoolIsMadeInItsCluster(t *testing.T) {
	const owned = `metadata: {labels: {topology.cluster.x-k8s.io/owned: "", topology.cluster.x-k8s.io/deployment-name: a},
  managedFields: [{manager: capi-topology, fieldsV1: {"f:spec": {"f:template": {"f:spec": {"f:minReadySeconds": {}}}}}}]}`
	const ten, twenty, unset = "minReadySeconds: 10", "minReadySeconds: 20", "minReadySeconds: null"
	for _, test := range []struct {
		name string
		// then and now are fields of the pool. The rest are those of its entries.
		then, now, inCluster, inClass, want string
		refusal                             string
		pins                                bool
	}{
		{name: "an override gets its earlier value", then: ten, now: twenty, inCluster: twenty, want: ten},
		{name: "an override that was added goes", now: twenty, inCluster: twenty},
		{name: "an override goes if the class gives the earlier value", then: ten, now: twenty, inCluster: twenty, inClass: ten},
		{name: "an override that was removed is put back", then: ten, now: unset, want: ten},
		{name: "the class's earlier value is pinned", then: ten, now: twenty, inClass: twenty, want: ten, pins: true},
		{name: "what the class has added is refused", now: twenty, inClass: twenty, refusal: "is supplied by ClusterClass standard"},
		{name: "an override on its way is not overwritten", then: ten, now: twenty, inCluster: "minReadySeconds: 30", refusal: "newer value"},
		{name: "what was added by hand is refused", now: "failureDomain: b", refusal: "was added by hand"},
		{name: "a template is refused", now: "infrastructureRef: {name: b}", refusal: comesFromClass},
		{name: "a lower version is refused", now: "version: v1.35.0", refusal: noTopologyDowngrade},
	} {
		t.Run(test.name, func(t *testing.T) {
			entry := func(fields string) string { return `{name: a, class: general, ` + fields + `}` }
			p := newPlanner(&timeline.Archive{}, edited(t, parse(t, workers, owned, machines(test.then)), machines(test.now)), Options{})
			require.NoError(t, p.choose(t.Context()))

			err := p.restoreInCluster(parse(t, cluster, pools(entry(test.inCluster))),
				parse(t, class, `spec: {workers: {machineDeployments: [`+entry(test.inClass)+`]}}`))
			if test.refusal != "" {
				assert.ErrorContains(t, err, test.refusal)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, parse(t, cluster, pools(entry(test.want))), p.After)
			assert.Equal(t, test.pins, p.Warnings != nil, p.Warnings)
		})
	}
}
