// Package check runs preflight on files, whose objects see each other as they
// will once applied, and on what is live.
package check

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/cli/check/manifest"
	"github.com/capiguard/capiguard/internal/cli/check/report"
	"github.com/capiguard/capiguard/internal/cli/probe"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/preflight"
)

// workers is how many objects are checked at once. Each sends three or four probes.
const workers = 12

// Run is one check.
type Run struct {
	// Client reads, best through package memo, and Prober sends the dry runs.
	Client client.Client
	Prober *probe.Prober
	// Namespace is for objects that name none. If Strict, they may name no other.
	Namespace string
	Strict    bool
	// StandInNamespace takes the probes for a namespace that does not exist yet.
	StandInNamespace string
	// Reach limits which live objects the input draws into the check.
	Reach Reach
	// Progress is told when a stage starts, and of each step in it.
	Progress func(stage string, done, total int)
}

// job checks one thing.
type job func(context.Context) []report.Object

// Unreadable is the report on input that has problems. It needs no cluster.
func Unreadable(input *manifest.Input) *report.Report {
	w := newWorld(nil)
	for _, problem := range input.Problems {
		w.invalid(&problem.Location, "Unreadable", problem.Message)
	}
	return &report.Report{Findings: w.findings, Objects: []report.Object{}}
}

// Unread is the report on live owners that could not be read.
func Unread(err error) *report.Report {
	return &report.Report{Findings: []report.Finding{uncheckedBy(err, "nothing could be read")}, Objects: []report.Object{}}
}

// uncheckedBy words a read that failed. For a missing right, it gives the rule to grant.
func uncheckedBy(err error, consequence string) report.Finding {
	cause, why := preflight.Explain(err)
	return report.Finding{Severity: report.Unchecked, Reason: string(cause), Message: consequence + ": " + why}
}

// Files checks input that has no problems against the cluster.
func (r *Run) Files(ctx context.Context, input *manifest.Input) *report.Report {
	w := newWorld(r)
	for i, document := range input.Documents {
		r.Progress("converting", i, len(input.Documents))
		w.add(ctx, document)
	}
	if out := (&report.Report{Findings: w.findings, Objects: []report.Object{}}); out.Count(report.Invalid) > 0 {
		return out // Without the objects that are broken, the rest would only give false alarms.
	}
	w.findTopologies(ctx)
	return w.run(ctx, "the input holds "+noOwnerKind()+", no Cluster with a topology, and no template or ClusterClass for them")
}

// LiveIn checks all that is stored in a namespace, or in all of them if that is "".
func (r *Run) LiveIn(ctx context.Context, namespace string) (*report.Report, error) {
	owners, err := fleet.Live{Reader: r.Client}.Owners(ctx, client.InNamespace(namespace))
	if err != nil {
		return nil, err
	}
	return r.Live(ctx, owners), nil
}

// Live checks owners as they are stored.
func (r *Run) Live(ctx context.Context, owners []*unstructured.Unstructured) *report.Report {
	w := newWorld(r)
	for _, owner := range owners {
		if owner.GetDeletionTimestamp() == nil {
			n := w.namespace(owner.GetNamespace())
			n.requested = append(n.requested, owner)
		}
	}
	return w.run(ctx, noOwnerKind()+" was found")
}

// noOwnerKind is "no KubeadmControlPlane, no MachineDeployment", with every kind that is known.
func noOwnerKind() string {
	var names []string
	for _, kind := range kinds.All() {
		names = append(names, "no "+kind.Kind)
	}
	return strings.Join(names, ", ")
}

func (w *world) run(ctx context.Context, ifNothing string) *report.Report {
	namespaces := w.sorted()
	planned := make([][]job, len(namespaces))
	w.each("reading namespaces", len(namespaces), func(i int) { planned[i] = namespaces[i].plan(ctx) })
	jobs := slices.Concat(planned...)
	checked := make([][]report.Object, len(jobs))
	w.each("checking", len(jobs), func(i int) { checked[i] = jobs[i](ctx) })

	out := &report.Report{Findings: w.findings, Objects: append([]report.Object{}, slices.Concat(checked...)...)}
	for _, n := range namespaces {
		out.Findings = append(out.Findings, n.findings...)
	}
	if len(out.Objects) == 0 && out.Count(report.Unchecked) == 0 {
		out.Findings = []report.Finding{{Severity: report.Invalid, Reason: "NothingToCheck", Message: ifNothing}}
	}
	// The order does not depend on that of the input.
	slices.SortStableFunc(out.Objects, func(a, b report.Object) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Part, b.Part))
	})
	return out
}

func (w *world) each(stage string, n int, do func(i int)) {
	var mu sync.Mutex
	done := 0
	advance := func(steps int) {
		mu.Lock()
		defer mu.Unlock()
		done += steps
		w.Progress(stage, done, n)
	}
	advance(0)
	var group errgroup.Group
	group.SetLimit(workers)
	for i := range n {
		group.Go(func() error {
			do(i)
			advance(1)
			return nil
		})
	}
	_ = group.Wait() // None fails.
}
