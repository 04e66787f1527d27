package check

import (
	"cmp"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/manifest"
)

var helmRelease = schema.GroupKind{Group: "helm.toolkit.fluxcd.io", Kind: "HelmRelease"}

// rendererKinds are those of the objects that have a controller render and apply other objects.
var rendererKinds = map[schema.GroupKind]manifest.Tool{
	helmRelease: manifest.Helm,
	{Group: "helm.cattle.io", Kind: "HelmChart"}:                  manifest.Helm,
	{Group: "kustomize.toolkit.fluxcd.io", Kind: "Kustomization"}: manifest.Flux,
	{Group: "fluxcd.controlplane.io", Kind: "ResourceSet"}:        manifest.UnknownTool,
	{Group: "fleet.cattle.io", Kind: "GitRepo"}:                   manifest.UnknownTool,
	{Group: "argoproj.io", Kind: "Application"}:                   manifest.ArgoCD,
	{Group: "argoproj.io", Kind: "ApplicationSet"}:                manifest.ArgoCD,
}

func isRenderer(d *manifest.Document) bool {
	_, is := rendererKinds[d.Object.GroupVersionKind().GroupKind()]
	return is
}

// renderChange is a new, changed or deleted object that decides what some renderers apply.
type renderChange struct {
	changed    *manifest.Document
	isDeletion bool
	// renderers are the object itself, or those that take their values or their source from it.
	renderers []*manifest.Document
}

// renderChanges finds those of an input that has a base, less what is silenced.
func (r *Run) renderChanges(in *manifest.Input) (changes []renderChange) {
	now, before := r.byKey(in.Documents), r.byKey(in.Base.Documents)
	renderers := slices.DeleteFunc(slices.Clone(in.Documents), func(d *manifest.Document) bool {
		return !isRenderer(d) || silencesNotRendered(d)
	})
	add := func(d *manifest.Document, isDeletion bool) {
		change := renderChange{d, isDeletion, []*manifest.Document{d}}
		if !isRenderer(d) {
			change.renderers = slices.DeleteFunc(slices.Clone(renderers), func(renderer *manifest.Document) bool { return !reads(renderer, d) })
		}
		if len(change.renderers) > 0 && !silencesNotRendered(d) {
			changes = append(changes, change)
		}
	}
	for _, d := range in.Documents {
		if !slices.ContainsFunc(before[r.keyOf(d.Object)], func(old *manifest.Document) bool { return rendersAlike(old, d) }) {
			add(d, false)
		}
	}
	for _, d := range in.Base.Documents {
		// An object and a patch for it have one key, and either may go.
		key := r.keyOf(d.Object)
		isKept := slices.ContainsFunc(now[key], func(other *manifest.Document) bool { return rendersAlike(d, other) })
		if len(now[key]) < len(before[key]) && !isKept {
			add(d, true)
		}
	}
	return changes
}

// rendersAlike compares two versions of an object but for their metadata, which changes nothing that is rendered.
func rendersAlike(a, b *manifest.Document) bool {
	return !slices.ContainsFunc([]string{"spec", "data", "stringData", "binaryData"}, func(field string) bool {
		return !reflect.DeepEqual(a.Object.Object[field], b.Object.Object[field])
	})
}

// reads reports whether a renderer names an object, as valuesFrom, substituteFrom, sourceRef and chartRef do.
func reads(renderer, d *manifest.Document) bool {
	kind, name := d.Object.GetKind(), d.Object.GetName()
	if kind == "SealedSecret" || kind == "ExternalSecret" {
		kind, name = "Secret", cmp.Or(capi.String(d.Object, "spec", "target", "name"), name)
	}
	return slices.ContainsFunc((&inputObject{document: renderer}).fieldsUnder("spec"), func(f field) bool {
		ref, _ := f.value.(map[string]any)
		namespace, _ := ref["namespace"].(string)
		namespace = cmp.Or(namespace, renderer.Object.GetNamespace())
		// A manifest with no namespace gets one from its applier, which may be any.
		sameNamespace := namespace == d.Object.GetNamespace() || namespace == "" || d.Object.GetNamespace() == ""
		return ref["kind"] == kind && ref["name"] == name && sameNamespace
	})
}
