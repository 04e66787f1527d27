package policy

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capiguard/capiguard/internal/capi"
)

// FluxManager is the field manager of Flux's kustomize-controller.
const FluxManager = "kustomize-controller"

const (
	// HelmReleaseAnnotation is on every object that Helm has applied.
	HelmReleaseAnnotation = "meta.helm.sh/release-name"
	// HelmKeepAnnotation tells Helm, with the value "keep", never to delete an object.
	HelmKeepAnnotation = "helm.sh/resource-policy"
)

// HelmMarks are the paths of the label and the annotations by which Helm knows an object for its release's.
var HelmMarks = [][]string{
	{"metadata", "labels", "app.kubernetes.io/managed-by"},
	{"metadata", "annotations", HelmReleaseAnnotation},
	{"metadata", "annotations", "meta.helm.sh/release-namespace"},
}

// HelmRelease names the release that an object belongs to, or is "".
func HelmRelease(object metav1.Object) string { return object.GetAnnotations()[HelmReleaseAnnotation] }

// GitOpsTool is a controller that applies objects from Git.
type GitOpsTool struct {
	Name string
	// Managers are its field managers.
	Managers []string
	// TrackingKeys are the labels and annotations that it puts on what it applies.
	TrackingKeys []string
	// suspends reports whether an object tells it to leave the object alone. It may be nil.
	suspends func(metav1.Object) bool
}

// GitOpsTools are those that we know without being told.
var GitOpsTools = []GitOpsTool{
	{
		Name: "Flux", Managers: []string{FluxManager, "helm-controller"}, suspends: suspendsFlux,
		TrackingKeys: []string{
			"kustomize.toolkit.fluxcd.io/name", "kustomize.toolkit.fluxcd.io/namespace",
			"helm.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/namespace",
		},
	},
	{
		Name: "Argo CD", Managers: []string{"argocd-controller", "argocd-application-controller"},
		TrackingKeys: []string{"argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"},
	},
}

// Reverts reports whether the tool manages an object, and so will take back a change that is not in Git.
func (t GitOpsTool) Reverts(object metav1.Object) bool {
	tracked := slices.ContainsFunc(t.TrackingKeys, func(key string) bool { return object.GetLabels()[key]+object.GetAnnotations()[key] != "" })
	applied := slices.ContainsFunc(object.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return slices.Contains(t.Managers, entry.Manager)
	})
	return (tracked || applied) && (t.suspends == nil || !t.suspends(object))
}

// KeptFromPruning reports whether Flux, Argo CD or Helm leaves an object in place when the manifests no longer have it.
func KeptFromPruning(object metav1.Object) bool {
	return suspendsFlux(object) || tellsFlux(object, "prune", "disabled") || tellsArgoCD(object, "Prune=false") || keptByHelm(object)
}

// keptByHelm holds only for a live object of Helm's. No other tool spares one for this annotation.
func keptByHelm(object metav1.Object) bool {
	return object.GetAnnotations()[HelmKeepAnnotation] == "keep" && HelmRelease(object) != ""
}

// AppliedByFlux reports whether a live object is one of kustomize-controller's.
func AppliedByFlux(live metav1.Object) bool {
	return live.GetLabels()["kustomize.toolkit.fluxcd.io/name"] != "" ||
		slices.ContainsFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool { return entry.Manager == FluxManager })
}

// WhyFluxSkips says why kustomize-controller would not apply a manifest to a live object, or is "".
func WhyFluxSkips(file, live metav1.Object) string {
	switch {
	case suspendsFlux(file), suspendsFlux(live):
		return "Flux is told to leave it alone"
	case tellsFlux(file, "ssa", "IfNotPresent"):
		return "Flux is told only to create it"
	default:
		return ""
	}
}

// FluxMerges reports whether kustomize-controller leaves the fields that kubectl has set on an object.
func FluxMerges(object metav1.Object) bool { return tellsFlux(object, "ssa", "Merge") }

// ForcesReplacement reports whether Flux or Argo CD deletes an object and creates it anew, if it cannot be updated.
func ForcesReplacement(object metav1.Object) bool {
	return tellsFlux(object, "force", "enabled") || tellsArgoCD(object, "Force=true")
}

// RecreatedAtEverySync reports whether Argo CD deletes an object and creates it anew whenever it syncs it, whatever has changed.
func RecreatedAtEverySync(object metav1.Object) bool {
	return tellsArgoCD(object, "Force=true") && tellsArgoCD(object, "Replace=true")
}

// IsArgoCDHook reports whether Argo CD takes an object for a hook. Every delete policy deletes a hook, and so does the default one.
func IsArgoCDHook(object metav1.Object) bool {
	hook := strings.TrimSpace(object.GetAnnotations()["argocd.argoproj.io/hook"])
	return hook != "" && hook != "Skip"
}

// IsTrackingKey reports whether a GitOps tool adds a label or an annotation to the manifests that it applies.
func IsTrackingKey(key string) bool {
	return slices.ContainsFunc(GitOpsTools, func(tool GitOpsTool) bool { return slices.Contains(tool.TrackingKeys, key) })
}

// IsFluxLabel reports whether Flux puts a label on what it applies, or reads it there.
func IsFluxLabel(key string) bool { return strings.Contains(key, ".toolkit.fluxcd.io/") }

func suspendsFlux(object metav1.Object) bool {
	return tellsFlux(object, "reconcile", "disabled") || tellsFlux(object, "ssa", "Ignore")
}

// tellsFlux reads a setting as Flux does, from a label or an annotation.
func tellsFlux(object metav1.Object, setting, value string) bool {
	key := "kustomize.toolkit.fluxcd.io/" + setting
	return strings.EqualFold(object.GetAnnotations()[key], value) || strings.EqualFold(object.GetLabels()[key], value)
}

func tellsArgoCD(object metav1.Object, syncOption string) bool {
	options := strings.Split(object.GetAnnotations()["argocd.argoproj.io/sync-options"], ",")
	return slices.ContainsFunc(options, func(option string) bool { return strings.TrimSpace(option) == syncOption })
}

// Exempt reports whether a write under a field manager passes without being
// judged. MoreGitOpsManagers are those of tools that are not in GitOpsTools.
func Exempt(manager string, dryRun bool, moreGitOpsManagers []string) bool {
	// The topology controller would retry for ever.
	if manager == capi.TopologyManager {
		return true
	}
	// Flux applies nothing if one dry run fails, which could block the very commit that repairs the cause.
	return dryRun && (slices.Contains(moreGitOpsManagers, manager) ||
		slices.ContainsFunc(GitOpsTools, func(tool GitOpsTool) bool { return slices.Contains(tool.Managers, manager) }))
}
