package webhooks

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/preflight"
)

// maxOldRender keeps a class that never finishes rendering from using up the time of its own repair.
const maxOldRender = 1500 * time.Millisecond

// partGroup is parts of a topology whose clones are the same, and were the same
// before the write. The first is probed for all of them.
type partGroup struct {
	preflight.Part
	others int
	// old is the part without the write, or nil if it is new.
	old      *preflight.Part
	result   preflight.Result
	decision policy.Decision
}

func (g partGroup) title(cluster string) string {
	title := fmt.Sprintf("the %s of Cluster %s", g.Part, cluster)
	if g.others > 0 {
		title += ", and " + text.Count(g.others, "pool") + " like it,"
	}
	return title
}

// judgeTopology probes the parts of next whose clones differ from those of
// previous, which is nil for a new Cluster. It asks for the write's excuse only on a denial.
func (g *guard) judgeTopology(ctx context.Context, previous *preflight.Topology, next preflight.Topology, excuse func() string) ([]partGroup, error) {
	parts, err := g.Checker.Render(ctx, next)
	if err != nil {
		return nil, err
	}
	var oldParts []preflight.Part
	var errOld error
	var published *metav1.Condition
	if previous != nil {
		rendering, cancel := context.WithTimeout(ctx, maxOldRender)
		defer cancel()
		oldParts, errOld = g.Checker.Render(rendering, *previous)
		published = policy.CurrentOf(previous.Cluster, previous.Cluster.Status.Conditions, preflight.ConditionType)
	}

	groups := changedParts(oldParts, parts)
	inParallel(len(groups), func(i int) {
		group := &groups[i]
		if group.result = group.InClassTerms(g.Checker.Check(ctx, group.Subject)); group.result.Verdict() != preflight.Denied {
			return
		}
		findings := policy.Findings{After: group.result, Excuse: excuse(), Published: published}
		if errOld != nil {
			findings.Before = policy.Unrendered(errOld)
		} else if group.old != nil {
			findings.Before = policy.Probing(ctx, g.Checker.Check, group.old.Subject)
		}
		group.decision = policy.Decide(findings)
	})
	return groups, nil
}

func changedParts(before, after []preflight.Part) []partGroup {
	var groups []partGroup
	index := map[[2]string]int{}
	for _, part := range after {
		group, shapes := partGroup{Part: part}, [2]string{"", part.Shape()}
		if i := slices.IndexFunc(before, func(old preflight.Part) bool { return old.Pool == part.Pool }); i >= 0 {
			group.old, shapes[0] = &before[i], before[i].Shape()
		}
		if shapes[0] == shapes[1] {
			continue
		}
		if i, seen := index[shapes]; seen {
			groups[i].others++
		} else {
			index[shapes], groups = len(groups), append(groups, group)
		}
	}
	return groups
}

// typedPair converts a write's object, and its old one or nil.
func typedPair[T any](w write) (object, old *T, err error) {
	if object, err = capi.Typed[T](w.Object); err == nil && w.Old != nil {
		old, err = capi.Typed[T](w.Old)
	}
	return object, old, err
}
