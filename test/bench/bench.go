// Package bench measures capiguard in the lab, each time beside the thing that
// it should cost less than. docs/performance.md explains the method.
package bench

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/capiguard/capiguard/test/lab"
)

// Plan says how much to measure.
type Plan struct {
	// Only names the parts to run. Empty means all.
	Only []string
	// Rounds is how often two sides take turns. Their ratio in each gives the spread.
	Rounds int
	// Fleets are the numbers of clusters to grow through. The last also sizes check's input and the deletions.
	Fleets []int
	// Burst is the number of applies sent at once.
	Burst int
	// Rest is how long the idle fleet is watched.
	Rest time.Duration
}

// Validate finds what would otherwise fail minutes into a run, or measure nothing.
func (p Plan) Validate() error {
	for _, name := range p.Only {
		if !slices.ContainsFunc(parts, func(known part) bool { return known.name == name }) {
			return fmt.Errorf("there is no part %q", name)
		}
	}
	switch {
	case slices.Contains(p.Only, "policy") && !slices.Contains(p.Only, "fleet"):
		return errors.New("the part policy needs the part fleet")
	case len(p.Fleets) == 0 || p.Fleets[0] < 1 || !slices.IsSorted(p.Fleets):
		return errors.New("the fleets must be 1 or more, and in rising order")
	}
	return nil
}

// Full is the plan behind the published figures.
var Full = Plan{Rounds: 16, Fleets: []int{100, 500, 1000}, Burst: 200, Rest: 20 * time.Second}

// The namespaces that a run fills.
const (
	timed   subject = "bench"
	bursted subject = "bench-burst"
	checked subject = "bench-check"
	alone   subject = "bench-alone"
	doomed  subject = "bench-doomed"
	// crowded holds the whole fleet.
	crowded subject = "bench-fleet"
)

// Namespaces are those in which a run leaves owners behind.
var Namespaces = []string{string(timed), string(alone), string(crowded), string(doomed)}

type bench struct {
	*lab.Lab
	Plan
	report   *Report
	progress *progress
	// admin talks to the API server, and direct to a webhook as the API server would.
	admin, direct *http.Client
}

type part struct {
	name string
	// weight is about its share of the time, in percent.
	weight int
	run    func(*bench, context.Context) error
}

// The last three parts do not leave the lab quiet.
var parts = []part{
	{"answers", 5, (*bench).answers},
	{"updates", 9, (*bench).updates},
	{"burst", 5, (*bench).burst},
	{"check", 17, (*bench).check},
	{"fleet", 33, (*bench).fleet},
	{"policy", 25, (*bench).policy},
	{"deletions", 6, (*bench).deletions},
}

// Run measures a lab that nothing else is using, and draws its progress on bar.
func Run(ctx context.Context, l *lab.Lab, plan Plan, bar io.Writer) (*Report, error) {
	if err := plan.Validate(); err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(l.CA)
	admin, err := rest.HTTPClientFor(l.Config)
	if err != nil {
		return nil, err
	}
	b := &bench{
		Lab: l, Plan: plan, report: &Report{}, admin: admin,
		// The API server speaks HTTP/1.1 to a webhook behind a Service.
		direct:   &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}},
		progress: newProgress(bar),
	}
	defer b.progress.end()
	if err := b.createSubject(ctx, timed); err != nil {
		return nil, err
	}
	for _, p := range parts {
		b.progress.next(p.weight)
		if len(plan.Only) == 0 || slices.Contains(plan.Only, p.name) {
			b.progress.doing(p.name)
			before := processorTime()
			if err := p.run(b, ctx); err != nil {
				return b.report, fmt.Errorf("%s: %w", p.name, err)
			}
			b.report.noteStolen(p.name, before, processorTime())
		}
	}
	return b.report, nil
}

// until polls for as long as the largest fleet may need.
func until(ctx context.Context, what string, period time.Duration, done wait.ConditionWithContextFunc) error {
	if err := wait.PollUntilContextTimeout(ctx, period, 10*time.Minute, true, done); err != nil {
		return fmt.Errorf("waiting until %s: %w", what, err)
	}
	return nil
}
