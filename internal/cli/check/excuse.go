package check

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/cli/check/report"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/preflight"
)

const excused = "; an apply would only draw a warning, because "

// IsExcused reports whether an error is a denial that the webhook would let by.
func IsExcused(f report.Finding) bool { return strings.Contains(f.Message, excused) }

// noteExcuse says of each denial that the webhook would not refuse the write. It stays an error: no Machine will be made.
func noteExcuse(o *report.Object, excuse string) {
	for i, f := range o.Findings {
		switch f.Reason {
		case preflight.ReasonInfrastructureDenied, preflight.ReasonBootstrapDenied, preflight.ReasonMachineDenied:
			if excuse != "" {
				o.Findings[i].Message += excused + excuse
			}
		}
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
		if machines, _ := n.machinesOf(ctx, live); capi.KindOf(live).Role == kinds.ControlPlane && len(machines) > 0 {
			write.RunningControlPlane = capi.Title(live)
		}
	}
	return n.Prober.Decide(ctx, write, subject, n.liveSubject(live), result).Excuse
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
