package check

import (
	"context"
	"errors"
	"slices"
	"strconv"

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

const reasonNoOwners = "NoOwners"

// topologyJob checks all that a Cluster's topology renders. Source is what the input says
// about it: the Cluster itself, or else what changes its class. It is nil in a live check.
func (n *namespace) topologyJob(cluster *clusterv1.Cluster, source *inputObject) job {
	return func(ctx context.Context) []*row {
		t := &topology{namespace: n, cluster: cluster, source: source, input: n.input[capi.ClusterRef(cluster.Name)]}
		t.untyped, _ = capi.Untyped(capi.Cluster, cluster) // Cluster API's own types always convert.
		n.addSources(t.untyped, n.liveClusters[cluster.Name])
		for _, pool := range cluster.Spec.Topology.Workers.MachinePools {
			n.skip(report.SkippedClones, "the MachinePool "+pool.Name+" of Cluster "+cluster.Name)
		}
		// What leaves a topology goes whether or not the rest can be rendered.
		rows := append(t.removedPools(), t.machinePoolRows(ctx)...)
		if whole := t.row(""); t.noteMisfit(whole) {
			return append(rows, whole)
		}
		rendering, err := n.render(ctx, cluster)
		if err != nil {
			return append(rows, t.unrendered(ctx, err))
		}
		rows = append(t.renderedRows(ctx, rendering), rows...)
		if len(rendering.Parts) == 0 {
			whole := t.row("")
			n.skip(report.SkippedClones, "the control plane of Cluster "+cluster.Name)
			rows = append(rows, whole)
		}
		return rows
	}
}

// topology is the check of one Cluster that has one.
type topology struct {
	*namespace
	// cluster and untyped are as it will be, and input is its manifest, or nil.
	cluster       *clusterv1.Cluster
	untyped       *unstructured.Unstructured
	input, source *inputObject
	// withoutInput is nil until a denial needs it.
	withoutInput *policy.StoredTopology
}

// row starts one under the Cluster's title.
func (t *topology) row(part string) *row {
	r := rowAt(graph.Key{GroupKind: capi.Cluster.GroupKind(), Namespace: t.name, Name: t.cluster.Name})
	r.Part, r.Cluster, r.source, r.Location = part, t.cluster.Name, t.source, t.source.location()
	return r
}

func (n *namespace) render(ctx context.Context, cluster *clusterv1.Cluster) (_ preflight.Rendering, err error) {
	t := preflight.Topology{Cluster: cluster, Owners: n.before.Members(cluster)}
	if class := n.inputClass(cluster); class != nil {
		if t.Class, err = capi.Typed[clusterv1.ClusterClass](class.after); err != nil {
			return preflight.Rendering{}, err
		}
	}
	for _, in := range n.namespace(cluster.GetClassKey().Namespace).placeholders {
		t.Templates = append(t.Templates, in.after)
	}
	return n.Prober.Render(ctx, t)
}

// hasInvalidVariables reports whether the rendering of a Cluster of the input stops at its variables.
func (n *namespace) hasInvalidVariables(ctx context.Context, cluster *inputObject) bool {
	_, err := n.render(ctx, n.clusters[cluster.GetName()])
	return errors.Is(err, preflight.ErrInvalidVariables)
}

// noteMisfit finds a Cluster that uses what the input takes out of its class. The dry run, which sees the live class, admits it.
func (t *topology) noteMisfit(r *row) (misfits bool) {
	in := t.inputClass(t.cluster)
	if in == nil {
		return false
	}
	class, err := capi.Typed[clusterv1.ClusterClass](in.after)
	if err != nil {
		return false // The rendering says so.
	}
	errs := coreadmission.ValidateClusterForClusterClass(t.cluster, class)
	if len(errs) == 0 || t.ignores(t.cluster, rules.Rejected) {
		return false
	}
	if r.worsen(preflight.Denied); t.input != nil && t.input.answer.Verdict == preflight.Denied {
		return true // Its own row has the finding.
	}
	at := r.Location
	if t.input != nil {
		at = t.input.locateDotted(errs[0].Field)
	}
	r.add(finding.Finding{Severity: finding.Error, Reason: rules.Rejected, Location: at, Message: "it does not fit " + capi.Title(in.after) + " of the input: " + errs.ToAggregate().Error()})
	return true
}

// unrendered says why a Cluster has no parts to check.
func (t *topology) unrendered(ctx context.Context, err error) *row {
	r := t.row("")
	f := finding.Finding{Severity: finding.Error, Message: err.Error(), Location: r.Location}
	switch {
	case errors.Is(err, preflight.ErrClassIncomplete) && anyOf(t.encrypted, isShared):
		f.Severity, f.Reason = finding.Unchecked, reasonEncrypted
	case errors.Is(err, preflight.ErrClassIncomplete) && t.lacksClass(ctx):
		r.worsen(preflight.Unchecked) // The rule ReferenceNotFound says why.
		return r
	case errors.Is(err, preflight.ErrClassIncomplete):
		f.Reason, f.Message = preflight.ReasonTemplateNotFound, f.Message+", neither in the input nor in the cluster"
	case errors.Is(err, preflight.ErrInvalidVariables):
		f.Reason = "InvalidVariables"
	case errors.Is(err, preflight.ErrPatchFailed):
		f.Reason = "PatchFailed"
	case errors.Is(err, preflight.ErrRunaway):
		f.Severity, f.Reason = finding.Unchecked, "Runaway"
	case errors.Is(err, preflight.ErrExternalPatches):
		f.Severity, f.Reason = finding.Unchecked, "ExternalPatches"
		f.Message += "; once the Cluster is applied, kubectl capiguard check cluster/" + r.Name + " checks what was rendered"
	default:
		f = uncheckedBy(err, "its topology was not rendered")
		f.Location = r.Location
	}
	if variables := unsubstituted(t.source, f.Message, nil); variables != nil {
		r.add(variables...)
	} else {
		r.add(f)
	}
	return r
}

func (t *topology) lacksClass(ctx context.Context) bool {
	key := t.cluster.GetClassKey()
	class, err := t.live.Get(ctx, graph.Key{GroupKind: capi.ClusterClass.GroupKind(), Namespace: key.Namespace, Name: key.Name})
	return class == nil && err == nil && t.inputClass(t.cluster) == nil
}

// removedPools has a row for each live pool that the topology no longer lists.
func (t *topology) removedPools() (rows []*row) {
	for _, owner := range t.before.Members(t.cluster) {
		label := capi.KindOf(owner).Topology.NameLabel
		pool := owner.GetLabels()[label]
		if pool == "" || !capi.TopologyOwned(owner) || owner.GetDeletionTimestamp() != nil || t.entryOf(capi.KindOf(owner), pool) != "" {
			continue
		}
		r := t.row(preflight.Part{Pool: pool}.String())
		r.key, r.Change = graph.KeyOf(owner), plan.Deletion(owner)
		r.Change.Name, r.Change.PausedBy = pool, plan.PausedBy(r.Change, owner, t.cluster)
		rows = append(rows, r)
	}
	return rows
}

// entryOf is where the Cluster describes its control plane or one of its pools. It is "" for a pool that it does not list.
func (t *topology) entryOf(kind *kinds.Kind, pool string) kinds.Path {
	entry := kinds.Path("spec.topology").Child(kind.Topology.Entry)
	if pool == "" {
		return entry
	}
	i := slices.IndexFunc(kind.Topology.PoolsIn(t.untyped.Object), func(listed map[string]any) bool { return listed["name"] == pool })
	if i < 0 {
		return ""
	}
	return entry.Child(kinds.Path(strconv.Itoa(i)))
}
