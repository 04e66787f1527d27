package check

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/preflight"
)

// cloneDenials are the reasons of the findings on a clone that is denied.
var cloneDenials = []finding.Reason{preflight.ReasonInfrastructureDenied, preflight.ReasonBootstrapDenied, preflight.ReasonMachineDenied}

// noteExcuse says of a row's errors with some reasons that the webhook would allow the write. They stay errors: an excuse mends nothing.
func (r *row) noteExcuse(excuse string, reasons ...finding.Reason) {
	for i, f := range r.Findings {
		if slices.Contains(reasons, f.Reason) {
			r.excuse(i, excuse)
		}
	}
}

func (r *row) excuse(i int, excuse string) {
	if excuse != "" {
		r.Findings[i].Excuse = excuse
		r.Findings[i].Message += "; an apply would only draw a warning, because " + excuse
	}
}

// excuseOfWrite is why the webhook would allow the write of an owner or a Cluster, whatever it finds.
func (c *checker) excuseOfWrite(ctx context.Context, in *inputObject, nearby *preflight.Subject) string {
	write := policy.Write{Object: in.after, Old: in.before, Cluster: typedCluster(clusterOf(c.after, in.after))}
	return c.Prober.WithModes(ctx, write, nearby).Excuse()
}

// excuseOfOwner is why the webhook would allow the write that leads to a denial: that of the owner, or else of its template.
func (c *checker) excuseOfOwner(
	ctx context.Context, in *inputObject, live *unstructured.Unstructured, subject preflight.Subject, result preflight.Result,
) string {
	denied := result.With(preflight.Denied)
	if len(denied) == 0 {
		return ""
	}
	write := policy.Write{Object: subject.Owner, Old: live, Cluster: subject.Cluster}
	if in == nil {
		template := c.input[graph.KeyAt(live.GetNamespace(), denied[0].Template)]
		if template == nil || template.after == nil {
			return ""
		}
		write.Object, write.Old, write.Owner = template.after, template.before, live
		if write.Old == nil {
			var users []*fleet.Owner
			owners, _ := graph.OwnersOf(ctx, c.before, template.key, kinds.All()) // That graph is in memory.
			for _, owner := range owners {
				users = append(users, fleet.NewOwner(owner.DeepCopy()))
			}
			// Without the right to list Machines, no excuse is claimed.
			write.RunningControlPlane, _ = fleet.RunningControlPlane(ctx, c.Client, users)
		}
	}
	var withoutInput *preflight.Subject
	if live != nil {
		withoutInput = &preflight.Subject{Owner: live, Cluster: typedCluster(clusterOf(c.before, live))}
	}
	return c.Prober.Decide(ctx, write, subject, withoutInput, result).Excuse
}

// excuseOfPart is why the webhook would allow the write of a Cluster in spite of a denial of one part's clones.
func (t *topology) excuseOfPart(ctx context.Context, part preflight.Part, result preflight.Result) string {
	if t.written == nil || result.Verdict() != preflight.Denied {
		return ""
	}
	check := func(subject preflight.Subject) preflight.Result { return t.Prober.Check(ctx, subject) }
	return t.storedTopology(ctx).DecidePart(part.Pool, result, t.excuseOfWrite(ctx, t.written, &part.Subject), check).Excuse
}

// excuseOfRendered is the same for the refusal of an object that the topology renders.
func (t *topology) excuseOfRendered(ctx context.Context, object preflight.Rendered, answer preflight.Finding) string {
	if t.written == nil || answer.Verdict != preflight.Denied {
		return ""
	}
	try := func(old preflight.Rendered) preflight.Finding {
		found, _ := t.sender(ctx, t.namespace, t.Client, t.cluster)(preflight.Write{Object: old.Unstructured})
		return found
	}
	return t.storedTopology(ctx).DecideObject(object, answer, t.excuseOfWrite(ctx, t.written, t.namespace.nearby), try).Excuse
}

// storedTopology renders the live Cluster with its live class, once.
func (t *topology) storedTopology(ctx context.Context) policy.StoredTopology {
	if t.withoutInput == nil {
		t.withoutInput = &policy.StoredTopology{}
		if t.old != nil && t.old.Spec.Topology.IsDefined() {
			rendering, err := t.Prober.Render(ctx, preflight.Topology{Cluster: t.old})
			*t.withoutInput = policy.NewStoredTopology(t.old, rendering, err)
		}
	}
	return *t.withoutInput
}
