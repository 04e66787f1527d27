package webhooks

import (
	"context"
	"fmt"
	"time"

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
	others   int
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
	before policy.StoredTopology
	after  preflight.Rendering
}

// renderChange takes nil for the previous topology of a new Cluster.
func (g *guard) renderChange(ctx context.Context, previous *preflight.Topology, next preflight.Topology) (c topologyChange, err error) {
	if c.after, err = g.Checker.Render(ctx, next); err != nil || previous == nil {
		return c, err
	}
	ctx, cancel := context.WithTimeout(ctx, g.Stretch.Of(maxOldRender))
	defer cancel()
	rendering, err := g.Checker.Render(ctx, *previous)
	c.before = policy.NewStoredTopology(previous.Cluster, rendering, err)
	return c, nil
}

// probeParts probes the parts whose clones change. It asks for the write's excuse only on a denial.
func (g *guard) probeParts(ctx context.Context, c topologyChange, excuse func() string) []partGroup {
	groups := changedParts(c.before, c.after.Parts)
	inParallel(len(groups), func(i int) {
		group := &groups[i]
		if group.result = group.InClassTerms(g.Checker.Check(ctx, group.Subject)); group.result.Verdict() != preflight.Denied {
			return
		}
		group.decision = c.before.DecidePart(group.Pool, group.result, excuse(), g.check(ctx))
	})
	return groups
}

func changedParts(before policy.StoredTopology, after []preflight.Part) []partGroup {
	var groups []partGroup
	index := map[[2]string]int{}
	for _, part := range after {
		group, shapes := partGroup{Part: part}, [2]string{"", part.Shape()}
		if old := before.Part(part.Pool); old != nil {
			shapes[0] = old.Shape()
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
