package check

import (
	"cmp"
	"maps"
	"slices"

	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/plan"
	"github.com/capiguard/capiguard/internal/report"
)

// totals sums up the plans of some rows, and says in which order each cluster replaces its Machines.
func (c *checker) totals(rows []*row) *report.Totals {
	totals, rolling := &report.Totals{}, map[graph.Key][]*row{}
	for _, r := range rows {
		if totals.Add(r.Change); r.Change.Replaces() && r.Change.PausedBy == "" {
			key := graph.ClusterKey(r.Namespace, cmp.Or(r.Cluster, graph.ClusterName(r.after), r.Name))
			rolling[key] = append(rolling[key], r)
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(rolling), graph.Compare) {
		var owners []plan.Rolling
		for _, r := range rolling[key] {
			name := cmp.Or(r.Part, r.Kind+" "+r.Name)
			owners = append(owners, plan.Rolling{Pool: report.Pool{Name: name, Range: r.Change.Range}, Before: r.before, After: r.after})
		}
		steps := plan.Steps(typedCluster(objectIn(c.after, key)), owners)
		totals.Rollouts = append(totals.Rollouts, report.ClusterRollout{Namespace: key.Namespace, Cluster: key.Name, Steps: steps})
	}
	totals.ClustersRolled = len(totals.Rollouts)
	return totals
}
