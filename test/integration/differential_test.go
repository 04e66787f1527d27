package integration

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/test/lab"
)

var (
	differentialEdits = flag.Int("differential.edits", 15, "Draw at least so many edits in TestPlansAgreeWithWhatHappens.")
	differentialSeed  = flag.Uint64("differential.seed", 1, "Seed of those edits.")
)

// TestPlansAgreeWithWhatHappens plans each edit with check, applies it, and compares the plan with what became of the objects
// and the Machines. Each subtest is a walk: one cluster, one tool, and one edit after another. docs/lab.md has the details.
func TestPlansAgreeWithWhatHappens(t *testing.T) {
	long(t)
	tools, layouts := applyTools(t), []layout{classicLayout(), topologyLayout()}
	// A new cluster is dear. A short run has one for each tool, and a long one has each layout under each tool.
	clusters := min(max(*differentialEdits/10, len(tools)), len(tools)*len(layouts))
	share := (*differentialEdits + clusters - 1) / clusters

	// A walk mostly waits for Cluster API, so more of them run at once than there are cores.
	var walks errgroup.Group
	walks.SetLimit(6)
	score := &agreement{}
	start := func(index int, l layout, tool applyTool, do func(w *walk)) {
		walks.Go(func() error {
			t.Run(l.name+" by "+tool.name, func(t *testing.T) {
				w := &walk{sandbox: alone(t).withoutHouseRules(), layout: l, tool: tool, score: score}
				w.random = rand.New(rand.NewPCG(*differentialSeed, uint64(index)))
				if !l.boots {
					w.label("capiguard.io/preflight", `"off"`) // The server's probes are no part of a plan, and take much time.
				}
				w.try("a new cluster", l.start)
				w.unchanged()
				do(w)
			})
			return nil
		})
	}
	start(0, livingLayout(), tools[*differentialSeed%uint64(len(tools))], (*walk).live)
	for i := range clusters {
		start(i+1, layouts[i%len(layouts)], tools[i%len(tools)], func(w *walk) { w.draw(share, 3*i) })
	}
	require.NoError(t, walks.Wait())
	t.Logf("seed %d: %d of %d plans agreed; %d edits were refused", *differentialSeed, score.agreed, score.tried, score.refused)
	assert.Less(t, score.refused, score.tried/3, "a draw that is refused so often proves too little")
}

// agreement counts the edits of all walks.
type agreement struct {
	sync.Mutex
	tried, agreed, refused int
}

func (a *agreement) add(agreed, refused bool) {
	a.Lock()
	defer a.Unlock()
	a.tried++
	if agreed {
		a.agreed++
	}
	if refused {
		a.refused++
	}
}

// applyTool is a real way to apply a file.
type applyTool struct {
	name  string
	apply applier
	// prunes says that it deletes what the file no longer has. For the others the walk does so.
	prunes bool
	// leavesDrift says that it writes only what differs from its last file. Without a base, check cannot tell that from drift.
	leavesDrift bool
}

const fluxTool = "Flux"

func applyTools(t *testing.T) []applyTool {
	helmBinary, fluxBinary := must(lab.Helm(t.Context(), os.Stderr)), must(env.Flux(t.Context()))
	kubectl := func(args ...string) applier {
		return func(s *sandbox, file manifests) run { return s.kubectl(file, args...) }
	}
	helm := func(args ...string) applier {
		return func(s *sandbox, file manifests) run {
			chart := s.t.TempDir()
			s.writeFiles(chart, repository{
				"Chart.yaml": "{apiVersion: v2, name: fleet, version: 1.0.0}", "fleet.yaml": file.String(),
				"templates/fleet.yaml": `{{ .Files.Get "fleet.yaml" }}`,
			})
			cmd := s.command(helmBinary, append([]string{"upgrade", "--install", "fleet", chart, "--namespace", s.ns}, args...)...)
			cmd.Env = append(cmd.Env, "HELM_CACHE_HOME="+filepath.Join(chart, ".cache"))
			return s.run(cmd)
		}
	}
	return []applyTool{
		{name: "kubectl client-side", apply: kubectl("apply")},
		{name: "kubectl server-side", apply: kubectl("apply", "--server-side", "--force-conflicts")},
		{name: "Helm client-side", apply: helm("--server-side=false"), prunes: true, leavesDrift: true},
		{name: "Helm server-side", apply: helm("--server-side=true", "--force-conflicts"), prunes: true},
		{name: fluxTool, apply: func(s *sandbox, file manifests) run {
			cmd := s.command(fluxBinary, "--kubeconfig", env.Kubeconfig(), "--namespace", s.ns)
			cmd.Stdin = strings.NewReader(file.String())
			return s.run(cmd)
		}},
	}
}

// walk is one cluster under one tool.
type walk struct {
	*sandbox
	layout
	tool   applyTool
	random *rand.Rand
	score  *agreement
	// edits counts those that were tried.
	edits int
	// drifted says that another manager has written.
	drifted bool
	// file is what was last applied, and now is what came of it.
	file manifests
	now  stored
}

// try plans a file, applies it, and compares. A file that is refused is taken back. It reports whether the file was stored.
func (w *walk) try(edit string, file manifests) bool {
	w.edits++
	before := w.now
	dropped := slices.DeleteFunc(slices.Clone(w.file), file.has)
	var checked run
	// Only a base shows what is deleted. With one, check skips a cluster whose file is unchanged.
	needsBase := len(dropped) > 0 || w.drifted && w.tool.leavesDrift
	if withBase := w.random.IntN(2) == 0; needsBase || withBase && w.file != nil && file.String() != w.file.String() {
		edit, checked = edit+" (with --base)", w.pullRequest(w.file, file, "-o", "json")
	} else {
		checked = w.check(file, "-o", "json")
	}
	plan, applied := checked.report(), w.tool.apply(w.sandbox, file)

	var faults []string
	refused := applied.code != 0
	if refused {
		require.NotNil(w.t, w.file, applied.stderr)
		edit += ", which is refused: " + applied.stderr
		if checked.code != 1 {
			faults = append(faults, fmt.Sprint("check exits with ", checked.code))
		}
		w.tool.apply(w.sandbox, w.file).exits(0)
		w.prune(slices.DeleteFunc(slices.Clone(file), w.file.has))
		w.settle()
	} else {
		if !w.tool.prunes {
			w.prune(dropped)
		}
		w.file = file
		faults = w.compare(plan, before)
		if checked.code != 0 {
			faults = append(faults, fmt.Sprint("check exits with ", checked.code, ", and the file was stored"))
		}
	}
	w.score.add(faults == nil, refused)
	if faults != nil {
		w.t.Errorf("edit %d disagrees: %s\n%s\nThe plan:\n%s", w.edits, edit, strings.Join(faults, "\n"), inShort(plan))
	} else {
		w.t.Logf("edit %d agrees: %s. %v", w.edits, edit, plan.Plan)
	}
	return !refused
}

// compare waits for Cluster API. Its caches may lag behind a write, so a disagreement counts once another round changes nothing.
func (w *walk) compare(plan report.Report, before stored) (faults []string) {
	for {
		w.settle()
		again := disagreements(plan, before, w.now)
		if again == nil || slices.Equal(again, faults) {
			return again
		}
		faults = again
	}
}

func inShort(plan report.Report) string {
	var lines []string
	for _, object := range append(plan.Objects, report.Object{Findings: plan.Findings}) {
		if change := object.Change; change.Matters() {
			lines = append(lines, fmt.Sprintf("%s: %s; %s; %q", object.Title(), change, change.Counts, change.Details()))
		}
		for _, f := range object.Findings {
			lines = append(lines, fmt.Sprintf("%s: %s %s: %s", object.Title(), f.Severity, f.Reason, f.Message))
		}
	}
	return strings.Join(append(lines, fmt.Sprint(plan.Plan)), "\n")
}
