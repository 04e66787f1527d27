package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/apply"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fields"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/plan"
	"github.com/capiguard/capiguard/internal/report"
)

const notPreviewed = "the change was not previewed"

// planOwner says what applying an owner does to its Machines. Written is the owner as it is sent.
func (c *checker) planOwner(ctx context.Context, r *row, written *unstructured.Unstructured, cluster *clusterv1.Cluster) {
	replicas := capi.KindOf(written).Replicas
	switch {
	case r.isNew():
		r.Change = plan.Creation(r.after)
	case r.before == nil:
		return
	default:
		var err error
		r.Change, err = plan.Update(r.before, r.after, func() (plan.Machines, error) { return c.machinesOf(ctx, r.before) })
		if r.Change == nil {
			r.noteUnplanned(err, notPreviewed)
			return
		} else if err != nil {
			r.noteUnplanned(err, "its Machines were not counted")
		}
		if r.Change.Effect != report.None {
			r.Change.Values = slices.DeleteFunc(differingSpecs(r.before, r.after), func(value report.Value) bool {
				return value.Field == string(replicas) || strings.HasPrefix(fmt.Sprint(value.After.Value), rotatedPrefix)
			})
		}
	}
	r.Change.EstimatedBecause, r.Change.SkippedBecause = cmp.Or(r.estimatedBecause, r.Change.EstimatedBecause), r.skippedBecause
	r.Change.PausedBy = plan.PausedBy(r.Change, r.after, cluster)
	isSilenced := c.ignores(r.after, reasonReplicasDropped) || r.isRendered && c.ignores(cluster, reasonReplicasDropped)
	if scale := r.Change.Scale; scale != nil && replicas.In(written.Object) == nil && !isSilenced {
		r.add(warningAt(r.Location, reasonReplicasDropped, fmt.Sprintf("replicas is no longer set, so Cluster API's default takes it "+
			"from %d to %d. Set replicas, or the autoscaler's annotations for the least and the most", scale.From, scale.To)))
	}
}

// noteUnplanned leaves the verdict, which is about the clones, as it is.
func (r *row) noteUnplanned(err error, consequence string) {
	r.Findings = append(r.Findings, uncheckedBy(r.Location, err, consequence))
}

// plainChange is what an apply does to an object that is no owner. It is nil if that is nothing, or not known.
func (v *versions) plainChange() *report.Change {
	if v.isNew() {
		return plan.Creation(v.after)
	} else if v.before == nil {
		return nil
	}
	values := changedValues(v.before, v.after)
	if v.after.GroupVersionKind() == capi.Cluster {
		// Each part of a topology has a line of its own.
		values = slices.DeleteFunc(values, func(value report.Value) bool { return strings.HasPrefix(value.Field, "spec.topology.") })
	}
	if len(values) == 0 {
		return nil
	}
	return &report.Change{Effect: report.InPlace, Fields: fieldsOf(values), Values: values, EstimatedBecause: v.estimatedBecause}
}

// planMachinePool adds what becomes of the Machines to the plain change of a MachinePool, or of an object that one refers to.
func (c *checker) planMachinePool(ctx context.Context, r *row) {
	change, kind := r.Change, kinds.MachinePoolPart
	if change == nil || change.Effect != report.InPlace {
		return
	}
	isPool := plan.IsMachinePool(r.after)
	if isPool {
		kind = kinds.MachinePool
	}
	scaled := plan.Scaling(plan.Replicas(r.before), plan.Replicas(r.after))
	if isPool && scaled != nil && kind.Replicas.In(r.after.Object) != nil {
		change.Values = slices.DeleteFunc(change.Values, func(value report.Value) bool { return value.Field == string(kind.Replicas) })
		change.Scale, change.Counts, change.Fields = scaled.Scale, scaled.Counts, fieldsOf(change.Values)
		if len(change.Values) == 0 {
			change.Effect = report.None
		}
	}
	rolling := slices.DeleteFunc(slices.Clone(change.Values), func(value report.Value) bool {
		return !kind.Rolls(splitPath(value.Field), r.after.Object)
	})
	usesIt := func(pool *unstructured.Unstructured) bool { return slices.Contains(graph.Targets(pool), r.key) }
	switch {
	case len(rolling) == 0:
		return
	case isPool:
		change.Counts.Replace = max(int(plan.Replicas(r.before))-change.Counts.Delete, 0)
	case strings.HasSuffix(r.Kind, "MachinePool"):
	case !strings.HasSuffix(r.Kind, "Config") || !slices.ContainsFunc(c.liveMachinePools(ctx, r.Namespace), usesIt):
		return
	}
	change.Effect, change.Fields, change.ByProvider = report.Rollout, fieldsOf(rolling), true
	pools, _ := c.live.Referrers(ctx, kinds.MachinePool.GroupKind(), r.key) // Without them, it counts as a cluster of its own.
	r.Cluster = graph.ClusterName(append(slices.Clip(pools), r.after)[0])
}

// swappedValues compares a live template with the one that takes its place. If either cannot be read, the plan has just their names.
func (c *checker) swappedValues(ctx context.Context, namespace string, from, to capi.Ref) []report.Value {
	if from == to || from.Kind != to.Kind || from.Name == "" || to.Name == "" {
		return nil
	}
	if in := c.input[graph.KeyAt(namespace, to)]; in != nil && in.after != nil {
		like := in.DeepCopy()
		like.SetName(from.Name)
		old, _ := c.stored(ctx, like)
		return templateValues(old, in.after)
	}
	old, _ := c.live.Get(ctx, graph.KeyAt(namespace, from))
	next, _ := c.live.Get(ctx, graph.KeyAt(namespace, to))
	return templateValues(old, next)
}

// templateValues are what differs between the template that an owner has and the one that it gets. Either may be nil.
func templateValues(from, to *unstructured.Unstructured) (values []report.Value) {
	if from == nil || to == nil {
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

// differingSpecs is differingValues for the specs of two objects.
func differingSpecs(from, to *unstructured.Unstructured) []report.Value {
	return differingValues("spec", fields.At(from.Object, "spec"), fields.At(to.Object, "spec"))
}

// differingValues is [fields.Diff] for a plan.
func differingValues(path string, from, to fields.Node) (values []report.Value) {
	for _, c := range fields.Diff(path, from, to) {
		before, after := report.Side{Value: c.From.Value, Class: c.From.Class()}, report.Side{Value: c.To.Value, Class: c.To.Class()}
		if c.Reordered {
			before, after = report.Side{Value: report.Note("(one order)")}, report.Side{Value: report.Note("(another)")}
		}
		values = append(values, report.Value{Field: c.Field, Before: before, After: after})
	}
	return values
}

// changedValues are the labels, annotations and fields of the spec in which two objects differ.
func changedValues(before, after *unstructured.Unstructured) []report.Value {
	metadata := func(object *unstructured.Unstructured) fields.Node {
		written := apply.Content(object)
		for _, key := range []string{
			corev1.LastAppliedConfigAnnotation, "cluster.x-k8s.io/conversion-data",
			history.Annotation, history.RevisionAnnotation, history.BootstrapAnnotation,
		} {
			unstructured.RemoveNestedField(written.Object, "metadata", "annotations", key)
		}
		unstructured.RemoveNestedField(written.Object, "metadata", "namespace")
		return fields.At(written.Object, "metadata")
	}
	return append(differingSpecs(before, after), differingValues("metadata", metadata(before), metadata(after))...)
}

// fieldsOf names the first few values.
func fieldsOf(values []report.Value) (names []string) {
	const most = 5
	for i, value := range values {
		if i == most {
			return append(names, fmt.Sprintf("and %d more", len(values)-i))
		}
		names = append(names, value.Field)
	}
	return names
}
