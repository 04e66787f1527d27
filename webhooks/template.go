package webhooks

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/server/conditions"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/preflight"
)

// maxListTime is for the search for owners that the cache lacks. In a namespace
// so crowded that this is not enough, the cache has caught up by then.
const maxListTime = time.Second

func (g *guard) judgeTemplate(ctx context.Context, w write) (a answer, _ error) {
	namespace, ref := w.Object.GetNamespace(), capi.RefTo(w.Object)
	owners, err := g.Cache.OwnersOf(ctx, namespace, ref)
	if err != nil {
		return a, fmt.Errorf("finding the template's owners: %w", err)
	}
	t := &templateCheck{guard: g, write: w, end: time.Now().Add(g.Stretch.Of(templateTime))}
	t.try(ctx, owners)
	if len(t.results) == 0 {
		if a, err = g.judgeUnused(ctx, t); err != nil {
			return a, err
		}
	}

	// An owner may have come since the cache last heard.
	if t.sawRefusal && !t.refuses() && t.untried == 0 {
		listing, cancel := context.WithTimeout(ctx, g.Stretch.Of(maxListTime))
		defer cancel()
		if owners, err = g.Live.OwnersOf(listing, namespace, ref); err != nil {
			owners, _ = g.Cache.OwnersOf(ctx, namespace, ref) // It has just answered the same.
		}
		t.try(ctx, owners)
	}
	if len(t.results) == 0 {
		return a, nil
	}
	if t.refuses() && w.Old == nil && !w.dryRun {
		g.tellOwners(ctx, t.results)
	}
	return t.answer()
}

// judgeUnused warns of a template that no owner refers to.
func (g *guard) judgeUnused(ctx context.Context, t *templateCheck) (a answer, _ error) {
	role, _ := preflight.RoleOf(t.Object.GetKind())
	f := g.Checker.Check(ctx, preflight.StandIn(t.Object, role))[0]
	t.sawRefusal = t.sawRefusal || f.Refused()
	// A refusal that is about the made-up owner says nothing about the template.
	if f.Verdict == preflight.Admitted || f.Cause == preflight.AboutStandIn {
		return a, nil
	}
	var classes clusterv1.ClusterClassList
	if err := g.Live.List(ctx, &classes, client.InNamespace(t.Object.GetNamespace())); err != nil {
		return a, fmt.Errorf("listing ClusterClasses: %w", err)
	}
	for i := range classes.Items {
		if slices.Contains(capi.ClassTemplates(&classes.Items[i]), capi.RefTo(t.Object)) {
			return a, nil // The class's patches complete it.
		}
	}
	if f.Verdict == preflight.Denied {
		a.deny(f.String(), "nothing refers to the template yet")
	} else {
		a.warn(f.String())
	}
	return a, nil
}

// tellOwners leaves the denial on the owners. The template will not exist, so
// the controller could say no more than that it is missing.
func (g *guard) tellOwners(ctx context.Context, results []ownerResult) {
	inParallel(len(results), func(i int) {
		for _, f := range results[i].decision.Denied {
			owner := results[i].owner.DeepCopy()
			owner.SetResourceVersion("") // The refusal holds whatever else has changed.
			if err := conditions.Apply(ctx, g.Client, conditions.OnOwner(owner), f.Refusal()); err != nil {
				log.Log.Error(err, "Could not tell an owner that its template was refused", "namespace", owner.GetNamespace(), "name", owner.GetName())
			}
		}
	})
}

const (
	// A template's owners are probed in batches that grow from firstBatch to lastBatch.
	// Most faults show in any owner, so the first batch finds them as fast as one probe would.
	firstBatch, lastBatch = 3, 24
	// templateTime is how long further batches are started for, which leaves the last one time to end.
	templateTime = 2500 * time.Millisecond
	// maxNamedOwners and maxSentences keep the answer on a template with many owners readable.
	maxNamedOwners, maxSentences = 3, 3
)

// templateCheck probes a template as each of its owners would clone it.
type templateCheck struct {
	*guard
	write
	end     time.Time
	results []ownerResult
	// untried counts the owners that were left out.
	untried int
	// sawRefusal says that admission said no to some clone, even if that proved nothing.
	sawRefusal bool
}

// ownerResult is the verdict on the clone that one owner would make of a template.
type ownerResult struct {
	// owner is nil if it turned out not to refer to the template.
	owner    *unstructured.Unstructured
	result   preflight.Result
	decision policy.Decision
	err      error
}

func (t *templateCheck) refuses() bool {
	return slices.ContainsFunc(t.results, func(tried ownerResult) bool { return tried.decision.Refuses() })
}

// try probes for the owners that it has not seen, until one refuses the write or time runs out.
func (t *templateCheck) try(ctx context.Context, owners []*fleet.Owner) {
	running := sync.OnceValues(func() (string, error) { return fleet.RunningControlPlane(ctx, t.Live, owners) })
	seen := map[graph.Key]bool{}
	for _, tried := range t.results {
		seen[graph.KeyOf(tried.owner)] = true
	}
	waiting := slices.DeleteFunc(slices.Clone(owners), func(o *fleet.Owner) bool { return o.DeletionTimestamp != nil || seen[o.Key()] })

	for size := firstBatch; len(waiting) > 0 && !t.refuses(); size = min(2*size, lastBatch) {
		if size > firstBatch && !time.Now().Before(t.end) {
			break
		}
		batch := make([]ownerResult, min(size, len(waiting)))
		inParallel(len(batch), func(i int) {
			batch[i].owner = waiting[i].Untyped()
			batch[i].err = recovering(func() error { return t.tryOne(ctx, &batch[i], running) })
		})
		waiting = waiting[len(batch):]
		for _, tried := range batch {
			t.sawRefusal = t.sawRefusal || slices.ContainsFunc(tried.result, preflight.Finding.Refused)
			if tried.owner != nil {
				t.results = append(t.results, tried)
			}
		}
		// Once the user is warned of a denial, only an owner that could make it a refusal is worth the wait.
		if slices.ContainsFunc(batch, func(tried ownerResult) bool { return tried.decision.Excuse != "" }) {
			before := len(waiting)
			waiting = slices.DeleteFunc(waiting, func(owner *fleet.Owner) bool { return t.seemsExcused(ctx, owner.Untyped(), running) })
			t.untried += before - len(waiting)
		}
	}
	t.untried += len(waiting)
}

// seemsExcused reports whether the cached objects excuse a denial for an owner.
func (t *templateCheck) seemsExcused(ctx context.Context, owner *unstructured.Unstructured, running func() (string, error)) bool {
	w := t.Write
	w.Owner = owner
	w.Cluster, _ = t.Cache.ClusterOf(ctx, owner)
	if w.Old == nil {
		w.RunningControlPlane, _ = running()
	}
	return w.Excuse() != ""
}

func (t *templateCheck) tryOne(ctx context.Context, tried *ownerResult, running func() (string, error)) (err error) {
	subject := preflight.UseOf(t.Object, tried.owner)
	if subject.Cluster, err = t.clusterOf(ctx, tried.owner); err != nil {
		return err
	}
	if tried.result = t.Checker.Check(ctx, subject); !slices.ContainsFunc(tried.result, preflight.Finding.Refused) {
		return nil
	}

	// The cache may be behind, so the owner is read again before a refusal.
	stored := capi.New(tried.owner.GroupVersionKind())
	if err := t.Live.Get(ctx, client.ObjectKeyFromObject(tried.owner), stored); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading %s: %w", capi.Title(tried.owner), err)
	}
	if !slices.Contains(capi.TemplateRefs(stored), capi.RefTo(t.Object)) || stored.GetDeletionTimestamp() != nil {
		tried.owner = nil
		return nil
	}
	if subject.Owner = stored; !capi.SameSpec(stored, tried.owner) {
		tried.result = t.Checker.Check(ctx, subject)
	}
	tried.owner = stored

	w, before := t.Write, &subject
	w.Owner, before.Templates = stored, []*unstructured.Unstructured{w.Old}
	if w.Old == nil {
		if w.RunningControlPlane, err = running(); err != nil {
			return err
		}
	}
	tried.decision, err = t.decide(ctx, w, before, tried.result)
	return err
}

// answer names a few of the owners that have the same verdict and excuse, and counts the rest. A
// failure for one owner spoils the answer only if no other refuses the write.
func (t *templateCheck) answer() (a answer, _ error) {
	var outcomes []string
	byOutcome := map[string][]ownerResult{}
	for _, tried := range t.results {
		if tried.err != nil && !t.refuses() {
			return a, tried.err
		}
		if outcome := tried.result.String() + tried.decision.Excuse; tried.err == nil && tried.result.Verdict() != preflight.Admitted {
			if byOutcome[outcome] = append(byOutcome[outcome], tried); len(byOutcome[outcome]) == 1 {
				outcomes = append(outcomes, outcome)
			}
		}
	}
	for _, outcome := range outcomes {
		var titles []string
		for _, tried := range byOutcome[outcome] {
			titles = append(titles, capi.Title(tried.owner))
		}
		a.report(text.Few(titles, maxNamedOwners), byOutcome[outcome][0].decision, byOutcome[outcome][0].result)
	}
	a.refusals, a.warnings = firstFew(a.refusals, "owner"), firstFew(a.warnings, "owner")

	rest := "The template has " + text.Count(t.untried, "more owner") + ", for which it was not tried"
	if t.untried > 0 && a.refusals != nil {
		a.refusals[len(a.refusals)-1] += ". " + rest
	} else if t.untried > 0 {
		a.warn(rest + "; kubectl capiguard check -f tries them all")
	}
	return a, nil
}

// firstFew cuts a list of sentences, each of which is about one noun.
func firstFew(sentences []string, noun string) []string {
	if more := len(sentences) - maxSentences; more > 0 {
		return append(sentences[:maxSentences], "The findings on "+text.Count(more, "further "+noun)+" are left out")
	}
	return sentences
}
