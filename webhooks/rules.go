package webhooks

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/internal/text"
)

const (
	// rulesTime is what the consistency rules may add to a write in which they find nothing. The condition tells of what they miss.
	rulesTime = 700 * time.Millisecond
	// deletionTime is short of the 1 s for which the API server holds a deletion for us.
	deletionTime = 700 * time.Millisecond
	// maxFreshReads confirm a finding. A template can have a thousand owners, of which the cache then speaks for the rest.
	maxFreshReads = 20
	// maxRuleWarnings leave the other warnings their room.
	maxRuleWarnings = 5
	// deleteForMove is the annotation with which clusterctl move removes what it has copied.
	deleteForMove = "clusterctl.cluster.x-k8s.io/delete-for-move"
)

// applyRules tells of what a write brings in. It only warns, since the other half of a change may be
// next in the file. But no later write stops a runaway before it has made Machines, so that is refused.
func (g *guard) applyRules(ctx context.Context, w write) (a answer) {
	if w.Restores() {
		return a
	}
	findings := g.confirmedFindings(ctx, &a, w.Old, w.Object)
	for i, f := range findings {
		switch {
		case rules.Refuses(f):
			a.deny(f.String(), g.excuseForRule(ctx, w))
		// A dry run never sees the other objects of its file.
		case f.Reason == rules.ReferenceNotFound && w.dryRun:
		case i < maxRuleWarnings:
			a.warn(f.String())
		case i == maxRuleWarnings:
			a.warn("the rules have " + text.Count(len(findings)-i, "more finding") + ", which kubectl capiguard check shows")
		}
	}
	return a
}

func (g *guard) excuseForRule(ctx context.Context, w write) string {
	if err := g.readExcuses(ctx, &w.Write); err != nil {
		return "its mode could not be read: " + err.Error()
	}
	return w.Excuse()
}

// confirmedFindings asks the cache, and reads from the API server only if that finds something.
// It adds a warning for a rule for which either took too long. Written is nil for a deletion.
func (g *guard) confirmedFindings(ctx context.Context, a *answer, stored, written *unstructured.Unstructured) []finding.Finding {
	searching, cancel := context.WithTimeout(ctx, g.Stretch.Of(rulesTime))
	defer cancel()
	search := rules.Write(searching, g.Cache.Objects(g.Live, 0), stored, written)
	suspected := search.Findings
	if len(search.Skipped) > 0 && searching.Err() != nil {
		a.warnOfUnchecked(search.Skipped[0].Reason, searching.Err())
	}
	if len(suspected) == 0 {
		return nil
	}
	confirmed := rules.Write(ctx, g.Cache.Objects(g.Live, maxFreshReads), stored, written).Findings
	lost := slices.IndexFunc(suspected, func(s finding.Finding) bool {
		return !slices.ContainsFunc(confirmed, func(c finding.Finding) bool { return c.Reason == s.Reason })
	})
	if lost >= 0 && ctx.Err() != nil {
		a.warnOfUnchecked(suspected[lost].Reason, ctx.Err())
	}
	return confirmed
}

func (a *answer) warnOfUnchecked(rule finding.Reason, err error) {
	a.warn(fmt.Sprintf("the rule %s was not checked: %s", rule, explained(err)))
}

// deletion warns of a template that is in use. It has no way to refuse.
func (g *guard) deletion(ctx context.Context, r admission.Request) (admission.Response, error) {
	var a answer
	template, err := decode(r.OldObject, r.Namespace)
	if err != nil || labels.Set(template.GetAnnotations()).Has(deleteForMove) {
		return a.response(r), err
	}
	ctx, cancel := context.WithTimeout(ctx, g.Stretch.Of(deletionTime))
	defer cancel()
	w := policy.Write{Object: template, ServerMode: g.Mode}
	if w.NamespaceLabels, err = namespaceLabels(ctx, g.Cache, r.Namespace); err != nil || w.Setting().Mode == policy.Off {
		return a.response(r), err
	}
	for _, f := range g.confirmedFindings(ctx, &a, template, nil) {
		a.warn(f.String())
	}
	return a.response(r), nil
}
