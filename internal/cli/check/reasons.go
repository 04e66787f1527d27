package check

import (
	"slices"

	"github.com/capiguard/capiguard/internal/consistency"
	"github.com/capiguard/capiguard/preflight"
)

// Reasons lists, in order of name, those that a finding can have when the input could be read.
func Reasons() []string {
	reasons := []string{
		"BaseUnreadable", "ExternalPatches", "InvalidVariables", "NamespaceRelabelled", "PatchFailed", "Runaway", "UnusedClass",
		reasonNoOwners, reasonReplicasDropped, reasonVariable,
		preflight.ReasonInfrastructureDenied, preflight.ReasonBootstrapDenied, preflight.ReasonMachineDenied, preflight.ReasonTemplateNotFound, preflight.ReasonTemplateRefused,
	}
	for _, cause := range []preflight.Cause{
		preflight.KindNotInstalled, preflight.NamespaceNotFound, preflight.NoRights, preflight.Quota, preflight.Timeout,
		preflight.WebhookDown, preflight.AboutCaller, preflight.AboutStandIn, preflight.WaitsForCluster, preflight.Ignored, preflight.Failed,
	} {
		reasons = append(reasons, string(cause))
	}
	for _, reason := range consistency.Reasons() {
		reasons = append(reasons, string(reason))
	}
	slices.Sort(reasons)
	return reasons
}
