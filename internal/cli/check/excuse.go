package check

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/cli/check/report"
	"github.com/capiguard/capiguard/internal/consistency"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/preflight"
)

// cloneDenials are the reasons of the findings on a clone that is denied.
var cloneDenials = []string{preflight.ReasonInfrastructureDenied, preflight.ReasonBootstrapDenied, preflight.ReasonMachineDenied}

// noteExcuse says of a row's errors with some reasons that the webhook would not refuse the write. They stay errors: the excuse mends nothing.
func (r *row) noteExcuse(excuse string, reasons ...string) {
	for i, f := range r.Findings {
		if excuse != "" && slices.Contains(reasons, f.Reason) {
			r.Findings[i].Excuse = excuse
			r.Findings[i].Message += "; an apply would only draw a warning, because " + excuse
		}
	}
}

// noteExcuseOfRule is noteExcuse for a rule that refuses a write: that of in, which may be nil.
func (n *namespace) noteExcuseOfRule(ctx context.Context, r *row, in *inputObject, rule consistency.Reason) {
	if in == nil || !slices.ContainsFunc(r.Findings, func(f report.Finding) bool { return f.Reason == string(rule) }) {
		return
	}
	write := policy.Write{Object: in.after, Old: in.before, Cluster: n.clusters[in.GetName()]}
	if isOwner(in.after) {
		write.Cluster = n.after.ClusterOf(in.after)
	}
	r.noteExcuse(n.Prober.WithModes(ctx, write, n.anySubject()).Excuse(), string(rule))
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

// excuseOfPart is why the webhook would allow the write of a Cluster in spite of a denial in its topology.
func (n *namespace) excuseOfPart(ctx context.Context, cluster *inputObject, part preflight.Part, result preflight.Result) string {
	write := policy.Write{Object: cluster.after, Old: cluster.before, Cluster: n.clusters[cluster.GetName()]}
	return n.Prober.Decide(ctx, write, part.Subject, n.liveSubject(part.Live), result).Excuse
}

// liveSubject is an owner as it is without the input. It is nil for nil.
func (n *namespace) liveSubject(owner *unstructured.Unstructured) *preflight.Subject {
	if owner == nil {
		return nil
	}
	return &preflight.Subject{Owner: owner, Cluster: n.before.ClusterOf(owner)}
}
