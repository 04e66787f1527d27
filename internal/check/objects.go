package check

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/manifest"
	"github.com/capiguard/capiguard/internal/plan"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/preflight"
)

// inputRows checks each object of the input, and each live one that the input bears on.
func (c *checker) inputRows(ctx context.Context) []*row {
	var jobs []job
	for key, source := range c.topologies {
		if cluster := objectIn(c.after, key); classOf(cluster).Name != "" {
			jobs = append(jobs, func() []*row { return c.topologyRows(ctx, cluster, source) })
		}
	}
	jobs = append(jobs, func() []*row { return c.deletionRows(ctx) })
	// used are the templates of the input that are judged as some owner's.
	used := sets.New[*inputObject]()
	for _, in := range c.input {
		if isOwner(in.Unstructured) {
			used.Insert(c.inputTemplatesOf(in.Unstructured)...)
			jobs = append(jobs, func() []*row { return c.ownerRows(ctx, in, in.before) })
		}
	}
	for _, owner := range c.owners {
		key, templates := graph.KeyOf(owner), c.inputTemplatesOf(owner)
		if c.input[key] != nil || templates == nil || isBeingDeleted(owner) || c.loses(owner) {
			continue
		}
		used.Insert(templates...)
		if c.reaches(key) {
			jobs = append(jobs, func() []*row { return c.ownerRows(ctx, nil, owner) })
		}
	}
	for key, in := range c.input {
		if in.isJudged() && !isOwner(in.Unstructured) {
			isUnusedTemplate := kinds.IsMachineTemplate(key.Kind) && !used.Has(in) && !in.isPlaceholder
			jobs = append(jobs, func() []*row { return c.objectRows(ctx, in, isUnusedTemplate) })
		}
	}
	return c.runJobs(jobs)
}

func (c *checker) inputTemplatesOf(owner *unstructured.Unstructured) (templates []*inputObject) {
	for _, ref := range capi.TemplateRefs(owner) {
		if in := c.input[graph.KeyAt(owner.GetNamespace(), ref)]; in != nil {
			templates = append(templates, in)
		}
	}
	return templates
}

// ownerRows checks an owner that is in the input, or live, or both. It has no row for one that was deleted a moment ago.
func (c *checker) ownerRows(ctx context.Context, in *inputObject, live *unstructured.Unstructured) []*row {
	owner := live
	if in != nil {
		owner = in.after
	}
	r := newRow(graph.KeyOf(owner), in)
	subject := preflight.Subject{Owner: owner, Cluster: typedCluster(clusterOf(c.after, owner))}
	if subject.Cluster != nil {
		r.Cluster = subject.Cluster.Name
	}
	for _, template := range c.inputTemplatesOf(owner) {
		subject.Templates = append(subject.Templates, cmp.Or(template.after, template.Unstructured))
	}
	var result preflight.Result
	if in != nil {
		result = c.probe(ctx, c.namespaces[r.Namespace], subject)
	} else {
		owner, result = c.Prober.CheckStored(ctx, subject)
	}
	if owner == nil {
		return nil
	}
	c.noteClones(ctx, r, owner, result)
	r.noteExcuse(c.excuseOfOwner(ctx, in, live, subject, result), cloneDenials...)
	if in != nil {
		r.versions = in.versions
		c.noteAnswer(ctx, r, owner)
		c.planOwner(ctx, r, in.Unstructured, subject.Cluster)
	}
	if r.Change.Rolls() {
		r.Change.Values = slices.Concat(r.Change.Values,
			c.swappedValues(ctx, r.Namespace, capi.InfrastructureRef(live), capi.InfrastructureRef(owner)),
			c.swappedValues(ctx, r.Namespace, capi.BootstrapRef(live), capi.BootstrapRef(owner)))
	}
	return []*row{r}
}

// objectRows checks an object of the input that is no owner.
func (c *checker) objectRows(ctx context.Context, in *inputObject, isUnusedTemplate bool) []*row {
	if isUnusedTemplate && in.answer.Cause == preflight.KindNotInstalled && !manifest.IsClusterAPIGroup(in.key.Group) {
		c.skip(report.SkippedKind, in.key.Kind) // Its kind only sounds like a provider's.
		return nil
	}
	r := newRow(in.key, in)
	r.versions, r.Change = in.versions, in.plainChange()
	c.planMachinePool(ctx, r)
	if r.Change != nil && plan.IsMachinePool(r.after) {
		r.Change.PausedBy = plan.PausedBy(r.Change, r.after, typedCluster(clusterOf(c.after, r.after)))
	}
	if isUnusedTemplate {
		c.probeUnusedTemplate(ctx, r)
	} else if in.answer.Verdict != preflight.Admitted {
		r.worsen(preflight.Unchecked)
	}
	if !c.isRefusedForVariables(ctx, in) {
		c.noteAnswer(ctx, r, in.after)
	}
	if kind := in.GroupVersionKind(); kind == capi.MachinePool || kinds.Of(kind) != nil {
		c.skip(report.SkippedClones, in.key.String())
	}
	// The lines of its owners tell of a new cluster.
	r.minor = !isUnusedTemplate && (!r.Change.Matters() || in.isNew() && c.comesWithCluster(ctx, in.key))
	return []*row{r}
}

func (c *checker) comesWithCluster(ctx context.Context, key graph.Key) bool {
	clusters, _ := c.after.Referrers(ctx, graph.ClusterKind, key) // That graph is in memory.
	return isShared(key) || key.GroupKind == graph.ClusterKind || slices.ContainsFunc(clusters, func(cluster *unstructured.Unstructured) bool {
		return graph.ReferenceAt(cluster, graph.InfrastructureRef).Target == key
	})
}

// probeUnusedTemplate is for a template that no owner refers to. As at admission, a denial is only a warning: nothing would clone it.
func (c *checker) probeUnusedTemplate(ctx context.Context, r *row) {
	role, _ := preflight.RoleOf(r.Kind)
	f := c.probe(ctx, c.namespaces[r.Namespace], preflight.StandIn(r.after, role))[0]
	r.Verdict = string(f.Verdict)
	for _, found := range cloneFindings(f, nil, r.source, blame(f, nil, r.source)) {
		if found.Severity == finding.Error || f.Cause == preflight.AboutStandIn {
			found.Severity, found.Message = finding.Warning, "nothing refers to it yet, but "+found.Message
		}
		r.add(found)
	}
}
