// Package check says what a change to a cluster's manifests will do, and what is wrong with it. The objects of
// the input see each other as they will once applied. It also judges what is live.
//
// [Run.Files] shows the steps: the input, the graph before, what would be stored, the graph after, and then
// a row of the report for each object, with its plan and its findings.
package check

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/manifest"
	"github.com/capiguard/capiguard/internal/offline"
	"github.com/capiguard/capiguard/internal/probe"
	"github.com/capiguard/capiguard/internal/report"
)

// workers is how many objects are checked at once. Each sends three or four probes.
const workers = 12

// ProbeTimeout is longer than the server's: nobody's write is waiting, and it
// outlasts the 10 s after which the API server gives up on a webhook.
const ProbeTimeout = 15 * time.Second

// Run is one check. Client and Prober are its only ways to the API server.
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
	// LimitsPlan says that the caller fails a plan that replaces or deletes too much. What the plan may miss is then unchecked.
	LimitsPlan bool
	// TargetMinor, unless it is zero, is the minor version of Kubernetes for which to judge an upgrade too.
	TargetMinor int
	// Progress is told when a stage starts, and of each step in it.
	Progress func(stage string, done, total int)

	// base is the input before the change, and reach are the objects on which the change bears. Both are nil without a base.
	base  documents
	reach sets.Set[graph.Key]
	// offline is Client, if that is no management cluster.
	offline *offline.Server
}

// checker holds what the steps of a run find out.
type checker struct {
	*Run

	// input is what is applied, and deleted is what is pruned. Neither has Namespaces.
	input, deleted     map[graph.Key]*inputObject
	namespaceManifests map[string]*inputObject
	deletedNamespaces  sets.Set[string]
	// encrypted are the objects that were left out of input, since they cannot be read.
	encrypted sets.Set[graph.Key]

	// topologies are the Clusters to render, each with the input that bears on it.
	topologies map[graph.Key]*inputObject
	// placeholders are the templates of the input that each class completes.
	placeholders map[graph.Key][]*inputObject

	// live has every live object. Before has just the Clusters and the owners in namespaces, which after has as they will be.
	live, before, after graph.Reader
	namespaces          map[string]*namespace
	clusters, owners    []*unstructured.Unstructured
	// members are the live owners of each live Cluster.
	members map[graph.Key][]*unstructured.Unstructured

	mu  sync.Mutex
	out report.Report
}

func newChecker(r *Run) *checker {
	return &checker{
		Run: r, input: map[graph.Key]*inputObject{}, deleted: map[graph.Key]*inputObject{},
		namespaceManifests: map[string]*inputObject{}, deletedNamespaces: sets.New[string](), encrypted: sets.New[graph.Key](),
		topologies: map[graph.Key]*inputObject{}, placeholders: map[graph.Key][]*inputObject{},
		live: fleet.Objects(r.Client), namespaces: map[string]*namespace{}, members: map[graph.Key][]*unstructured.Unstructured{},
	}
}

// Files checks all of an input that has no problems against the cluster.
func (r *Run) Files(ctx context.Context, input *manifest.Input) *report.Report {
	c := newChecker(r)
	for i, document := range input.Documents {
		r.Progress("converting", i, len(input.Documents))
		c.add(ctx, document)
	}
	if c.out.Count(finding.Invalid) > 0 {
		return c.report(nil) // Without the objects that are broken, the rest would only give false alarms.
	}
	for _, document := range input.Deleted {
		c.addDeleted(document)
	}
	unusedClasses := c.findTopologies(ctx)
	c.loadAroundInput(ctx)
	c.dryRunInput(ctx)
	rows := slices.Concat(unusedClasses, c.inputRows(ctx))
	c.planRecreations(ctx, rows)
	rows = c.applyRules(ctx, rows)

	out := c.report(rows)
	if len(rows) == 0 && r.reach == nil && out.Count(finding.Unchecked) == 0 {
		why := "the input holds " + noOwnerKind + ", and no other object of Cluster API or its providers"
		out.Findings = []finding.Finding{invalidAt(nil, ReasonNothingToCheck, why)}
		return out
	}
	out.Plan = c.totals(rows)
	return out
}

// Input checks input that has no problems: all of it or, if it has a base, what
// the change reaches. With prune, an object that only the base has counts as deleted.
func (r *Run) Input(ctx context.Context, whole *manifest.Input, prune bool) *report.Report {
	var leftOut report.Report
	var notRendered []finding.Finding
	in := whole
	if whole.Base != nil {
		in, notRendered = r.narrow(ctx, whole, prune, &leftOut), r.notRendered(ctx, whole, prune)
	}
	if r.offline != nil {
		r.offline.MakeTopologies(ctx, r.Prober.Render, r.reaches)
	}
	out := r.Files(ctx, in)
	out.Sources = slices.Concat(out.Sources, decoded(in.Documents), decoded(in.Deleted))
	r.warnOfVariables(out, in.Documents)
	if len(out.Findings) > 0 && out.Findings[0].Reason == ReasonNothingToCheck {
		tool := toolOfInput(whole)
		if notRendered != nil || whole.HasSameSources && (whole.Skipped != nil || tool != manifest.UnknownTool) {
			out.Findings = out.Findings[1:] // The paths are right, and the findings below say what is missing, if anything.
		} else if tool != manifest.UnknownTool {
			out.Findings[0].Message += ". " + howToRender(tool)
		}
	}
	out.Findings = slices.Concat(out.Findings, r.misplacedClusters(ctx, in), notRendered, leftOut.Findings)
	for _, skipped := range leftOut.Skipped {
		if skipped.Reason == report.SkippedCluster && len(notRendered)+len(whole.Unrendered)+len(whole.Outside) > 0 {
			skipped.Reason = report.SkippedUnchanged
		}
		out.Skip(skipped.Reason, skipped.Name)
	}
	return out
}

// Unreadable is the report on input that has problems. It needs no cluster.
func Unreadable(input *manifest.Input) *report.Report {
	out := &report.Report{Objects: []report.Object{}, Sources: decoded(input.Documents)}
	for _, problem := range input.Problems {
		if tool := manifest.ToolOf(problem.File); tool != manifest.UnknownTool {
			problem.Message += ". " + howToRender(tool)
		}
		out.Findings = append(out.Findings, invalidAt(&problem.Location, reasonUnreadable, problem.Message))
	}
	return out
}

// Unread is the report on live owners that could not be read.
func Unread(err error) *report.Report {
	return &report.Report{Findings: []finding.Finding{uncheckedBy(nil, err, "nothing could be read")}, Objects: []report.Object{}}
}

func decoded(documents []*manifest.Document) (objects []map[string]any) {
	for _, d := range documents {
		objects = append(objects, d.Object.Object)
	}
	return objects
}

func (c *checker) report(rows []*row) *report.Report {
	c.out.Objects = objectsOf(rows)
	return &c.out
}

// note adds findings about the input as a whole, each once.
func (c *checker) note(findings ...finding.Finding) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range findings {
		if !slices.Contains(c.out.Findings, f) {
			c.out.Findings = append(c.out.Findings, f)
		}
	}
}

func (c *checker) skip(reason report.SkipReason, name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.out.Skip(reason, name)
}

// addSources notes live and rendered objects, or nil, whose values the report may quote.
func (c *checker) addSources(objects ...*unstructured.Unstructured) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, object := range objects {
		if object != nil {
			c.out.Sources = append(c.out.Sources, object.Object)
		}
	}
}

// inParallel calls do with each index below n, and shows the progress.
func (c *checker) inParallel(stage string, n int, do func(i int)) {
	done := 0
	c.Progress(stage, done, n)
	var group errgroup.Group
	group.SetLimit(workers)
	for i := range n {
		group.Go(func() error {
			do(i)
			c.mu.Lock()
			defer c.mu.Unlock()
			done++
			c.Progress(stage, done, n)
			return nil
		})
	}
	_ = group.Wait() // None fails.
}

// job checks one thing.
type job func() []*row

func (c *checker) runJobs(jobs []job) []*row {
	rows := make([][]*row, len(jobs))
	c.inParallel("checking", len(jobs), func(i int) { rows[i] = jobs[i]() })
	return slices.Concat(rows...)
}
