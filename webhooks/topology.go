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

// topologyChange is what a topology renders with a write, and without it.
type topologyChange struct {
	// before is empty for a new Cluster, or if errBefore says why it could not be rendered.
	before, after preflight.Rendering
	errBefore     error
	// published is the stored Cluster's MachinesAdmissible, if that is current.
	published *metav1.Condition
}

// renderChange takes nil for the previous topology of a new Cluster.
func (g *guard) renderChange(ctx context.Context, previous *preflight.Topology, next preflight.Topology) (c topologyChange, err error) {
	if c.after, err = g.Checker.RenderAll(ctx, next); err != nil || previous == nil {
		return c, err
	}
	ctx, cancel := context.WithTimeout(ctx, maxOldRender)
	defer cancel()
	c.before, c.errBefore = g.Checker.RenderAll(ctx, *previous)
	c.published = capi.CurrentOf(previous.Cluster, previous.Cluster.Status.Conditions, preflight.ConditionType)
	return c, nil
}

// probeParts probes the parts whose clones change. It asks for the write's excuse only on a denial.
func (g *guard) probeParts(ctx context.Context, c topologyChange, excuse func() string) []partGroup {
	groups := changedParts(c.before.Parts, c.after.Parts)
	inParallel(len(groups), func(i int) {
		group := &groups[i]
		if group.result = group.InClassTerms(g.Checker.Check(ctx, group.Subject)); group.result.Verdict() != preflight.Denied {
			return
		}
		findings := policy.Findings{After: group.result, Excuse: excuse(), Published: c.published}
		if c.errBefore != nil {
			findings.Before = policy.Unrendered(c.errBefore)
		} else if group.old != nil {
			findings.Before = policy.Probing(g.check(ctx), group.old.Subject)
		}
		group.decision = policy.Decide(findings)
	})
	return groups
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
