package webhooks

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/preflight"
)

func (g *guard) judgeCluster(ctx context.Context, w write) (a answer, _ error) {
	next, old, err := typedPair[clusterv1.Cluster](w)
	if err != nil || !next.Spec.Topology.IsDefined() || old != nil && onlyScalesWorkers(old, next) {
		return a, err
	}
	var previous *preflight.Topology
	if old != nil && old.Spec.Topology.IsDefined() {
		previous = &preflight.Topology{Cluster: old}
	}
	w.Cluster = next
	var errExcuse error
	excuse := sync.OnceValue(func() string {
		fresh := w.Write
		errExcuse = g.readExcuses(ctx, &fresh)
		return fresh.Excuse()
	})

	change, err := g.renderChange(ctx, previous, preflight.Topology{Cluster: next})
	switch {
	case errors.Is(err, preflight.ErrClassIncomplete) && old != nil && !w.dryRun:
		a.warn(capi.Title(w.Object) + cannotCreate + err.Error())
	case errors.Is(err, preflight.ErrClassIncomplete): // The class may be next in the file.
	case errors.Is(err, preflight.ErrExternalPatches), errors.Is(err, preflight.ErrInvalidVariables): // Cluster API speaks up for itself.
	case err != nil:
		a.warn(fmt.Sprintf("the topology of Cluster %s was not checked: %s", next.Name, explained(err)))
	}
	if err != nil {
		return a, nil
	}

	var groups []partGroup
	var rejections answer
	inParallel(2, func(i int) {
		switch {
		case i == 0:
			rejections = g.tryRendered(ctx, w, change, excuse)
		// A scale is never refused for its clones, though a patch may read the number of replicas.
		case old == nil || !onlyScales(old, next):
			groups = g.probeParts(ctx, change, excuse)
		}
	})
	for _, group := range groups {
		a.report(group.title(next.Name), group.decision, group.result)
	}
	a.add(rejections)
	if old == nil || !onlyScales(old, next) {
		a.tell(g.willNotStart(ctx, next, change), func(finding.Finding) string { return excuse() })
	}
	if a.refusals == nil && !w.Restores() {
		a.tell(g.rolloutRisks(ctx, next, change), nil) // Warnings need no excuse.
	}
	return a, errExcuse
}

func (g *guard) willNotStart(ctx context.Context, next *clusterv1.Cluster, c topologyChange) []finding.Finding {
	return c.before.WillNotStart(next, c.after.Parts, sync.OnceValue(func() []*unstructured.Unstructured {
		cluster := graph.ClusterKey(next.Namespace, next.Name)
		pools, _ := g.Cache.Objects(g.Live, 0).Referrers(ctx, kinds.MachineDeployment.GroupKind(), cluster) // The cache has them all.
		return pools
	}))
}

func onlyScalesWorkers(before, after *clusterv1.Cluster) bool {
	return onlyScales(before, after) && ptr.Equal(before.Spec.Topology.ControlPlane.Replicas, after.Spec.Topology.ControlPlane.Replicas)
}

func onlyScales(before, after *clusterv1.Cluster) bool {
	unscaled := func(cluster *clusterv1.Cluster) *clusterv1.Topology {
		topology := cluster.Spec.Topology.DeepCopy()
		topology.ControlPlane.Replicas, topology.Workers.MachinePools = nil, nil
		for i := range topology.Workers.MachineDeployments {
			topology.Workers.MachineDeployments[i].Replicas = nil
		}
		return topology
	}
	return reflect.DeepEqual(unscaled(before), unscaled(after))
}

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
		group.result = group.InClassTerms(g.Checker.Check(ctx, group.Subject))
		if group.result.Verdict() == preflight.Denied {
			group.decision = c.before.DecidePart(group.Pool, group.result, excuse(), g.check(ctx))
		}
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

// tryRendered dry-runs the creation of each object of a topology that a write changes.
// Cluster API accepts a Cluster whose objects are refused, and then retries for ever.
func (g *guard) tryRendered(ctx context.Context, w write, c topologyChange, excuse func() string) (a answer) {
	if rules.Ignores(w.Object, rules.Rejected) {
		return a
	}
	try := func(object preflight.Rendered) preflight.Finding {
		verdict, _ := g.Checker.Try(ctx, g.Client, preflight.Write{Object: object.Unstructured, Cluster: w.Cluster})
		return verdict
	}
	changed := c.after.Changed(c.before.Rendering)
	answers := make([]answer, len(changed))
	inParallel(len(changed), func(i int) {
		object := changed[i]
		subject := fmt.Sprintf("%s of Cluster %s", object, w.Cluster.Name)
		verdict := try(object)
		if verdict.Cause == preflight.Timeout {
			answers[i].warn(subject + " was not checked: " + verdict.Detail)
		}
		if verdict.Verdict != preflight.Denied {
			return
		}
		decision := c.before.DecideObject(object, verdict, excuse(), try)
		answers[i].deny(fmt.Sprintf("%s: the API server would refuse %s: %s", rules.Rejected, subject, verdict.Detail), decision.Excuse)
	})
	for _, one := range answers {
		a.add(one)
	}
	a.refusals, a.warnings = firstFew(a.refusals, "object"), firstFew(a.warnings, "object")
	return a
}
