package check

import (
	"cmp"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/manifest"
	"github.com/capiguard/capiguard/internal/rules"
)

// rendererKinds are those of the objects that have a controller render and apply other objects, as KIND.GROUP.
var rendererKinds = map[string]manifest.Tool{
	"HelmRelease.helm.toolkit.fluxcd.io":        manifest.Helm,
	"HelmChart.helm.cattle.io":                  manifest.Helm,
	"Kustomization.kustomize.toolkit.fluxcd.io": manifest.Flux,
	"ResourceSet.fluxcd.controlplane.io":        manifest.UnknownTool,
	"GitRepo.fleet.cattle.io":                   manifest.UnknownTool,
	"Application.argoproj.io":                   manifest.ArgoCD,
	"ApplicationSet.argoproj.io":                manifest.ArgoCD,
}

func toolOf(d *manifest.Document) manifest.Tool {
	return rendererKinds[graph.KeyOf(d.Object).GroupKind.String()]
}

var (
	// clusterMaker matches, as KIND.GROUP, the kinds of composition tools, and those that are named after a cluster or its machines.
	clusterMaker = regexp.MustCompile(`(Cluster(Claim|Deployment|Instance)?|ControlPlane|NodePool)\.|\.(kro\.run|crossplane\.io)$`)
	// addOnGroup matches the API groups of Kubernetes, and of add-ons whose clusters and pools are not Cluster API's.
	addOnGroup = regexp.MustCompile(`^[^.]*$|(^|\.)(k8s\.io|cnpg\.io|rook\.io|rabbitmq\.com|percona\.com|crunchydata\.com|oracle\.com|` +
		`ray\.io|karpenter\.sh|opstreelabs\.in|redislabs\.com|opster\.io|victoriametrics\.com|coreos\.com|istio\.io|maistra\.io)$`)
	kubernetesVersion = regexp.MustCompile(`^v1\.[3-9]\d\.\d+$`)
	placeholder       = regexp.MustCompile(`\{\{.*?\}\}`)
)

// isRenderer also holds for an object of an unknown kind that shows a sign of making clusters, as a claim of Crossplane or kro does.
func isRenderer(d *manifest.Document) bool {
	key := graph.KeyOf(d.Object)
	if _, is := rendererKinds[key.GroupKind.String()]; is {
		return true
	} else if inClusterAPI(key) || kinds.IsTemplate(key.Kind) || addOnGroup.MatchString(key.Group) {
		return false
	}
	return clusterMaker.MatchString(key.GroupKind.String()) || slices.ContainsFunc(fieldsUnder(d.Object, "spec"), func(f field) bool {
		return f.name() == "kubernetesVersion" || f.name() == "k8sVersion" || f.name() == "version" && kubernetesVersion.MatchString(f.text)
	})
}

// namesFile reports whether a renderer takes values or parameters from a file, whose path starts at the top of the repository.
func namesFile(renderer *manifest.Document, file string) bool {
	folders := append(sourceFolders(renderer), ".")
	return slices.ContainsFunc(fieldsUnder(renderer.Object, "spec"), func(f field) bool {
		name := f.text
		if name == "" || !sets.New(f.path...).HasAny("valueFiles", "valuesFiles", "files") {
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
	for _, f := range fieldsUnder(renderer.Object, "spec") {
		if f.name() == "path" {
			folders = append(folders, path.Join(".", f.text))
		}
	}
	return folders
}

// appliesInput reports whether a renderer's folder has objects of Cluster API that were read. The top folder may be any repository's.
func appliesInput(renderer *manifest.Document, in *manifest.Input) bool {
	return slices.ContainsFunc(sourceFolders(renderer), func(folder string) bool {
		return slices.ContainsFunc(in.Base.Documents, func(d *manifest.Document) bool {
			return inClusterAPI(graph.KeyOf(d.Object)) && strings.HasPrefix(in.PathInRepository(d.Location().File), folder+"/")
		})
	})
}

func activeRenderers(documents []*manifest.Document) []*manifest.Document {
	return slices.DeleteFunc(slices.Clone(documents), func(d *manifest.Document) bool { return !isRenderer(d) || !isHeeded(d) })
}

// isHeeded is false for an object on which NotRendered is silenced.
func isHeeded(d *manifest.Document) bool {
	return !d.Excluded && !rules.Ignores(d.Object, reasonNotRendered)
}

// renderChange is a new, changed or deleted object that decides what some renderers apply.
type renderChange struct {
	changed    *manifest.Document
	isDeletion bool
	// renderers are the object itself, or those that take their values or their source from it.
	renderers []*manifest.Document
}

// renderChanges finds those between two sets of manifests, less what is silenced.
func (r *Run) renderChanges(old, current []*manifest.Document) (changes []renderChange) {
	before, now, renderers := r.byKey(old), r.byKey(current), activeRenderers(current)
	addUnlessAmong := func(others []*manifest.Document, d *manifest.Document, isDeletion bool) {
		if slices.ContainsFunc(others, func(other *manifest.Document) bool { return rendersAlike(d, other) }) || !isHeeded(d) {
			return
		}
		change := renderChange{d, isDeletion, []*manifest.Document{d}}
		if !isRenderer(d) {
			change.renderers = slices.DeleteFunc(slices.Clone(renderers), func(renderer *manifest.Document) bool { return !reads(renderer, d) })
		}
		if len(change.renderers) > 0 {
			changes = append(changes, change)
		}
	}
	for _, d := range current {
		addUnlessAmong(before[r.keyOf(d.Object)], d, false)
	}
	for _, d := range old {
		// An object and a patch for it have one key, and either may go.
		if key := r.keyOf(d.Object); len(now[key]) < len(before[key]) {
			addUnlessAmong(now[key], d, true)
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
	key := graph.KeyOf(d.Object)
	if key.Kind == "SealedSecret" || key.Kind == "ExternalSecret" {
		key.Kind, key.Name = "Secret", cmp.Or(capi.StringAt(d.Object, "spec.target.name"), key.Name)
	}
	return slices.ContainsFunc(fieldsUnder(renderer.Object, "spec"), func(f field) bool {
		namespace, _ := f.members["namespace"].(string)
		namespace = cmp.Or(namespace, renderer.Object.GetNamespace())
		// A manifest with no namespace gets one from its applier, which may be any.
		sameNamespace := namespace == key.Namespace || namespace == "" || key.Namespace == ""
		return f.members["kind"] == key.Kind && f.members["name"] == key.Name && sameNamespace
	})
}
