package check

import (
	"context"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/apply"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/plan"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/preflight"
)

var admitted = preflight.Finding{Verdict: preflight.Admitted}

// versions are an object before and after it is applied.
type versions struct {
	// before is nil if the object is new, or if readErr says why it is not known.
	before, after *unstructured.Unstructured
	readErr       error
	// answer is that of the dry run. If that did not show what would be stored, estimatedBecause says so.
	answer           preflight.Finding
	estimatedBecause string
	// These say why the object's applier leaves it alone, or deletes it and creates it again.
	skippedBecause, recreatedBecause string
}

func (v *versions) isNew() bool { return v.before == nil && v.readErr == nil }

// isOutOfSync reports whether an apply changes a live object.
func (v *versions) isOutOfSync() bool {
	return v.before != nil && len(changedValues(v.before, v.after)) > 0
}

func (v *versions) failToRead(err error) {
	cause, why := preflight.Explain(err)
	v.before, v.readErr, v.answer = nil, err, preflight.Finding{Verdict: preflight.Unchecked, Cause: cause, Detail: why}
}

// dryRunInput works out what each object of the input becomes, and whether the API server would take it.
func (c *checker) dryRunInput(ctx context.Context) {
	var judged, first []*inputObject
	for key, in := range c.input {
		if !in.isJudged() {
			c.skip(report.SkippedKind, key.Kind)
			continue
		}
		judged = append(judged, in)
		if key.GroupKind == graph.ClusterKind || key.GroupKind == graph.ClassKind {
			first = append(first, in)
		}
	}
	// The dry run of an owner needs its Cluster. The rest are estimated only when it is their turn, which spares memory.
	c.inParallel("reading live objects", len(first), func(i int) {
		c.estimate(ctx, first[i])
		first[i].estimate = first[i].after
	})
	c.after = c.overlayClusters()
	c.inParallel("dry-running the input", len(judged), func(i int) {
		in := judged[i]
		if in.estimate == nil {
			c.estimate(ctx, in)
		}
		c.dryRun(ctx, in)
		in.update = apply.Update{}
		if reflect.DeepEqual(in.after, in.Unstructured) {
			in.after = in.Unstructured
		}
	})
	c.after = c.overlayClusters()
}

// overlayClusters is the graph with the Clusters of the input, as far as it is known by now what they will be.
func (c *checker) overlayClusters() graph.Reader {
	var written []*unstructured.Unstructured
	for key, in := range c.input {
		if key.GroupKind != graph.ClusterKind {
			continue
		}
		cluster := in.after
		// The dry run has defaulted the variables by the live class. The rendering does so by that of the input.
		if class := c.input[classOf(cluster)]; class != nil && (class.before == nil || class.isOutOfSync()) {
			cluster = cluster.DeepCopy()
			graph.ValueAt[map[string]any](cluster, graph.Topology)["variables"] = graph.Topology.Child("variables").In(in.estimate.Object)
		}
		written = append(written, cluster)
	}
	var deleted []graph.Key
	for _, cluster := range c.clusters {
		if key := graph.KeyOf(cluster); c.deletes(key) {
			deleted = append(deleted, key)
		}
	}
	return graph.NewOverlay(c.before, written, deleted)
}

// read finds the live object, and takes the object as it is written for after.
func (c *checker) read(ctx context.Context, written *unstructured.Unstructured) versions {
	live, err := c.stored(ctx, written)
	v := versions{before: live, after: withLeastDefaults(apply.Content(written), live), answer: admitted}
	if err != nil {
		v.failToRead(err)
	}
	c.addSources(live, written)
	return v
}

// estimate reads the live object that one of the input stands for, and works out what its applier makes of that.
func (c *checker) estimate(ctx context.Context, in *inputObject) {
	in.versions = c.read(ctx, in.Unstructured)
	file, live := in.document.Object, in.before
	if live == nil {
		return
	}
	// An applier writes in the API version of its file.
	if file.GroupVersionKind() != live.GroupVersionKind() {
		live = capi.New(file.GroupVersionKind())
		if err := c.Client.Get(ctx, client.ObjectKeyFromObject(in.before), live); err != nil {
			in.failToRead(err)
			return
		}
	}
	if c.Replace {
		in.update = apply.Replacing(file, live)
	} else {
		in.update = apply.AsBefore(file, live, c.baseOf(file))
	}
	in.skippedBecause = in.update.SkippedBecause
	if in.update.ChangesNothing() {
		in.after = in.before
	} else {
		in.change(ctx, live, in.update.Estimate)
	}
}

// dryRun sends an object of the input as its applier would, and keeps what would be stored.
func (c *checker) dryRun(ctx context.Context, in *inputObject) {
	var cluster *clusterv1.Cluster
	if isOwner(in.Unstructured) {
		cluster = typedCluster(clusterOf(c.after, in.after))
	}
	send := c.sender(ctx, c.namespaces[in.key.Namespace], c.withInputValidators(in), cluster)
	if in.isNew() {
		in.create(ctx, apply.Sendable(in.document.Object, in.key.Namespace), send)
	}
	if in.before == nil {
		return
	}
	if !in.update.ChangesNothing() {
		c.keepUpdate(ctx, &in.versions, in.update.Try(send))
	}
	if why := in.whyApplierRecreates(); why != "" && !c.Replace {
		in.recreatedBecause = why
		in.answer, _ = send(preflight.Write{Object: apply.Sendable(in.document.Object, in.key.Namespace)})
	}
}

// dryRun sends the write of a rendered object that the topology controller would make, if it would make one.
func (t *topology) dryRun(ctx context.Context, rendered *unstructured.Unstructured) versions {
	v, send := t.read(ctx, rendered), t.sender(ctx, t.namespace, t.Client, t.cluster)
	if v.isNew() {
		v.create(ctx, rendered, send)
	}
	if v.before == nil {
		return v
	}
	// The controller upgrades in steps of its own choosing, and the Cluster's webhook has judged their end.
	versionField := graph.VersionField(rendered.GroupVersionKind().GroupKind())
	if kind := capi.KindOf(rendered); kind != nil {
		versionField = kind.KubernetesVersion
	}
	from, to := capi.StringAt(v.before, versionField), capi.StringAt(rendered, versionField)
	upgrades := from != "" && to != "" && !capi.SameVersion(from, to)
	if upgrades {
		rendered = rendered.DeepCopy()
		setField(rendered, versionField, from)
	}
	outcome := apply.ByTopology(rendered, v.before, send)
	t.keepUpdate(ctx, &v, outcome)
	if upgrades {
		setField(v.after, versionField, to)
	}
	if kinds.IsTemplate(rendered.GetKind()) && outcome.ChangesSpec() {
		v.answer, _ = send(preflight.Write{Object: rendered}) // The controller creates a new one.
	}
	return v
}

// create dry-runs the creation of an object, and keeps what would be stored.
func (v *versions) create(ctx context.Context, object *unstructured.Unstructured, send apply.DryRun) {
	answer, stored := send(preflight.Write{Object: object})
	v.answer = answer
	if stored == nil {
		return
	}
	if converted, err := convert.To(ctx, stored, v.after.GroupVersionKind().Version); err == nil {
		converted.SetNamespace(v.after.GetNamespace()) // It may have been tried in a stand-in.
		v.after = apply.Content(converted)
	}
}

func (c *checker) keepUpdate(ctx context.Context, v *versions, outcome apply.Outcome) {
	// What a controller has written since the object was read is in the answer, and is no part of the change.
	version := outcome.To.GetResourceVersion()
	if version != "" && version != v.before.GetResourceVersion() && outcome.From.GetResourceVersion() == "" {
		if newer, err := c.Prober.Reread(ctx, outcome.To); err == nil {
			outcome.From = newer
		}
	}
	if outcome.IsEstimate {
		v.estimatedBecause = "no dry run showed what would be stored"
	}
	v.answer = outcome.Answer
	v.change(ctx, outcome.From, outcome.To)
	c.addSources(v.after)
}

// change sets after to before, with the changes that lead from one object to another. Those two may be in another API version.
func (v *versions) change(ctx context.Context, from, to *unstructured.Unstructured) {
	if from == to {
		v.after = v.before.DeepCopy()
		return
	}
	version := v.before.GroupVersionKind().Version
	from, errFrom := convert.To(ctx, from, version)
	to, errTo := convert.To(ctx, to, version)
	if errFrom == nil && errTo == nil {
		after, _ := capi.CarryOver(apply.Content(from), apply.Content(to), v.before) // All three were decoded from JSON.
		v.after = withLeastDefaults(after, v.before)
	}
}

// withLeastDefaults gives an object that no dry run has returned the two defaults of Cluster API without
// which its plan would be absurd: the replicas, and the "v" of a version. Live may be nil.
func withLeastDefaults(object, live *unstructured.Unstructured) *unstructured.Unstructured {
	versionField := graph.TopologyVersion
	if kind := capi.KindOf(object); kind != nil && !kind.FollowsContract() {
		versionField = kind.KubernetesVersion
		replicas := int64(1)
		if live != nil && object.GetAnnotations()[clusterv1.AutoscalerMinSizeAnnotation] != "" {
			replicas = plan.Replicas(live)
		}
		if kind.Replicas.In(object.Object) == nil {
			setField(object, kind.Replicas, replicas)
		}
	}
	if version := capi.StringAt(object, versionField); version != "" && version[0] != 'v' {
		setField(object, versionField, "v"+version)
	}
	return object
}

// setField is for an object in which the types of the fields have been checked.
func setField[T string | int64](object *unstructured.Unstructured, path kinds.Path, value T) {
	_ = unstructured.SetNestedField(object.Object, value, path.Names()...)
}
