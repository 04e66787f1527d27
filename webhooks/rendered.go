package webhooks

import (
	"context"
	"fmt"

	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/preflight"
)

// tryRendered dry-runs the creation of each object of a topology that a write changes.
// Cluster API accepts a Cluster whose objects are refused, and then retries for ever.
func (g *guard) tryRendered(ctx context.Context, w write, c topologyChange, excuse func() string) (a answer) {
	if rules.Ignores(w.Object, rules.Rejected) {
		return a
	}
	try := func(object preflight.Rendered) preflight.Finding {
		finding, _ := g.Checker.Try(ctx, g.Client, preflight.Write{Object: object.Unstructured, Cluster: w.Cluster})
		return finding
	}
	changed := c.after.Changed(c.before.Rendering)
	answers := make([]answer, len(changed))
	inParallel(len(changed), func(i int) {
		object := changed[i]
		subject := fmt.Sprintf("%s of Cluster %s", object, w.Cluster.Name)
		finding := try(object)
		if finding.Cause == preflight.Timeout {
			answers[i].warn(subject + " was not checked: " + finding.Detail)
		}
		if finding.Verdict != preflight.Denied {
			return
		}
		decision := c.before.DecideObject(object, finding, excuse(), try)
		answers[i].deny(fmt.Sprintf("%s: the API server would refuse %s: %s", rules.Rejected, subject, finding.Detail), decision.Excuse)
	})
	for _, one := range answers {
		a.add(one)
	}
	a.refusals, a.warnings = firstFew(a.refusals, "object"), firstFew(a.warnings, "object")
	return a
}
