package webhooks

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/internal/text"
)

const (
	// rulesTime is what the consistency rules may add to a write in which they find nothing. The condition tells of what they miss.
	rulesTime = 700 * time.Millisecond
	// maxFreshReads confirm a finding. A template can have a thousand owners, of which the cache then speaks for the rest.
	maxFreshReads = 20
	// maxRuleWarnings leave the other warnings their room.
	maxRuleWarnings = 5
)

// applyRules tells of what a write brings in. Most rules only warn, since the other half of a change may be
// next in the file. Those that refuse find what no later write mends before it has made Machines.
func (g *guard) applyRules(ctx context.Context, w write) (a answer) {
	if w.Restores() {
		return a
	}
	findings := g.confirmedFindings(ctx, &a, w.Old, w.Object, w.bootstrap.Load())
	// A dry run never sees the other objects of its file.
	findings = slices.DeleteFunc(findings, func(f finding.Finding) bool { return f.Reason == rules.ReferenceNotFound && w.dryRun })
	a.tell(findings, func(f finding.Finding) string { return g.excuseForRule(ctx, w, f) })
	return a
}

// tell adds the first few findings of the rules. It asks for an excuse only for one that would refuse the write.
func (a *answer) tell(findings []finding.Finding, excuse func(finding.Finding) string) {
	// A fault that is new must not be crowded out by those that were there before.
	isNew := func(f finding.Finding) bool { return rules.Refuses(f) && f.Excuse == "" }
	findings = append(slices.DeleteFunc(slices.Clone(findings), func(f finding.Finding) bool { return !isNew(f) }),
		slices.DeleteFunc(findings, isNew)...)
	for _, f := range findings[:min(len(findings), maxRuleWarnings)] {
		switch {
		case isNew(f):
			a.deny(f.String(), excuse(f))
		case rules.Refuses(f):
			a.deny(f.String(), f.Excuse)
		default:
			a.warn(f.String())
		}
	}
	if more := len(findings) - maxRuleWarnings; more > 0 {
		a.warn("the rules have " + text.Count(more, "more finding") + ", which kubectl capiguard check shows")
	}
}

func (g *guard) excuseForRule(ctx context.Context, w write, f finding.Finding) string {
	var err error
	if f.Object != graph.KeyOf(w.Object) { // The write is that of this owner's template.
		w.Owner, err = g.Cache.Objects(g.Live, 1).Get(ctx, f.Object)
	}
	if err = cmp.Or(err, g.readExcuses(ctx, &w.Write)); err != nil {
		return "its mode could not be read: " + err.Error()
	}
	return w.Excuse()
}

// confirmedFindings asks the cache, and reads from the API server only if that finds something.
// It adds a warning for a rule for which either took too long. Written is nil for a deletion.
// Template may be nil.
func (g *guard) confirmedFindings(
	ctx context.Context, a *answer, stored, written *unstructured.Unstructured, template *readTemplate,
) []finding.Finding {
	objects := func(freshReads int) graph.Reader {
		if template == nil {
			return g.Cache.Objects(g.Live, freshReads)
		}
		return graph.NewOverlay(g.Cache.Objects(g.Live, freshReads), template.found, template.missing)
	}
	searching, cancel := context.WithTimeout(ctx, g.Stretch.Of(rulesTime))
	defer cancel()
	search := rules.Write(searching, objects(g.readsForPatches(searching, written)), stored, written)
	suspected := search.Findings
	if len(search.Skipped) > 0 && searching.Err() != nil {
		a.warnOfUnchecked(search.Skipped[0].Reason, searching.Err())
	}
	if len(suspected) == 0 {
		return nil
	}
	confirmed := rules.Write(ctx, objects(maxFreshReads), stored, written).Findings
	lost := slices.IndexFunc(suspected, func(s finding.Finding) bool {
		return !slices.ContainsFunc(confirmed, func(c finding.Finding) bool { return c.Reason == s.Reason })
	})
	if lost >= 0 && ctx.Err() != nil {
		a.warnOfUnchecked(suspected[lost].Reason, ctx.Err())
	}
	return confirmed
}

// readsForPatches has the search for findings read live if a class uses the written template, since the cache keeps no patches.
func (g *guard) readsForPatches(ctx context.Context, written *unstructured.Unstructured) int {
	if written == nil || !kinds.IsTemplate(written.GetKind()) {
		return 0
	}
	if classes, _ := g.Cache.Objects(g.Live, 0).Referrers(ctx, graph.ClassKind, graph.KeyOf(written)); len(classes) == 0 {
		return 0
	}
	return maxFreshReads
}

func (a *answer) warnOfUnchecked(rule finding.Reason, err error) {
	a.warn(fmt.Sprintf("the rule %s was not checked: %s", rule, explained(err)))
}
