package policy

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capiguard/capiguard/internal/capi"
)

// CheckManager is the field manager under which "kubectl capiguard check" dry-runs its input.
const CheckManager = "capiguard-check"

// GitOpsTool is a controller that applies objects from Git.
type GitOpsTool struct {
	Name string
	// Managers are its field managers.
	Managers []string
	// TrackingKeys are the labels and annotations that it puts on what it applies.
	TrackingKeys []string
	// suspendKey is the annotation that has it leave an object alone, with the value "disabled".
	suspendKey string
}

// GitOpsTools are those that we know without being told.
var GitOpsTools = []GitOpsTool{
	{
		Name: "Flux", Managers: []string{"kustomize-controller", "helm-controller"}, suspendKey: "kustomize.toolkit.fluxcd.io/reconcile",
		TrackingKeys: []string{
			"kustomize.toolkit.fluxcd.io/name", "kustomize.toolkit.fluxcd.io/namespace", "helm.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/namespace",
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
	applied := slices.ContainsFunc(object.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool { return slices.Contains(t.Managers, entry.Manager) })
	return (tracked || applied) && !strings.EqualFold(object.GetAnnotations()[t.suspendKey], "disabled")
}

// Exempt reports whether a write under a field manager passes without being
// judged. MoreGitOpsManagers are those of tools that are not in GitOpsTools.
func Exempt(manager string, dryRun bool, moreGitOpsManagers []string) bool {
	// The topology controller would retry for ever.
	if manager == capi.TopologyManager {
		return true
	}
	// Flux applies nothing if one dry run fails, which could block the very commit that repairs the
	// cause. And check judges the objects of its input together, which a single dry run cannot.
	return dryRun && (manager == CheckManager || slices.Contains(moreGitOpsManagers, manager) ||
		slices.ContainsFunc(GitOpsTools, func(tool GitOpsTool) bool { return slices.Contains(tool.Managers, manager) }))
}
