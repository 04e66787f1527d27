package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fields"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/plan"
	"github.com/capiguard/capiguard/internal/report"
)

const (
	notPreviewed          = "the change was not previewed"
	reasonReplicasDropped = "ReplicasDropped"
)

// preview says what applying an owner does to its Machines. Written is the owner as it is sent.
func (n *namespace) preview(ctx context.Context, r *row, written *unstructured.Unstructured, v versions, cluster *clusterv1.Cluster) {
	switch {
	case v.isNew():
		r.Change = plan.Creation(v.after)
	case v.before != nil:
		var err error
		r.Change, err = plan.Update(v.before, v.after, func() (plan.Machines, error) { return n.machinesOf(ctx, v.before) })
		if r.Change == nil {
			r.leftUnchecked(err, notPreviewed)
			return
		} else if err != nil {
			r.leftUnchecked(err, "its Machines were not counted")
		}
		if r.Change.Effect != report.None {
			r.Change.Values = slices.DeleteFunc(differingSpecs(v.before, v.after), func(value report.Value) bool {
				return value.Field == string(capi.KindOf(v.after).Replicas) || value.After.Value == rotatedName
			})
		}
	default:
		return
	}
	r.Change.EstimatedBecause, r.Change.SkippedBecause = cmp.Or(v.estimatedBecause(), r.Change.EstimatedBecause), v.skippedBecause
	r.Change.PausedBy = plan.PausedBy(r.Change, v.after, cluster)
	if scale := r.Change.Scale; scale != nil && capi.KindOf(written).Replicas.In(written.Object) == nil &&
		!n.ignores(v.after, reasonReplicasDropped) && (r.rendered == nil || !n.ignores(cluster, reasonReplicasDropped)) {
		r.add(finding.Finding{
			Severity: finding.Warning, Reason: reasonReplicasDropped, Location: r.Location,
			Message: fmt.Sprintf("replicas is no longer set, so Cluster API's default takes it from %d to %d. Set replicas, or the autoscaler's annotations for the least and the most", scale.From, scale.To),
		})
	}
}

// templateValues are what differs between the template that an owner has and the one that it gets. Either may be nil.
func templateValues(from, to *unstructured.Unstructured) (values []report.Value) {
	if from == nil || to == nil || from.GetKind() != to.GetKind() {
		return nil
	}
	for _, part := range []kinds.Path{"spec", "metadata"} {
		path := kinds.Path("spec.template").Child(part)
		values = append(values, differingValues(string(part), fields.At(from.Object, path), fields.At(to.Object, path))...)
	}
	for i := range values {
		values[i].Kind = to.GetKind()
	}
	return values
}

func (r *row) leftUnchecked(err error, consequence string) {
	found := uncheckedBy(err, consequence)
	found.Location = r.Location
	r.Findings = append(r.Findings, found) // The verdict is about the clones, and stands.
}
