package check

import (
	"cmp"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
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

var (
	// clusterMaker matches, as KIND.GROUP, the kinds of composition tools, and those that are named after a cluster or its machines.
	clusterMaker = regexp.MustCompile(`(Cluster(Claim|Deployment|Instance)?|ControlPlane|NodePool)\.|\.(kro\.run|crossplane\.io)$`)
	// addOnGroup matches the API groups of Kubernetes, and of add-ons whose clusters and pools are not Cluster API's.
	addOnGroup = regexp.MustCompile(`^[^.]*$|(^|\.)(k8s\.io|cnpg\.io|rook\.io|rabbitmq\.com|percona\.com|crunchydata\.com|oracle\.com|` +
		`ray\.io|karpenter\.sh|opstreelabs\.in|redislabs\.com|opster\.io|victoriametrics\.com|coreos\.com|istio\.io|maistra\.io)$`)
	kubernetesVersion = regexp.MustCompile(`^v1\.[3-9]\d\.\d+$`)
)

// isRenderer also holds for an object of an unknown kind that shows a sign of making clusters, as a claim of Crossplane or kro does.
func isRenderer(d *manifest.Document) bool {
	kind, in := d.Object.GroupVersionKind().GroupKind(), &inputObject{Unstructured: d.Object, document: d}
	if _, is := rendererKinds[kind]; is {
		return true
	} else if isForClusterAPI(in) || kinds.IsTemplate(kind.Kind) || addOnGroup.MatchString(kind.Group) {
		return false
	}
	return clusterMaker.MatchString(kind.String()) || slices.ContainsFunc(in.fieldsUnder("spec"), func(f field) bool {
		name := f.path[len(f.path)-1]
		value, _ := f.value.(string)
		return name == "kubernetesVersion" || name == "k8sVersion" || name == "version" && kubernetesVersion.MatchString(value)
	})
}

var placeholder = regexp.MustCompile(`\{\{.*?\}\}`)

// namesFile reports whether a renderer takes values or parameters from a file, whose path starts at the top of the repository.
func namesFile(renderer *manifest.Document, file string) bool {
	folders := append(sourceFolders(renderer), ".")
	return slices.ContainsFunc((&inputObject{document: renderer}).fieldsUnder("spec"), func(f field) bool {
		name, isText := f.value.(string)
		if !isText || !sets.New(f.path...).HasAny("valueFiles", "valuesFiles", "files") {
			return false
		}
		if strings.HasPrefix(name, "$") { // Argo CD's $SOURCE stands for the top of a repository.
			_, name, _ = strings.Cut(name, "/")
		}
		return slices.ContainsFunc(folders, func(folder string) bool {
			matches, _ := path.Match(placeholder.ReplaceAllString(path.Join(folder, name), "*"), file) // A bad pattern matches nothing.
			return matches
		})
	})
}

// sourceFolders are those that a Flux Kustomization, or an Argo CD Application or its template, applies.
func sourceFolders(renderer *manifest.Document) (folders []string) {
	for _, f := range (&inputObject{document: renderer}).fieldsUnder("spec") {
		folder, isText := f.value.(string)
		if isText && f.path[len(f.path)-1] == "path" {
			folders = append(folders, path.Join(".", folder))
		}
	}
	return folders
}

// appliesInput reports whether a renderer's folder has objects of Cluster API that were read. The top folder may be any repository's.
func (r *Run) appliesInput(renderer *manifest.Document, in *manifest.Input) bool {
	return slices.ContainsFunc(sourceFolders(renderer), func(folder string) bool {
		return slices.ContainsFunc(in.Base.Documents, func(d *manifest.Document) bool {
			return inClusterAPI(r.keyOf(d.Object)) && strings.HasPrefix(in.PathInRepository(d.Location().File), folder+"/")
		})
	})
}

// withOutside is the objects of the input and of its base, with those of the changed files outside the paths.
func withOutside(in *manifest.Input) *manifest.Input {
	wide := &manifest.Input{Documents: slices.Clone(in.Documents), Base: &manifest.Input{Documents: slices.Clone(in.Base.Documents)}}
	for _, file := range in.Outside {
		wide.Documents, wide.Base.Documents = append(wide.Documents, file.Now...), append(wide.Base.Documents, file.Before...)
	}
	return wide
}

// activeRenderers are those of the input that are not silenced.
func activeRenderers(in *manifest.Input) []*manifest.Document {
	return slices.DeleteFunc(slices.Clone(in.Documents), func(d *manifest.Document) bool { return !isRenderer(d) || silencesNotRendered(d) })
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
	renderers := activeRenderers(in)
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
