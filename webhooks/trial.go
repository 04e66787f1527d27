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
	// trialTime is how long further batches are started for, which leaves the last one time to end.
	trialTime = 2500 * time.Millisecond
	// maxNamedOwners and maxSentences keep the answer on a template with many owners readable.
	maxNamedOwners, maxSentences = 3, 3
)

// trial probes a template as each of its owners would clone it.
type trial struct {
	*guard
	write
	end  time.Time
	uses []use
	// untried counts the owners that were left out.
	untried int
	// sawRefusal says that admission said no to some clone, even if that proved nothing.
	sawRefusal bool
}

// use is a template as one owner would clone it.
type use struct {
	// owner is nil if it turned out not to refer to the template.
	owner    *unstructured.Unstructured
	result   preflight.Result
	decision policy.Decision
	err      error
}

func (g *guard) newTrial(w write) *trial {
	return &trial{guard: g, write: w, end: time.Now().Add(trialTime)}
}

func (t *trial) refuses() bool {
	return slices.ContainsFunc(t.uses, func(u use) bool { return u.decision.Refuses() })
}

// try probes for the owners that it has not seen, until one refuses the write or time runs out.
func (t *trial) try(ctx context.Context, owners []*fleet.Owner) {
	running := sync.OnceValues(func() (string, error) { return t.runningControlPlane(ctx, owners) })
	seen := map[capi.Ref]bool{}
	for _, u := range t.uses {
		seen[capi.RefTo(u.owner)] = true
	}
	waiting := slices.DeleteFunc(slices.Clone(owners), func(owner *fleet.Owner) bool { return owner.DeletionTimestamp != nil || seen[owner.Ref()] })

	for size := firstBatch; len(waiting) > 0 && !t.refuses() && (size == firstBatch || time.Now().Before(t.end)); size = min(2*size, lastBatch) {
		batch := make([]use, min(size, len(waiting)))
		inParallel(len(batch), func(i int) {
			batch[i].owner = waiting[i].Untyped()
			batch[i].err = recovering(func() error { return t.tryOne(ctx, &batch[i], running) })
		})
		waiting = waiting[len(batch):]
		for _, u := range batch {
			t.sawRefusal = t.sawRefusal || slices.ContainsFunc(u.result, preflight.Finding.Refused)
			if u.owner != nil {
				t.uses = append(t.uses, u)
			}
		}
		// Once the user is warned of a denial, only an owner that could make it a refusal is worth the wait.
		if i := slices.IndexFunc(batch, func(u use) bool { return u.decision.Excuse != "" }); i >= 0 {
			before := len(waiting)
			waiting = slices.DeleteFunc(waiting, func(owner *fleet.Owner) bool { return t.seemsExcused(ctx, owner.Untyped(), running) })
			t.untried += before - len(waiting)
		}
	}
	t.untried += len(waiting)
}

// seemsExcused goes by the cache.
func (t *trial) seemsExcused(ctx context.Context, owner *unstructured.Unstructured, running func() (string, error)) bool {
	w := t.Write
	w.Owner = owner
	w.Cluster, _ = t.Cache.ClusterOf(ctx, owner)
	if w.Old == nil {
		w.RunningControlPlane, _ = running()
	}
	return w.Excuse() != ""
}

func (t *trial) tryOne(ctx context.Context, u *use, running func() (string, error)) (err error) {
	subject := preflight.UseOf(t.Object, u.owner)
	if subject.Cluster, err = t.clusterOf(ctx, u.owner); err != nil {
		return err
	}
	if u.result = t.Checker.Check(ctx, subject); !slices.ContainsFunc(u.result, preflight.Finding.Refused) {
		return nil
	}

	// Bad news rests on the owner as it is now.
	stored := capi.New(u.owner.GroupVersionKind())
	if err := t.Live.Get(ctx, client.ObjectKeyFromObject(u.owner), stored); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading %s: %w", capi.Title(u.owner), err)
	}
	if !slices.Contains(capi.TemplateRefs(stored), capi.RefTo(t.Object)) || stored.GetDeletionTimestamp() != nil {
		u.owner = nil
		return nil
	}
	if subject.Owner = stored; !policy.SameSpec(stored, u.owner) {
		u.result = t.Checker.Check(ctx, subject)
	}
	u.owner = stored

	w, before := t.Write, &subject
	w.Owner, before.Templates = stored, []*unstructured.Unstructured{w.Old}
	if w.Old == nil {
		before = nil
		if w.RunningControlPlane, err = running(); err != nil {
			return err
		}
	}
	u.decision, err = t.decide(ctx, w, before, u.result)
	return err
}

// answer names a few of the owners that fare alike, and counts the rest. A
// failure for one owner spoils the answer only if no other refuses the write.
func (t *trial) answer() (a answer, _ error) {
	var outcomes []string
	byOutcome := map[string][]use{}
	for _, u := range t.uses {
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

// inParallel calls do for each number below n, all at once.
func inParallel(n int, do func(i int)) {
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() {
			_ = recovering(func() error { do(i); return nil }) // It has logged the panic.
		})
	}
	group.Wait()
}
