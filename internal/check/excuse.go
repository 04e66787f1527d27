package check

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/preflight"
)

// cloneDenials are the reasons of the findings on a clone that is denied.
var cloneDenials = []finding.Reason{preflight.ReasonInfrastructureDenied, preflight.ReasonBootstrapDenied, preflight.ReasonMachineDenied}

// noteExcuse says of a row's errors with some reasons that the webhook would not refuse the write. They stay errors: the excuse mends nothing.
func (r *row) noteExcuse(excuse string, reasons ...finding.Reason) {
	for i, f := range r.Findings {
		if excuse != "" && slices.Contains(reasons, f.Reason) {
			r.Findings[i].Excuse = excuse
			r.Findings[i].Message += "; an apply would only draw a warning, because " + excuse
		}
	}
}

// noteExcuseOfRunaway is noteExcuse for the one consistency rule that refuses the write of an owner.
func (n *namespace) noteExcuseOfRunaway(ctx context.Context, r *row) {
	const reason = rules.SelectorRunaway
	if in := r.source; in != nil && r.rendered == nil && slices.ContainsFunc(r.Findings, func(f finding.Finding) bool { return f.Reason == reason }) {
		write := policy.Write{Object: in.after, Old: in.before, Cluster: n.after.ClusterOf(in.after)}
		r.noteExcuse(n.Prober.WithModes(ctx, write, n.anySubject()).Excuse(), reason)
	}
}

// excuseOfOwner is why the webhook would allow the write that leads to a denial: that of the owner, or else of its template.
func (n *namespace) excuseOfOwner(ctx context.Context, in *inputObject, live *unstructured.Unstructured, subject preflight.Subject, result preflight.Result) string {
	denied := result.With(preflight.Denied)
	if len(denied) == 0 {
		return ""
	}
	write := policy.Write{Object: subject.Owner, Old: live, Cluster: subject.Cluster}
	if in == nil {
		template := n.input[denied[0].Template]
		if template == nil || template.after == nil {
			return ""
		}
		write.Object, write.Old, write.Owner = template.after, template.before, live
		if write.Old == nil {
			write.RunningControlPlane, _ = fleet.RunningControlPlane(ctx, n.Client, n.liveOwnersOf(denied[0].Template)) // Without the right to list Machines, no excuse is claimed.
		}
	}
	return n.Prober.Decide(ctx, write, subject, n.liveSubject(live), result).Excuse
}

func (n *namespace) liveOwnersOf(template capi.Ref) (owners []*fleet.Owner) {
	for _, owner := range n.liveOwners {
		if slices.Contains(capi.TemplateRefs(owner), template) {
			owners = append(owners, fleet.NewOwner(owner.DeepCopy()))
		}
	}
	return owners
}

// excuseOfPart is why the webhook would allow the write of a Cluster in spite of a denial of one part's clones.
func (t *topology) excuseOfPart(ctx context.Context, part preflight.Part, result preflight.Result) string {
	if t.input == nil || result.Verdict() != preflight.Denied {
		return ""
	}
	check := func(subject preflight.Subject) preflight.Result { return t.Prober.Check(ctx, subject) }
	return t.storedTopology(ctx).DecidePart(part.Pool, result, t.excuseOfWrite(ctx, &part.Subject), check).Excuse
}

// excuseOfRendered is the same for the refusal of an object that the topology renders.
func (t *topology) excuseOfRendered(ctx context.Context, object preflight.Rendered, answer preflight.Finding) string {
	if t.input == nil || answer.Verdict != preflight.Denied {
		return ""
	}
	try := func(old preflight.Rendered) preflight.Finding {
		found, _ := t.sender(ctx, t.Client, t.cluster)(preflight.Write{Object: old.Unstructured})
		return found
	}
	return t.storedTopology(ctx).DecideObject(object, answer, t.excuseOfWrite(ctx, t.anySubject()), try).Excuse
}

func (t *topology) excuseOfWrite(ctx context.Context, nearby *preflight.Subject) string {
	return t.Prober.WithModes(ctx, policy.Write{Object: t.input.after, Old: t.input.before, Cluster: t.cluster}, nearby).Excuse()
}

// storedTopology renders the live Cluster with its live class, once.
func (t *topology) storedTopology(ctx context.Context) policy.StoredTopology {
	if t.withoutInput == nil {
		t.withoutInput = &policy.StoredTopology{}
		if live := typedCluster(t.input.before); live != nil && live.Spec.Topology.IsDefined() {
			rendering, err := t.Prober.Render(ctx, preflight.Topology{Cluster: live})
			*t.withoutInput = policy.NewStoredTopology(live, rendering, err)
		}
	}
	return *t.withoutInput
}

// liveSubject is an owner as it is without the input. It is nil for nil.
func (n *namespace) liveSubject(owner *unstructured.Unstructured) *preflight.Subject {
	if owner == nil {
		return nil
	}
	return &preflight.Subject{Owner: owner, Cluster: n.before.ClusterOf(owner)}
}
