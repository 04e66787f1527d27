package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	coreadmission "sigs.k8s.io/cluster-api/core/webhooks/admission"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/plan"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/preflight"
)

// rotatedPrefix starts the name that stands for the random one of a template that the topology controller will make.
const rotatedPrefix = "capiguard-rotated-"

// topology is the check of one Cluster that has one.
type topology struct {
	*checker
	namespace *namespace
	key       graph.Key
	// cluster and untyped are the Cluster as it will be, and old is the live one, or nil.
	cluster, old *clusterv1.Cluster
	untyped      *unstructured.Unstructured
	// written and class are the manifests of the Cluster and of its class. Source is the first, or else what changes the class.
	// Each is nil if the input lacks it.
	written, class, source *inputObject
	// withoutInput is nil until a denial needs it.
	withoutInput *policy.StoredTopology
}

// topologyRows checks all that a Cluster's topology renders.
func (c *checker) topologyRows(ctx context.Context, cluster *unstructured.Unstructured, source *inputObject) []*row {
	key := graph.KeyOf(cluster)
	live := objectIn(c.before, key)
	t := &topology{
		checker: c, namespace: c.namespaces[key.Namespace], key: key, cluster: typedCluster(cluster), old: typedCluster(live),
		untyped: cluster, written: c.input[key], class: c.input[classOf(cluster)], source: source,
	}
	c.addSources(cluster, live)
	for _, pool := range t.cluster.Spec.Topology.Workers.MachinePools {
		c.skip(report.SkippedClones, "the MachinePool "+pool.Name+" of "+key.String())
	}
	// What leaves a topology goes whether or not the rest can be rendered.
	rows := append(t.removedPools(ctx), t.machinePoolRows(ctx)...)
	if misfit := t.misfit(); misfit != nil {
		return append(rows, misfit)
	}
	rendering, err := c.render(ctx, cluster)
	if err != nil {
		return append(rows, t.unrendered(ctx, err))
	}
	if len(rendering.Parts) == 0 {
		c.skip(report.SkippedClones, "the control plane of "+key.String())
		rows = append(rows, t.row(""))
	}
	return append(t.renderedRows(ctx, rendering), rows...)
}

// row starts one under the Cluster's title.
func (t *topology) row(part string) *row {
	r := newRow(t.key, t.source)
	r.Part = part
	return r
}

func (c *checker) render(ctx context.Context, cluster *unstructured.Unstructured) (_ preflight.Rendering, err error) {
	t, class := preflight.Topology{Cluster: typedCluster(cluster), Owners: c.members[graph.KeyOf(cluster)]}, classOf(cluster)
	if in := c.input[class]; in != nil {
		if t.Class, err = capi.Typed[clusterv1.ClusterClass](in.after); err != nil {
			return preflight.Rendering{}, err
		}
	}
	for _, in := range c.placeholders[class] {
		t.Templates = append(t.Templates, in.after)
	}
	return c.Prober.Render(ctx, t)
}

// isRefusedForVariables holds for a Cluster whose refusal its rendering reports too, under a reason of its own.
func (c *checker) isRefusedForVariables(ctx context.Context, in *inputObject) bool {
	if !strings.Contains(in.answer.Detail, "(webhook default.cluster.cluster.x-k8s.io)") {
		return false
	}
	_, err := c.render(ctx, objectIn(c.after, in.key))
	return errors.Is(err, preflight.ErrInvalidVariables)
}

// misfit is the row of a Cluster that uses what the input takes out of its class, or nil. The dry run sees the live class, and admits it.
func (t *topology) misfit() *row {
	if t.class == nil || t.ignores(t.cluster, rules.Rejected) {
		return nil
	}
	class, err := capi.Typed[clusterv1.ClusterClass](t.class.after)
	if err != nil {
		return nil // The rendering says so.
	}
	errs := coreadmission.ValidateClusterForClusterClass(t.cluster, class)
	if len(errs) == 0 {
		return nil
	}
	r := t.row("")
	r.worsen(preflight.Denied)
	if t.written == nil || t.written.answer.Verdict != preflight.Denied { // Otherwise its own row has the finding.
		at := cmp.Or(t.written.locate(splitPath(errs[0].Field)...), r.Location)
		r.add(errorAt(at, rules.Rejected, fmt.Sprintf("it does not fit %s of the input: %v", t.class.key, errs.ToAggregate())))
	}
	return r
}

// unrendered says why a Cluster has no parts to check.
func (t *topology) unrendered(ctx context.Context, err error) *row {
	r := t.row("")
	var f finding.Finding
	switch isIncomplete := errors.Is(err, preflight.ErrClassIncomplete); {
	case isIncomplete && anyKey(t.encrypted, isShared):
		f = uncheckedAt(r.Location, reasonEncrypted, err.Error())
	case isIncomplete && t.lacksClass(ctx):
		r.worsen(preflight.Unchecked) // The rule ReferenceNotFound says why.
		return r
	case isIncomplete:
		f = errorAt(r.Location, preflight.ReasonTemplateNotFound, err.Error()+", neither in the input nor in the cluster")
	case errors.Is(err, preflight.ErrInvalidVariables):
		f = errorAt(r.Location, "InvalidVariables", err.Error())
	case errors.Is(err, preflight.ErrPatchFailed):
		f = errorAt(r.Location, "PatchFailed", err.Error())
	case errors.Is(err, preflight.ErrRunaway):
		f = uncheckedAt(r.Location, "Runaway", err.Error())
	case errors.Is(err, preflight.ErrExternalPatches):
		f = uncheckedAt(r.Location, "ExternalPatches",
			err.Error()+"; once the Cluster is applied, kubectl capiguard check cluster/"+r.Name+" checks what was rendered")
	default:
		f = uncheckedBy(r.Location, err, "its topology was not rendered")
	}
	r.add(variablesOr(unsubstituted(t.source, f.Message), f)...)
	return r
}

func (t *topology) lacksClass(ctx context.Context) bool {
	live, err := t.live.Get(ctx, classOf(t.untyped))
	return t.class == nil && live == nil && err == nil
}

// renderedRows has a row for each object that a topology renders. That of an owner comes first, and tells of its whole part.
func (t *topology) renderedRows(ctx context.Context, rendering preflight.Rendering) (rows []*row) {
	byRef := map[capi.Ref]*row{}
	for _, rendered := range rendering.Objects {
		r := t.row(rendered.Part)
		r.key, r.versions = graph.KeyOf(rendered.Unstructured), t.dryRun(ctx, rendered.Unstructured)
		r.isRendered, r.minor = true, true
		byRef[r.key.Ref()] = r
	}
	for _, part := range rendering.Parts {
		r := byRef[capi.RefTo(part.Owner)]
		if t.written != nil {
			r.entry = t.entryOf(capi.KindOf(part.Owner), part.Pool)
		}
		result := part.InClassTerms(t.probe(ctx, t.namespace, part.Subject))
		r.Verdict, r.minor = string(result.Verdict()), false
		rows = append(rows, r)
		for _, f := range result.Distinct() {
			r.add(cloneFindings(f, t.source, nil, r.Location)...)
		}
		r.noteExcuse(t.excuseOfPart(ctx, part, result), cloneDenials...)
	}
	for _, rendered := range rendering.Objects {
		r := byRef[capi.RefTo(rendered.Unstructured)]
		t.noteAnswer(ctx, r, t.cluster)
		r.noteExcuse(t.excuseOfRendered(ctx, rendered, r.answer), rules.Rejected)
		if r.minor {
			rows = append(rows, r)
		}
	}
	if r := byRef[t.cluster.Spec.InfrastructureRef]; r != nil && r.before != nil {
		r.Change = r.plainChange()
		r.minor = r.Change == nil
	}
	if t.source != nil {
		for _, part := range rendering.Parts {
			t.planPart(ctx, part.Owner, byRef)
		}
	}
	return rows
}

// planPart says what the topology controller will do to an owner. It never
// edits a template's spec: it makes a new template, which is a rollout.
func (t *topology) planPart(ctx context.Context, owner *unstructured.Unstructured, rendered map[capi.Ref]*row) {
	r, kind := rendered[capi.RefTo(owner)], capi.KindOf(owner)
	if r.before != nil && plan.IsDeferred(t.cluster, r.before) {
		r.after, r.skippedBecause = r.before, "its upgrade is deferred, which holds back every other change too"
	}
	after := r.after.DeepCopy()
	var values []report.Value
	for _, path := range []kinds.Path{kind.InfrastructureRefIn(after.Object), kind.BootstrapRef} {
		switch template := rendered[capi.RefAt(after, path)]; {
		case r.before == nil || r.skippedBecause != "" || template == nil:
		case template.readErr != nil:
			r.noteUnplanned(template.readErr, notPreviewed)
			return
		case template.before == nil || !reflect.DeepEqual(template.before.Object["spec"], template.after.Object["spec"]):
			values = append(values, templateValues(template.before, template.after)...)
			r.estimatedBecause = cmp.Or(r.estimatedBecause, template.estimatedBecause)
			// The rules find the new template by the owner's reference.
			template.key.Name = rotatedPrefix + template.key.Name
			template.after = template.after.DeepCopy()
			template.after.SetName(template.key.Name)
			setField(after, path.Child("name"), template.key.Name)
		}
	}
	r.after = after
	t.planOwner(ctx, r, owner, t.cluster)
	if r.Change.Rolls() {
		r.Change.Values = append(r.Change.Values, values...)
	}
}

// removedPools has a row for each live pool that the topology no longer lists.
func (t *topology) removedPools(ctx context.Context) (rows []*row) {
	for _, owner := range t.members[t.key] {
		kind := capi.KindOf(owner)
		pool := owner.GetLabels()[kind.Topology.NameLabel]
		if pool == "" || !capi.TopologyOwned(owner) || isBeingDeleted(owner) || t.entryOf(kind, pool) != "" {
			continue
		}
		r := t.row(preflight.Part{Pool: pool}.String())
		r.key, r.Change = graph.KeyOf(owner), t.planDeletion(ctx, owner)
		r.Change.Name, r.Change.PausedBy = pool, plan.PausedBy(r.Change, owner, t.cluster)
		rows = append(rows, r)
	}
	return rows
}

// machinePoolRows has a row for each MachinePool that the input adds to a topology, takes out of it, or scales there.
func (t *topology) machinePoolRows(ctx context.Context) (rows []*row) {
	add := func(name string, live *unstructured.Unstructured, change *report.Change) {
		if change == nil || live != nil && plan.IsDeferred(t.cluster, live) {
			return
		}
		r := t.row("MachinePool " + name)
		r.key.GroupKind, r.key.Name, r.Change = kinds.MachinePool.GroupKind(), name, change
		if live != nil {
			r.key = graph.KeyOf(live)
		}
		if capi.ClusterPaused(t.cluster) {
			change.PausedBy = t.key.String()
		}
		rows = append(rows, r)
	}
	var listed []clusterv1.MachinePoolTopology
	if t.old != nil {
		listed = t.old.Spec.Topology.Workers.MachinePools
	}
	next := t.cluster.Spec.Topology.Workers.MachinePools
	for _, entry := range listed {
		live := t.liveMachinePool(ctx, entry.Name)
		add(entry.Name, live, plan.MachinePoolOfTopology(entry, next, live))
	}
	for _, entry := range next {
		add(entry.Name, nil, plan.NewMachinePoolOfTopology(entry, listed))
	}
	return rows
}

// liveMachinePool is the one that the topology has made for an entry, or nil.
func (t *topology) liveMachinePool(ctx context.Context, entry string) *unstructured.Unstructured {
	for _, pool := range t.liveMachinePools(ctx, t.key.Namespace) {
		if graph.ClusterName(pool) == t.key.Name && pool.GetLabels()[clusterv1.ClusterTopologyMachinePoolNameLabel] == entry {
			return pool
		}
	}
	return nil
}

// entryOf is where the Cluster describes its control plane or one of its pools. It is "" for a pool that it does not list.
func (t *topology) entryOf(kind *kinds.Kind, pool string) kinds.Path {
	entry := graph.Topology.Child(kind.Topology.Entry)
	if pool == "" {
		return entry
	}
	for i, listed := range kind.Topology.PoolsIn(t.untyped.Object) {
		if listed["name"] == pool {
			return entry.Child(kinds.Path(strconv.Itoa(i)))
		}
	}
	return ""
}
