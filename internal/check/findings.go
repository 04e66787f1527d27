package check

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/preflight"
)

// ReasonNothingToCheck is that of a run that was pointed at nothing that it can judge.
const ReasonNothingToCheck = "NothingToCheck"

const (
	reasonBaseUnreadable  = "BaseUnreadable"
	reasonEmptyBase       = "EmptyBase"
	reasonEncrypted       = "Encrypted"
	reasonNotRendered     = "NotRendered"
	reasonRecreatedAtSync = "RecreatedAtSync"
	reasonReplicasDropped = "ReplicasDropped"
	reasonUnreadable      = "Unreadable"
	reasonVariable        = "UnsubstitutedVariable"
)

// noOwnerKind names what a check looks for.
const noOwnerKind = "no control plane with machines, MachineDeployment or MachineSet"

// Reasons lists, in order of name, those that a finding can have when the input could be read.
func Reasons() []string {
	reasons := append(IgnorableReasons(),
		reasonBaseUnreadable, reasonEncrypted, "ExternalPatches", "InvalidVariables", reasonNamespaceNotGiven, "NamespaceRelabelled",
		"NoOwners", "PatchFailed", "ReconcileFailed", "Runaway", "UnusedClass", preflight.ReasonInfrastructureDenied,
		preflight.ReasonBootstrapDenied,
		preflight.ReasonMachineDenied, preflight.ReasonTemplateNotFound, preflight.ReasonTemplateRefused)
	for _, cause := range []preflight.Cause{
		preflight.KindNotInstalled, preflight.NamespaceNotFound, preflight.NoRights, preflight.Quota, preflight.Timeout,
		preflight.WebhookDown, preflight.AboutCaller, preflight.AboutStandIn, preflight.WaitsForCluster, preflight.Ignored, preflight.Failed,
	} {
		reasons = append(reasons, string(cause))
	}
	slices.Sort(reasons)
	return reasons
}

// IgnorableReasons lists, in order of name, those that --ignore and the annotation can silence.
func IgnorableReasons() []string {
	reasons := []string{
		reasonEmptyBase, reasonNotRendered, reasonRecreatedAtSync, reasonReplicasDropped, reasonVariable, string(rules.DeprecatedSetting),
	}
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

// Each of these makes a finding of one severity. The location may be nil.
var (
	invalidAt   = withSeverity(finding.Invalid)
	errorAt     = withSeverity(finding.Error)
	uncheckedAt = withSeverity(finding.Unchecked)
	warningAt   = withSeverity(finding.Warning)
)

func withSeverity(severity finding.Severity) func(*finding.Location, finding.Reason, string) finding.Finding {
	return func(at *finding.Location, reason finding.Reason, message string) finding.Finding {
		return finding.Finding{Severity: severity, Reason: reason, Message: message, Location: at}
	}
}

// uncheckedBy words a read that failed. For a missing right, it gives the rule to grant.
func uncheckedBy(at *finding.Location, err error, consequence string) finding.Finding {
	cause, why := preflight.Explain(err)
	return uncheckedAt(at, finding.Reason(cause), consequence+": "+why)
}
