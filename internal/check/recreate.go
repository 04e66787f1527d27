package check

import (
	"context"
	"slices"
	"strings"

	"github.com/capiguard/capiguard/internal/apply"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/plan"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/preflight"
)

const reasonRecreatedAtSync = "RecreatedAtSync"

// tryRecreation dry-runs the creation of a live object that its applier would delete and create again, and notes why.
// In.answer must be that of its update.
func (n *namespace) tryRecreation(ctx context.Context, in *inputObject) {
	if n.Replace || in.before == nil {
		return
	}
	if in.recreatedBecause = whyApplierRecreates(in.versions, in.answer); in.recreatedBecause != "" {
		in.answer, _ = n.senderOf(ctx, in)(preflight.Write{Object: apply.Sendable(in.document.Object, n.name)})
	}
}

// whyApplierRecreates says why Flux or Argo CD deletes a live object and creates it again, or is "". Update is the answer to its update.
func whyApplierRecreates(v versions, update preflight.Finding) string {
	isImmutable := kinds.IsTemplate(v.after.GetKind()) ||
		strings.Contains(update.Detail, "immutable") || strings.Contains(update.Detail, "cannot be modified")
	switch {
	case policy.RecreatedAtEverySync(v.after) && isOutOfSync(v):
		return "it has Argo CD's sync options Force=true,Replace=true"
	case policy.IsArgoCDHook(v.after) && isOutOfSync(v):
		return "it is a hook, which Argo CD deletes before or after each sync"
	case policy.ForcesReplacement(v.after) && update.Verdict == preflight.Denied && isImmutable:
		return "it cannot be updated, and is annotated to force that"
	default:
		return ""
	}
}

// isOutOfSync reports whether an apply changes a live object.
func isOutOfSync(v versions) bool { return len(changedValues(v.before, v.after)) > 0 }

// whyRecreated says why a live object that the input still has is deleted all the same, or is "".
func (n *namespace) whyRecreated(in *inputObject) string {
	if in.before == nil || in.before.GetDeletionTimestamp() != nil {
		return ""
	}
	cluster := n.liveClusterOf(in.before)
	switch {
	case n.deletedNamespace != nil:
		return "its Namespace is deleted"
	case cluster != nil && in.GroupVersionKind() != capi.Cluster && n.losesCluster(cluster.Name):
		return "its Cluster is deleted"
	default:
		return in.recreatedBecause
	}
}

// planRecreations corrects the plan of each object that is deleted and created again, and not updated.
func (w *world) planRecreations(rows []*row) {
	startsSync := slices.ContainsFunc(rows, func(r *row) bool {
		return r.isOfInput() && r.source.before != nil && isOutOfSync(r.source.versions) || r.Change.Deletes() ||
			r.Change != nil && r.Change.Effect == report.Create
	})
	for _, r := range rows {
		if !r.isOfInput() || r.source.before == nil {
			continue
		}
		n, in := w.namespace(r.Namespace), r.source
		if why := n.whyRecreated(in); why != "" {
			r.Change, r.minor = plan.Recreation(in.before, in.after, why), false
			r.Change.Values = changedValues(in.before, in.after)
			r.Change.PausedBy = n.deletionOf(in.before).Change.PausedBy
		} else if startsSync && !w.Replace && policy.RecreatedAtEverySync(in.after) && !kinds.IsTemplate(in.GetKind()) &&
			!w.ignores(in.after, reasonRecreatedAtSync) {
			r.add(finding.Finding{
				Severity: finding.Warning, Reason: reasonRecreatedAtSync, Location: r.Location,
				Message: "it does not change, but with Force=true,Replace=true Argo CD deletes and creates it at every sync of its " +
					"Application, unless that has ApplyOutOfSyncOnly=true. Take the two options off",
			})
		}
	}
}

// isOfInput reports whether the row is that of an object of the input itself, and not of something that the object bears on.
func (r *row) isOfInput() bool { return r.after != nil && r.rendered == nil && r.source != nil }
