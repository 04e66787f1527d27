package webhooks

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/preflight"
)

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

func (g *guard) newTemplateCheck(w write) *templateCheck {
	return &templateCheck{guard: g, write: w, end: time.Now().Add(g.Stretch.Of(templateTime))}
}

func (t *templateCheck) refuses() bool {
	return slices.ContainsFunc(t.results, func(u ownerResult) bool { return u.decision.Refuses() })
}

// try probes for the owners that it has not seen, until one refuses the write or time runs out.
func (t *templateCheck) try(ctx context.Context, owners []*fleet.Owner) {
	running := sync.OnceValues(func() (string, error) { return fleet.RunningControlPlane(ctx, t.Live, owners) })
	seen := map[capi.Ref]bool{}
	for _, u := range t.results {
		seen[capi.RefTo(u.owner)] = true
	}
	waiting := slices.DeleteFunc(slices.Clone(owners), func(owner *fleet.Owner) bool { return owner.DeletionTimestamp != nil || seen[owner.Ref()] })

	for size := firstBatch; len(waiting) > 0 && !t.refuses() && (size == firstBatch || time.Now().Before(t.end)); size = min(2*size, lastBatch) {
		batch := make([]ownerResult, min(size, len(waiting)))
		inParallel(len(batch), func(i int) {
			batch[i].owner = waiting[i].Untyped()
			batch[i].err = recovering(func() error { return t.tryOne(ctx, &batch[i], running) })
		})
		waiting = waiting[len(batch):]
		for _, u := range batch {
			t.sawRefusal = t.sawRefusal || slices.ContainsFunc(u.result, preflight.Finding.Refused)
			if u.owner != nil {
				t.results = append(t.results, u)
			}
		}
		// Once the user is warned of a denial, only an owner that could make it a refusal is worth the wait.
		if i := slices.IndexFunc(batch, func(u ownerResult) bool { return u.decision.Excuse != "" }); i >= 0 {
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

func (t *templateCheck) tryOne(ctx context.Context, u *ownerResult, running func() (string, error)) (err error) {
	subject := preflight.UseOf(t.Object, u.owner)
	if subject.Cluster, err = t.clusterOf(ctx, u.owner); err != nil {
		return err
	}
	if u.result = t.Checker.Check(ctx, subject); !slices.ContainsFunc(u.result, preflight.Finding.Refused) {
		return nil
	}

	// The cache may be behind, so the owner is read again before a refusal.
	stored := capi.New(u.owner.GroupVersionKind())
	if err := t.Live.Get(ctx, client.ObjectKeyFromObject(u.owner), stored); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading %s: %w", capi.Title(u.owner), err)
	}
	if !slices.Contains(capi.TemplateRefs(stored), capi.RefTo(t.Object)) || stored.GetDeletionTimestamp() != nil {
		u.owner = nil
		return nil
	}
	if subject.Owner = stored; !capi.SameSpec(stored, u.owner) {
		u.result = t.Checker.Check(ctx, subject)
	}
	u.owner = stored

	w, before := t.Write, &subject
	w.Owner, before.Templates = stored, []*unstructured.Unstructured{w.Old}
	if w.Old == nil {
		if w.RunningControlPlane, err = running(); err != nil {
			return err
		}
	}
	u.decision, err = t.decide(ctx, w, before, u.result)
	return err
}

// answer names a few of the owners that have the same verdict and excuse, and counts the rest. A
// failure for one owner spoils the answer only if no other refuses the write.
func (t *templateCheck) answer() (a answer, _ error) {
	var outcomes []string
	byOutcome := map[string][]ownerResult{}
	for _, u := range t.results {
		if u.err != nil && !t.refuses() {
			return a, u.err
		}
		if outcome := u.result.String() + u.decision.Excuse; u.err == nil && u.result.Verdict() != preflight.Admitted {
			if byOutcome[outcome] = append(byOutcome[outcome], u); len(byOutcome[outcome]) == 1 {
				outcomes = append(outcomes, outcome)
			}
		}
	}
	for _, outcome := range outcomes {
		var titles []string
		for _, u := range byOutcome[outcome] {
			titles = append(titles, capi.Title(u.owner))
		}
		a.report(text.Few(titles, maxNamedOwners), byOutcome[outcome][0].decision, byOutcome[outcome][0].result)
	}
	a.refusals, a.warnings = firstFew(a.refusals, "owner"), firstFew(a.warnings, "owner")

	if rest := "The template has " + text.Count(t.untried, "more owner") + ", for which it was not tried"; t.untried > 0 && a.refusals != nil {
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
