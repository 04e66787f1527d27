package webhooks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/preflight"
)

const (
	// classTime is how long Clusters are tried for.
	classTime = 3 * time.Second
	// classWorkers is how many are tried at once.
	classWorkers = 4
	// maxNamedClusters fit in a warning, with one denial.
	maxNamedClusters = 10
)

// classEffect is what a change to its class does to one Cluster.
type classEffect struct {
	judged bool
	// obstacle is why it was not judged, unless that is a lack of time.
	obstacle string
	// breakage is empty if it does no harm.
	breakage string
	// risks are the rules' warnings of the rollouts that it causes.
	risks []finding.Finding
}

// judgeClass never refuses: a class serves many Clusters, and the change may be the repair of most.
func (g *guard) judgeClass(ctx context.Context, w write) (a answer, _ error) {
	next, old, err := typedPair[clusterv1.ClusterClass](w)
	if err != nil {
		return a, err
	}
	users, err := fleet.Live{Reader: g.Cache}.ClustersOfClass(ctx, client.ObjectKeyFromObject(next))
	if err != nil || preflight.HasExternalPatches(next) {
		return a, err
	}

	ctx, cancel := context.WithTimeout(ctx, g.Stretch.Of(classTime))
	defer cancel()
	effects := make([]classEffect, len(users))
	// A failure ends the work: a patch that runs away for one Cluster would do so for the next.
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(classWorkers)
	for i := 0; i < len(users) && ctx.Err() == nil; i++ {
		group.Go(func() error {
			return recovering(func() (err error) {
				effects[i], err = g.effectOn(ctx, users[i], old, next)
				return err
			})
		})
	}
	if err := group.Wait(); err != nil {
		a.warn(fmt.Sprintf("ClusterClass %s was not checked for all its Clusters: %v", next.Name, err))
	}
	a.reportClass(next.Name, users, effects)
	var risks []finding.Finding
	for _, effect := range effects {
		risks = append(risks, effect.risks...)
	}
	a.tell(risks, nil) // Warnings need no excuse.
	return a, nil
}

func (g *guard) effectOn(ctx context.Context, key client.ObjectKey, old, next *clusterv1.ClusterClass) (classEffect, error) {
	cluster := &clusterv1.Cluster{}
	if err := g.Live.Get(ctx, key, cluster); err != nil || cluster.DeletionTimestamp != nil {
		if client.IgnoreNotFound(err) != nil {
			return unjudged(ctx, explained(err)), nil
		}
		return classEffect{judged: true}, nil
	}
	var previous *preflight.Topology
	if old != nil {
		previous = &preflight.Topology{Cluster: cluster, Class: old}
	}
	change, err := g.renderChange(ctx, previous, preflight.Topology{Cluster: cluster, Class: next})
	switch {
	case errors.Is(err, preflight.ErrClassIncomplete):
		return classEffect{judged: true}, nil // Its templates may be next in the file.
	case errors.Is(err, preflight.ErrInvalidVariables), errors.Is(err, preflight.ErrPatchFailed):
		return classEffect{judged: true, breakage: fmt.Sprintf("Cluster %s could not be rendered: %v", cluster.Name, err)}, nil
	case errors.Is(err, preflight.ErrRunaway):
		return classEffect{}, err
	case err != nil:
		return unjudged(ctx, explained(err)), nil
	}
	for _, f := range g.willNotStart(ctx, cluster, change) {
		if rules.Refuses(f) && f.Excuse == "" {
			return classEffect{judged: true, breakage: f.String()}, nil
		}
	}
	groups := g.probeParts(ctx, change, func() string { return "" })
	if i := slices.IndexFunc(groups, func(group partGroup) bool { return group.decision.Refuses() }); i >= 0 {
		return classEffect{judged: true, breakage: groups[i].title(cluster.Name) + cannotCreate + groups[i].decision.Denied.String()}, nil
	}
	for _, group := range groups {
		for _, f := range group.result {
			if f.Cause == preflight.Timeout {
				return classEffect{}, nil
			}
			if f.Verdict == preflight.Unchecked {
				return unjudged(ctx, f.String()), nil
			}
		}
	}
	return classEffect{judged: ctx.Err() == nil, risks: g.rolloutRisks(ctx, cluster, change)}, nil
}

func unjudged(ctx context.Context, obstacle string) classEffect {
	if ctx.Err() != nil {
		return classEffect{}
	}
	return classEffect{obstacle: obstacle}
}

func explained(err error) string {
	_, words := preflight.Explain(err)
	return words
}

func (a *answer) reportClass(class string, users []client.ObjectKey, effects []classEffect) {
	var broken []string
	var example, obstacle string
	judged := 0
	for i, f := range effects {
		if f.judged {
			judged++
		}
		obstacle = cmp.Or(obstacle, f.obstacle)
		if f.breakage != "" {
			broken, example = append(broken, users[i].String()), cmp.Or(example, f.breakage)
		}
	}
	coverage := fmt.Sprintf("%d of its %s could be checked", judged, text.Count(len(users), "Cluster"))
	if obstacle != "" {
		coverage += ": " + obstacle
	} else if judged < len(users) {
		coverage += " in the time allowed; kubectl capiguard check -f checks them all"
	}
	count := len(broken)
	if count > maxNamedClusters {
		broken = append(broken[:maxNamedClusters], fmt.Sprintf("and %d more", count-maxNamedClusters))
	}
	switch {
	case count > 0:
		a.warn(fmt.Sprintf("ClusterClass %s would break %s: %s. %s", class, text.Count(count, "Cluster"), strings.Join(broken, ", "), coverage))
		a.warn(example)
	case judged < len(users):
		a.warn(fmt.Sprintf("ClusterClass %s breaks none that was tried, but only %s", class, coverage))
	}
}
