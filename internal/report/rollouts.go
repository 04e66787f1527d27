package report

import (
	"fmt"
	"strings"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/text"
)

// ClusterRollout says in which order one cluster replaces its Machines.
type ClusterRollout struct {
	Namespace string `json:"namespace"`
	Cluster   string `json:"cluster"`
	// Steps follow each other. The pools of one step roll at the same time.
	Steps [][]Pool `json:"steps"`
}

// Pool is a control plane or a pool of workers that rolls.
type Pool struct {
	Name string `json:"name"`
	// Range is nil if its provider or its user decides that.
	Range *Range `json:"range,omitempty"`
}

// Range is how few Machines of a pool may be working during a rollout, and how many may exist.
type Range struct {
	Lowest  int `json:"lowest"`
	Highest int `json:"highest"`
}

func (p Pool) String() string {
	if p.Range == nil {
		return p.Name
	}
	return fmt.Sprintf("%s (%d to %s)", p.Name, p.Range.Lowest, text.Count(p.Range.Highest, "Machine"))
}

// maxPools keeps the line of a cluster with a hundred pools readable.
const maxPools = 12

func (c ClusterRollout) String() string {
	var steps []string
	for i, step := range c.Steps {
		if i == maxPools {
			steps = append(steps, text.Count(len(c.Steps)-i, "more step"))
			break
		}
		var pools []string
		for _, pool := range step {
			pools = append(pools, pool.String())
		}
		if steps = append(steps, text.Few(pools, maxPools)); len(pools) > 1 {
			steps[i] += " at once"
		}
	}
	return c.Namespace + "/" + c.Cluster + ": " + strings.Join(steps, ", then ")
}

// rolloutSentence counts the clusters that roll. Nothing orders one after another. It is "" if none does.
func (t *Totals) rolloutSentence() string {
	switch {
	case t == nil || t.ClustersRolled == 0:
		return ""
	case t.ClustersRolled == 1:
		return "Rollout: 1 cluster rolls."
	default:
		return fmt.Sprintf("Rollout: %d clusters roll at once.", t.ClustersRolled)
	}
}

// rolloutLines has that sentence, and a line for each of the first clusters. Quote makes users' text safe in the format.
func (t *Totals) rolloutLines(quote func(string) string) (lines []string) {
	const most = 10
	if t.rolloutSentence() == "" {
		return nil
	}
	lines = []string{t.rolloutSentence()}
	for i, rollout := range t.Rollouts {
		if i == most {
			return append(lines, fmt.Sprintf("  and %d more, which -o json has", len(t.Rollouts)-i))
		}
		lines = append(lines, "  "+quote(rollout.String()))
	}
	return lines
}

// LimitClustersRolled adds an error if Machines are replaced in more clusters than a limit.
func (r *Report) LimitClustersRolled(limit int) {
	if r.Plan != nil && r.Plan.ClustersRolled > limit {
		r.Findings = append(r.Findings, finding.Finding{Severity: finding.Error, Reason: "TooManyClustersRolled", Message: fmt.Sprintf(
			"this change replaces Machines in %s, and --max-clusters-rolled is %d. Split the change, or raise the limit",
			text.Count(r.Plan.ClustersRolled, "cluster"), limit)})
	}
}
