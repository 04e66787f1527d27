package check

import (
	"context"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/apply"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/plan"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/preflight"
)

// rotatedName stands for the random name of a template that the topology controller will make.
const rotatedName = "capiguard-rotated"

// renderedObject is one object of a topology, with its row.
type renderedObject struct {
	*row
	versions
}

// renderedRows has a row for each object that a topology renders. That of an owner tells of its whole part.
func (t *topology) renderedRows(ctx context.Context, rendering preflight.Rendering) (rows []*row) {
	objects := map[capi.Ref]renderedObject{}
	for _, rendered := range rendering.Objects {
		r, v := t.row(rendered.Part), t.tryRendered(ctx, rendered.Unstructured)
		r.key, r.rendered, r.after, r.minor = graph.KeyOf(rendered.Unstructured), &rendered, v.after, true
		objects[capi.RefTo(rendered.Unstructured)] = renderedObject{r, v}
	}
	for _, part := range rendering.Parts {
		owner := objects[capi.RefTo(part.Owner)]
		if owner.minor = false; t.input != nil {
			owner.entry = t.entryOf(capi.KindOf(part.Owner), part.Pool)
		}
		t.probePart(ctx, owner.row, part)
		if t.source != nil {
			t.previewPart(ctx, owner, part, objects)
		}
		rows = append(rows, owner.row)
	}
	for _, rendered := range rendering.Objects {
		o := objects[capi.RefTo(rendered.Unstructured)]
		t.noteAnswer(ctx, o.row, o.versions, t.cluster)
		o.noteExcuse(t.excuseOfRendered(ctx, rendered, o.answer), rules.Rejected)
		if !o.minor {
			continue
		}
		if rows = append(rows, o.row); t.cluster.Spec.InfrastructureRef == capi.RefTo(rendered.Unstructured) && o.before != nil {
			o.Change = changeOf(o.versions)
			o.minor = o.Change == nil
		}
	}
	return rows
}

func (t *topology) probePart(ctx context.Context, r *row, part preflight.Part) {
	result := part.InClassTerms(t.probe(ctx, part.Subject))
	r.Verdict = string(result.Verdict())
	for _, f := range result.Distinct().Where(func(f preflight.Finding) bool { return f.Verdict != preflight.Admitted }) {
		if variables := unsubstituted(t.source, f.Detail, f.Fields); variables != nil {
			r.add(variables...)
			continue
		}
		for _, finding := range findingsOf(f, nil, nil) {
			finding.Location = r.Location
			r.add(finding)
		}
	}
	r.noteExcuse(t.excuseOfPart(ctx, part, result), cloneDenials...)
}

// previewPart says what the topology controller will do to an owner. It never
// edits a template's spec: it makes a new template, which is a rollout.
func (t *topology) previewPart(ctx context.Context, owner renderedObject, part preflight.Part, objects map[capi.Ref]renderedObject) {
	v := owner.versions
	if v.before != nil && plan.IsDeferred(t.cluster, v.before) {
		v.after, v.skippedBecause = v.before, "its upgrade is deferred, which holds back every other change too"
	}
	v.after = v.after.DeepCopy()
	var values []report.Value
	var err error
	for _, path := range []kinds.Path{capi.KindOf(v.after).InfrastructureRefIn(v.after.Object), capi.KindOf(v.after).BootstrapRef} {
		template, rendered := objects[capi.RefAt(v.after, path)]
		switch {
		case err != nil || v.before == nil || v.skippedBecause != "" || !rendered:
		case template.readErr != nil:
			err = template.readErr
		case template.before == nil || !reflect.DeepEqual(template.before.Object["spec"], template.versions.after.Object["spec"]):
			values = append(values, templateValues(template.before, template.versions.after)...)
			v.isEstimate = v.isEstimate || template.isEstimate
			err = unstructured.SetNestedField(v.after.Object, rotatedName, path.Child("name").Names()...)
		}
	}
	if err != nil {
		owner.leftUnchecked(err, notPreviewed)
		return
	}
	owner.row.after = v.after
	if t.preview(ctx, owner.row, part.Owner, v, t.cluster); owner.Change.Rolls() {
		owner.Change.Values = append(owner.Change.Values, values...)
	}
}

// tryRendered dry-runs the write that the topology controller would make, if it would make one.
func (t *topology) tryRendered(ctx context.Context, rendered *unstructured.Unstructured) versions {
	v, send := t.read(ctx, rendered), t.sender(ctx, t.Client, t.cluster)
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
		_ = unstructured.SetNestedField(rendered.Object, from, versionField.Names()...) // It has that path.
	}
	outcome := apply.ByTopology(rendered, v.before, send)
	if t.keep(ctx, &v, outcome); upgrades {
		_ = unstructured.SetNestedField(v.after.Object, to, versionField.Names()...) // It has that path.
	}
	if kinds.IsTemplate(rendered.GetKind()) && outcome.ChangesSpec() {
		v.answer, _ = send(preflight.Write{Object: rendered}) // The controller creates a new one.
	}
	return v
}
