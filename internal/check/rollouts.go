package check

import (
	"cmp"
	"maps"
	"slices"

	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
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

// rollingPools takes the rows of one cluster. If that loses a pool, it marks each new pool as a successor, as a renamed pool is.
func rollingPools(rows []*row) (pools []plan.Rolling) {
	losesPool := slices.ContainsFunc(rows, func(r *row) bool {
		return r.Change.Deletes() && r.Change.Counts.Delete > 0 && !r.Change.Replaces()
	})
	for _, r := range rows {
		pool := plan.Rolling{Pool: report.Pool{Name: cmp.Or(r.Part, r.Kind+" "+r.Name), Range: r.Change.Range}, Before: r.before, After: r.after}
		isPool := r.key.GroupKind == kinds.MachinePool.GroupKind() || kinds.Preferred(r.key.GroupKind) != nil
		r.Change.IsSuccessor = losesPool && isPool && r.Change.Effect == report.Create
		if r.Change.IsSuccessor && r.Change.Counts.Create > 0 {
			pool.Range = &report.Range{Highest: r.Change.Counts.Create}
		}
		if r.Change.IsSuccessor || r.Change.Replaces() {
			pools = append(pools, pool)
		}
	}
	return pools
}
