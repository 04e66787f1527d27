package check

import (
	"cmp"
	"maps"
	"slices"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/plan"
	"github.com/capiguard/capiguard/internal/report"
)

// totals sums up the plans of some rows, and says in which order each cluster replaces its Machines.
func (c *checker) totals(rows []*row) *report.Totals {
	totals, byCluster := &report.Totals{}, map[graph.Key][]*row{}
	for _, r := range rows {
		if totals.Add(r.Change); r.Change != nil && r.Change.PausedBy == "" {
			byCluster[r.clusterKey()] = append(byCluster[r.clusterKey()], r)
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(byCluster), graph.Compare) {
		if pools := rollingPools(byCluster[key]); pools != nil {
			steps := plan.Steps(typedCluster(objectIn(c.after, key)), pools)
			totals.Rollouts = append(totals.Rollouts, report.ClusterRollout{Namespace: key.Namespace, Cluster: key.Name, Steps: steps})
		}
	}
	totals.ClustersRolled = len(totals.Rollouts)
	return totals
}

// rollingPools takes the rows of one cluster. A new pool is among them if the cluster loses another: that is how a renamed pool shows.
func rollingPools(rows []*row) (pools []plan.Rolling) {
	losesPool := slices.ContainsFunc(rows, func(r *row) bool {
		return r.Change.Deletes() && r.Change.Counts.Delete > 0 && !r.Change.Replaces()
	})
	for _, r := range rows {
		pool := report.Pool{Name: cmp.Or(r.Part, r.Kind+" "+r.Name), Range: r.Change.Range}
		if r.Change.Replaces() {
			pools = append(pools, plan.Rolling{Pool: pool, Before: r.before, After: r.after})
		} else if losesPool && r.Change.Effect == report.Create && r.Change.Counts.Create > 0 {
			pool.Range = &report.Range{Highest: r.Change.Counts.Create}
			created := cmp.Or(r.after, capi.New(capi.MachinePool)) // A topology's MachinePools are not rendered.
			pools = append(pools, plan.Rolling{Pool: pool, Before: created, After: created})
		}
	}
	return pools
}
