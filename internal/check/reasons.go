package check

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/preflight"
)

// Reasons lists, in order of name, those that a finding can have when the input could be read.
func Reasons() []string {
	reasons := []string{
		"BaseUnreadable", "ExternalPatches", "InvalidVariables", "NamespaceRelabelled", "PatchFailed", "Runaway", "UnusedClass",
		reasonEncrypted, reasonNoOwners, reasonReconcileFailed,
		preflight.ReasonInfrastructureDenied, preflight.ReasonBootstrapDenied, preflight.ReasonMachineDenied, preflight.ReasonTemplateNotFound, preflight.ReasonTemplateRefused,
	}
	for _, cause := range []preflight.Cause{
		preflight.KindNotInstalled, preflight.NamespaceNotFound, preflight.NoRights, preflight.Quota, preflight.Timeout,
		preflight.WebhookDown, preflight.AboutCaller, preflight.AboutStandIn, preflight.WaitsForCluster, preflight.Ignored, preflight.Failed,
	} {
		reasons = append(reasons, string(cause))
	}
	return slices.Sorted(slices.Values(append(reasons, IgnorableReasons()...)))
}

// IgnorableReasons lists, in order of name, those that --ignore and the annotation can silence.
func IgnorableReasons() []string {
	reasons := []string{reasonNotRendered, reasonRecreatedAtSync, reasonReplicasDropped, reasonVariable}
	for _, reason := range rules.Reasons() {
		reasons = append(reasons, string(reason))
	}
	slices.Sort(reasons)
	return reasons
}

// ignores reports whether a reason is silenced, for the run or by an object's annotation.
func (r *Run) ignores(object metav1.Object, reason finding.Reason) bool {
	return slices.Contains(r.Ignore, string(reason)) || rules.Ignores(object, reason)
}
