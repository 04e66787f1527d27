package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
)

// poolsInFlight is about our own cap of 64 probes. With no cap, the API server turns some away.
const poolsInFlight = 21

// tally counts the answers to a burst.
type tally struct{ right, unchecked, lost, wrong, refused atomic.Int32 }

func (t *tally) count(r reply, sound bool) {
	if !sound && r.status == http.StatusForbidden {
		t.refused.Add(1)
	}
	switch {
	case r.status == http.StatusCreated && strings.Contains(r.warnings, "capiguard") && !strings.Contains(r.warnings, denial):
		t.unchecked.Add(1)
	case sound && r.status == http.StatusCreated && r.warnings == "", !sound && r.status == http.StatusForbidden &&
		bytes.Contains(r.body, []byte(denial)):
		t.right.Add(1)
	case r.status == http.StatusForbidden:
		t.wrong.Add(1)
	default:
		t.lost.Add(1)
	}
}

// burst creates many pools at once, in turn with as many bare probes. Every other pool should be refused.
func (b *bench) burst(ctx context.Context) error {
	const s = bursted
	if err := b.createSubject(ctx, s); err != nil {
		return err
	}
	md := s.pool("workers")
	_, errTemplate := send(ctx, b.admin, http.MethodPost, b.url(s, awsMachineTemplate), deniedTemplate("denied"))
	if err := errors.Join(errTemplate, b.Client.Get(ctx, client.ObjectKeyFromObject(md), md)); err != nil {
		return err
	}
	probes, _, errProbes := b.bareProbes(ctx, s, md)
	const answered = `capiguard_admission_answers_total{`
	before, errBefore := b.metric(ctx, answered, "/preflight/owners")
	if err := errors.Join(errProbes, errBefore); err != nil {
		return err
	}

	var answers tally
	var applies, bare sample
	rounds := min(b.Rounds, 3)
	for round := range rounds {
		creations := make([]work, b.Burst)
		for i := range creations {
			pool, err := b.poolOn(fmt.Sprint("pool-", round, "-", i), []string{"shop-workers", "denied"}[i%2])
			if err != nil {
				return err
			}
			creations[i] = func(ctx context.Context) error {
				r, err := send(ctx, b.admin, http.MethodPost, b.url(s, poolKind), pool)
				answers.count(r, i%2 == 0)
				return err
			}
		}
		if err := errors.Join(
			b.settle(ctx), bare.take(ctx, 1, atMost(poolsInFlight, slices.Repeat([]work{probes}, b.Burst))),
			applies.take(ctx, 1, together(creations)), b.empty(ctx, s),
		); err != nil {
			return err
		}
		b.progress.reach(round+1, rounds)
	}
	after, err := b.metric(ctx, answered, "/preflight/owners")
	b.report.note("%d bursts of %d new pools, half of them faulty: %d of the %d faulty ones were refused. Of all, %d got the "+
		"right verdict, %d Unchecked, %d none from us and %d a wrong refusal. We answered %.0f. A burst took %s, and bare probes "+
		"for as many took %s.",
		rounds, b.Burst, answers.refused.Load(), rounds*b.Burst/2, answers.right.Load(), answers.unchecked.Load(),
		answers.lost.Load(), answers.wrong.Load(), after-before, applies, bare)
	return err
}

// empty removes the owners in a namespace, so that no controller goes on with them.
func (b *bench) empty(ctx context.Context, s subject) error {
	for _, kind := range []schema.GroupVersionKind{controlPlaneKind, poolKind} {
		held := capi.NewList(kind)
		if err := errors.Join(b.Client.DeleteAllOf(ctx, capi.New(kind), client.InNamespace(s)),
			b.Client.List(ctx, held, client.InNamespace(s))); err != nil {
			return err
		}
		for i := range held.Items {
			if err := b.Client.Patch(ctx, &held.Items[i],
				mergePatch([]byte(`{"metadata":{"finalizers":null}}`))); client.IgnoreNotFound(err) != nil {
				return err
			}
		}
	}
	return nil
}
