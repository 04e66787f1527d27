// Package check runs preflight on files, whose objects see each other as they
// will once applied, and on what is live.
package check

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/cli/check/manifest"
	"github.com/capiguard/capiguard/internal/cli/check/report"
	"github.com/capiguard/capiguard/preflight"
)

// workers is how many objects are checked at once. Each sends three or four probes.
const workers = 12

// Run is one check.
type Run struct {
	// Client reads, best through package memo, and Checker probes.
	Client  client.Client
	Checker *preflight.Checker
	// Namespace is for objects that name none. If Strict, they may name no other.
	Namespace string
	Strict    bool
	// StandInNamespace takes the probes for a namespace that does not exist yet.
	StandInNamespace string
	FailOnRollout    bool
	// Reach limits which live objects the input draws into the check.
	Reach Reach
	// Progress is told when a stage starts, and of each step in it.
	Progress func(stage string, done, total int)
}

// job checks one thing.
type job func(context.Context) []report.Object

// Unreadable is the report on input that has problems. It needs no cluster.
func Unreadable(in *manifest.Input) *report.Report {
	w := newWorld(nil)
	for _, problem := range in.Problems {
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
func (r *Run) Files(ctx context.Context, in *manifest.Input) *report.Report {
	w := newWorld(r)
	for i, document := range in.Documents {
		r.Progress("converting", i, len(in.Documents))
		w.add(ctx, document)
	}
	if out := (&report.Report{Findings: w.findings, Objects: []report.Object{}}); out.Count(report.Invalid) > 0 {
		return out // Without the objects that are broken, the rest would only give false alarms.
	}
	w.findTopologies(ctx)
	return w.run(ctx, "the input holds no KubeadmControlPlane, no MachineDeployment, no Cluster with a topology, and no template or ClusterClass for them")
}

// Live checks owners as they are stored.
func (r *Run) Live(ctx context.Context, owners []*unstructured.Unstructured) *report.Report {
	w := newWorld(r)
	for _, owner := range owners {
		if owner.GetDeletionTimestamp() == nil {
			n := w.namespace(owner.GetNamespace())
			n.audited = append(n.audited, owner)
		}
	}
	return w.run(ctx, "no KubeadmControlPlane and no MachineDeployment was found")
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
