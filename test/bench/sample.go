package bench

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// work is one operation to time.
type work func(context.Context) error

func inTurn(first, second work) work {
	return func(ctx context.Context) error {
		if err := first(ctx); err != nil {
			return err
		}
		return second(ctx)
	}
}

func together(works []work) work { return atMost(len(works), works) }

// atMost runs some of the works at a time.
func atMost(some int, works []work) work {
	return func(ctx context.Context) error {
		var group errgroup.Group
		group.SetLimit(some)
		for _, w := range works {
			group.Go(func() error { return w(ctx) })
		}
		return group.Wait()
	}
}

// sample is the times that an operation took.
type sample []time.Duration

func (s *sample) take(ctx context.Context, count int, w work) error {
	for range count {
		start := time.Now()
		if err := w(ctx); err != nil {
			return err
		}
		*s = append(*s, time.Since(start))
	}
	return nil
}

// quantile is by nearest rank.
func quantile[T time.Duration | float64](values []T, q float64) T {
	return slices.Sorted(slices.Values(values))[max(0, int(math.Ceil(q*float64(len(values))))-1)]
}

// comparison is two sides, measured in turns.
type comparison struct {
	ours, theirs []sample
}

// compare runs rounds in which the two sides alternate, call by call.
func compare(ctx context.Context, rounds, calls int, ours, theirs work) (c comparison, err error) {
	// The first round opens connections and fills caches, and is dropped.
	for round := range rounds + 1 {
		samples, err := alternate(ctx, calls, ours, theirs)
		if err != nil {
			return c, err
		}
		if round > 0 {
			c.add(samples[0], samples[1])
		}
	}
	return c, nil
}

// alternate gives each work a sample, one call at a time, so that all meet the same machine.
func alternate(ctx context.Context, calls int, works ...work) ([]sample, error) {
	samples := make([]sample, len(works))
	for range calls {
		for i, w := range works {
			if err := samples[i].take(ctx, 1, w); err != nil {
				return nil, err
			}
		}
	}
	return samples, nil
}

func (c *comparison) add(ours, theirs sample) {
	c.ours, c.theirs = append(c.ours, ours), append(c.theirs, theirs)
}

// row compares a quantile of all calls. The spread is that of single rounds.
func (c comparison) row(work, beside string, q, goal float64) Row {
	ours, theirs := quantile(slices.Concat(c.ours...), q), quantile(slices.Concat(c.theirs...), q)
	r := Row{Work: work, Beside: beside, Ours: brief(ours), Theirs: brief(theirs), Ratio: float64(ours) / float64(theirs), Goal: goal}
	for i := range c.ours {
		r.Rounds = append(r.Rounds, float64(quantile(c.ours[i], q))/float64(quantile(c.theirs[i], q)))
	}
	return r
}

func brief(d time.Duration) string {
	switch {
	case d >= time.Second:
		return fmt.Sprintf("%.1f s", d.Seconds())
	case d >= 10*time.Millisecond:
		return fmt.Sprintf("%.0f ms", 1000*d.Seconds())
	default:
		return fmt.Sprintf("%.2f ms", 1000*d.Seconds())
	}
}
