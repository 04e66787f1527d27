package check

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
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
		r, v := t.row(rendered.Part), t.versionsOf(ctx, rendered.Unstructured)
		r.key, r.rendered, r.after, r.minor = graph.KeyOf(rendered.Unstructured), &rendered, v.after, true
		if !isOwner(v.after) && v.before != nil && !specDiffers(v.after, v.before) {
			v.after.Object["spec"] = v.before.Object["spec"]
		}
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
		answer := t.tryRendered(ctx, o)
		t.noteAnswer(ctx, o.row, answer, o.versions, t.cluster)
		o.noteExcuse(t.excuseOfRendered(ctx, rendered, answer), rules.Rejected)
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
	v, err := owner.versions, owner.defaultsErr
	v.after = v.after.DeepCopy()
	var values []report.Value
	for _, path := range []kinds.Path{capi.KindOf(v.after).InfrastructureRefIn(v.after.Object), capi.KindOf(v.after).BootstrapRef} {
		template, rendered := objects[capi.RefAt(v.after, path)]
		switch {
		case err != nil || v.before == nil || !rendered:
		case template.readErr != nil:
			err = template.readErr
		case template.before == nil || specDiffers(template.versions.after, template.before):
			values = append(values, templateValues(template.before, template.versions.after)...)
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
func (t *topology) tryRendered(ctx context.Context, o renderedObject) preflight.Finding {
	write, next := preflight.Write{Object: o.rendered.Unstructured, Cluster: t.cluster}, o.versions.after
	switch {
	case o.readErr != nil:
		return failed(o.readErr)
	case o.before == nil:
	case kinds.IsTemplate(next.GetKind()):
		if !specDiffers(next, o.before) {
			return admitted
		}
	default:
		// The controller upgrades in steps of its own choosing, and the Cluster's webhook has judged their end.
		next = next.DeepCopy()
		if version := capi.KubernetesVersion(o.before); version != "" {
			_ = unstructured.SetNestedField(next.Object, version, capi.KindOf(next).KubernetesVersion.Names()...) // The live one has that path.
		} else if version := capi.StringAt(o.before, "spec.version"); version != "" {
			_ = unstructured.SetNestedField(next.Object, version, "spec", "version")
		}
		if sameContent(next, o.before) {
			return admitted
		}
		write = updateOf(write, o.before, next)
	}
	answer, _ := t.try(ctx, t.writer(), write)
	return answer
}
