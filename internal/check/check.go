// Package check says what a change to a cluster's manifests will do, and what is
// wrong with it. The objects of the input see each other as they will once applied.
// It also judges what is live.
package check

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/manifest"
	"github.com/capiguard/capiguard/internal/probe"
	"github.com/capiguard/capiguard/internal/report"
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
	// Replace is for an undo, which writes the objects itself. Each takes the place of the live one, where an apply
	// would merge the two, and no annotation for Flux or Argo CD has one deleted.
	Replace bool
	// Ignore are the reasons that are silenced for every object.
	Ignore []string
	// Reach limits which live objects the input draws into the check.
	Reach Reach
	// base is the input before the change, if that is known.
	base documents
	// Progress is told when a stage starts, and of each step in it.
	Progress func(stage string, done, total int)
}

// job checks one thing.
type job func(context.Context) []*row

// Unreadable is the report on input that has problems. It needs no cluster.
func Unreadable(input *manifest.Input) *report.Report {
	w := &world{}
	for _, problem := range input.Problems {
		if tool := manifest.ToolOf(problem.File); tool != manifest.UnknownTool {
			problem.Message += ". " + howToRender(tool)
		}
		w.invalid(&problem.Location, "Unreadable", problem.Message)
	}
	return &report.Report{Findings: w.findings, Objects: []report.Object{}, Sources: decoded(input.Documents)}
}

func decoded(documents []*manifest.Document) (objects []map[string]any) {
	for _, d := range documents {
		objects = append(objects, d.Object.Object)
	}
	return objects
}

// Unread is the report on live owners that could not be read.
func Unread(err error) *report.Report {
	return &report.Report{Findings: []finding.Finding{uncheckedBy(err, "nothing could be read")}, Objects: []report.Object{}}
}

// uncheckedBy words a read that failed. For a missing right, it gives the rule to grant.
func uncheckedBy(err error, consequence string) finding.Finding {
	cause, why := preflight.Explain(err)
	return finding.Finding{Severity: finding.Unchecked, Reason: finding.Reason(cause), Message: consequence + ": " + why}
}

// Files checks input that has no problems against the cluster.
func (r *Run) Files(ctx context.Context, input *manifest.Input) *report.Report {
	w := newWorld(r)
	for i, document := range input.Documents {
		r.Progress("converting", i, len(input.Documents))
		w.add(ctx, document)
	}
	if out := (&report.Report{Findings: w.findings, Objects: []report.Object{}}); out.Count(finding.Invalid) > 0 {
		return out // Without the objects that are broken, the rest would only give false alarms.
	}
	for _, document := range input.Deleted {
		w.addDeleted(document)
	}
	w.findTopologies(ctx)
	w.load(ctx)
	w.dryRunInput(ctx)
	rows := w.check(ctx, (*namespace).inputJobs)
	w.planRecreations(rows)
	rows = w.reviewChange(ctx, rows)

	out := w.report(rows)
	if len(rows) == 0 && r.Reach == nil && out.Count(finding.Unchecked) == 0 {
		out.Findings = []finding.Finding{nothingToCheck("the input holds " + noOwnerKind() + ", and no other object of Cluster API or its providers")}
		return out
	}
	out.Plan = &report.Totals{}
	for _, r := range rows {
		out.Plan.Add(r.Change)
	}
	return out
}

// ReasonNothingToCheck is that of a run that was pointed at nothing that it can judge.
const ReasonNothingToCheck = "NothingToCheck"

func nothingToCheck(why string) finding.Finding {
	return finding.Finding{Severity: finding.Invalid, Reason: ReasonNothingToCheck, Message: why}
}

// noOwnerKind names what a check looks for.
func noOwnerKind() string { return "no control plane with machines, MachineDeployment or MachineSet" }

// load reads what is live in each namespace that has something to check.
func (w *world) load(ctx context.Context) {
	w.busy = slices.DeleteFunc(w.sorted(), func(n *namespace) bool { return !n.hasWork() })
	w.each("reading namespaces", len(w.busy), func(i int) { w.busy[i].load(ctx) })
}

// dryRunInput works out what each object of the input becomes, and whether the API server would take it.
func (w *world) dryRunInput(ctx context.Context) {
	var judged []*inputObject
	for _, n := range w.sorted() {
		for _, in := range n.input {
			if n.judges(in) {
				judged = append(judged, in)
			} else {
				w.skip(report.SkippedKind, in.GetKind())
			}
		}
	}
	each := func(stage string, do func(*namespace, *inputObject)) {
		w.each(stage, len(judged), func(i int) { do(w.namespace(judged[i].GetNamespace()), judged[i]) })
		for _, n := range w.busy {
			n.indexClusters()
		}
	}
	each("reading live objects", func(n *namespace, in *inputObject) {
		n.prepare(ctx, in)
		in.estimate = in.after
	})
	each("dry-running the input", func(n *namespace, in *inputObject) {
		n.dryRun(ctx, in)
		n.tryRecreation(ctx, in)
	})
}

// check runs the jobs of every namespace.
func (w *world) check(ctx context.Context, jobsOf func(*namespace) []job) []*row {
	var jobs []job
	for _, n := range w.busy {
		jobs = append(jobs, jobsOf(n)...)
	}
	rows := make([][]*row, len(jobs))
	w.each("checking", len(jobs), func(i int) { rows[i] = jobs[i](ctx) })
	return slices.Concat(rows...)
}

func (w *world) report(rows []*row) *report.Report {
	out := &report.Report{Findings: w.findings, Objects: objectsOf(rows), Skipped: w.skipped.Skipped, Sources: w.sources}
	for _, n := range w.sorted() {
		out.Findings = append(out.Findings, n.findings...)
	}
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
