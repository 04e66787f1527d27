package preflight

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
)

// Verdict is the outcome of a check.
type Verdict string

// The verdicts.
const (
	Admitted  Verdict = "Admitted"
	Denied    Verdict = "Denied"
	Unchecked Verdict = "Unchecked"
)

// Role says which of an owner's clones a finding is about.
type Role string

// The roles, in the order of a [Result].
const (
	Infrastructure Role = "Infrastructure"
	Bootstrap      Role = "Bootstrap"
	// Init is the KubeadmConfig of a control plane's first Machine.
	Init    Role = "Init"
	Machine Role = "Machine"
)

// Cause says why a clone is not Admitted.
type Cause string

// The causes of Denied.
const (
	BySchema     Cause = "Schema"
	ByWebhook    Cause = "Webhook"
	ByPolicy     Cause = "Policy"
	NotATemplate Cause = "NotATemplate"
)

// The causes of Unchecked.
const (
	TemplateNotFound  Cause = "TemplateNotFound"
	KindNotInstalled  Cause = "KindNotInstalled"
	NamespaceNotFound Cause = "NamespaceNotFound"
	NoRights          Cause = "NoRights"
	Quota             Cause = "Quota"
	Timeout           Cause = "Timeout"
	WebhookDown       Cause = "WebhookDown"
	// AboutCaller is a refusal that may depend on who asked.
	AboutCaller Cause = "AboutCaller"
	// AboutStandIn is a refusal that may depend on something that does not exist yet.
	AboutStandIn Cause = "AboutStandIn"
	// WaitsForCluster is a dry run that got no answer while its Cluster does not exist.
	// Some providers' webhooks wait for the Cluster, so this is no sign of an outage.
	WaitsForCluster Cause = "WaitsForCluster"
	// Ignored is a refusal from a source in [Options.IgnoreDenialsFrom].
	Ignored Cause = "Ignored"
	// Offline is for what only a management cluster could answer, where a check runs without one.
	Offline Cause = "Offline"
	Failed  Cause = "Failed"
)

// Finding is the verdict on one clone.
type Finding struct {
	Role Role `json:"role"`
	// Kind is the clone's.
	Kind string `json:"kind"`
	// Template is what the clone is made from. It is zero if the owner alone describes it.
	Template clusterv1.ContractVersionedObjectReference `json:"template,omitzero"`
	Verdict  Verdict                                    `json:"verdict"`
	Cause    Cause                                      `json:"cause,omitempty"`
	// Detail is one line: the denial's words, or why there is no answer.
	Detail string `json:"detail,omitempty"`
	// Fields are the paths in the clone that the denial names.
	Fields []string `json:"fields,omitempty"`
}

// Refused reports whether admission said no, even if that proves nothing about the clone.
func (f Finding) Refused() bool {
	return f.Verdict == Denied || f.Cause == AboutCaller || f.Cause == AboutStandIn
}

// String is the finding as a clause about the owner.
func (f Finding) String() string {
	template := f.Template.Kind + " " + f.Template.Name
	clone := "its " + f.Kind
	switch {
	case f.Cause == TemplateNotFound:
		return template + " does not exist"
	case f.Cause == NotATemplate:
		return template + " is not a template: " + f.Detail
	case f.Template.Name != "":
		clone = "the " + f.Kind + " cloned from " + template
	case f.Role == Init:
		clone = "the " + f.Kind + " of its first machine"
	}
	switch f.Verdict {
	case Denied:
		return clone + " is denied: " + f.Detail
	case Unchecked:
		return clone + " was not checked: " + f.Detail
	default:
		return clone + " is admitted"
	}
}

// Result is the findings on an owner's clones.
type Result []Finding

// Verdict is Denied if any clone is, or else Unchecked if any is.
func (r Result) Verdict() Verdict {
	for _, verdict := range []Verdict{Denied, Unchecked} {
		if len(r.With(verdict)) > 0 {
			return verdict
		}
	}
	return Admitted
}

// With returns the findings that have a verdict.
func (r Result) With(verdict Verdict) Result {
	return r.Where(func(f Finding) bool { return f.Verdict == verdict })
}

// Where returns the findings that keep accepts.
func (r Result) Where(keep func(Finding) bool) Result {
	return slices.DeleteFunc(slices.Clone(r), func(f Finding) bool { return !keep(f) })
}

// Distinct leaves out a control plane's first KubeadmConfig where it fares just as the others do.
func (r Result) Distinct() Result {
	return r.Where(func(f Finding) bool {
		return f.Role != Init || !slices.ContainsFunc(r, func(join Finding) bool {
			return join.Role == Bootstrap && join.Verdict == f.Verdict && join.Detail == f.Detail
		})
	})
}

// String joins the findings into one line.
func (r Result) String() string {
	var clauses []string
	for _, f := range r.Distinct() {
		clauses = append(clauses, f.String())
	}
	return strings.Join(clauses, "; ")
}

// ConditionType is the condition that publishes a [Result] on an owner and its Cluster.
const ConditionType = "MachinesAdmissible"

// The reasons of [ConditionType].
const (
	ReasonAdmitted             = "Admitted"
	ReasonInfrastructureDenied = "InfrastructureDenied"
	ReasonBootstrapDenied      = "BootstrapDenied"
	ReasonMachineDenied        = "MachineDenied"
	ReasonTemplateNotFound     = "TemplateNotFound"
	ReasonTemplateRefused      = "TemplateRefused"
	ReasonUnchecked            = "Unchecked"
)

// Condition is the result as a condition, with no time or generation. Previous
// is the one on the owner, or nil. If that tells why a template that is still
// missing was refused, it stands: nothing else remembers.
func (r Result) Condition(previous *metav1.Condition) metav1.Condition {
	if denied := r.With(Denied); len(denied) > 0 {
		reason := map[Role]string{
			Infrastructure: ReasonInfrastructureDenied,
			Bootstrap:      ReasonBootstrapDenied,
			Init:           ReasonBootstrapDenied,
			Machine:        ReasonMachineDenied,
		}[denied[0].Role]
		return condition(metav1.ConditionFalse, reason, denied.String())
	}
	if missing := r.Where(func(f Finding) bool { return f.Cause == TemplateNotFound }); len(missing) > 0 {
		for _, f := range missing {
			if previous != nil && previous.Reason == ReasonTemplateRefused && strings.HasPrefix(previous.Message, f.refusalPrefix()) {
				return condition(metav1.ConditionFalse, ReasonTemplateRefused, previous.Message)
			}
		}
		return condition(metav1.ConditionFalse, ReasonTemplateNotFound, missing.String())
	}
	if unchecked := r.With(Unchecked); len(unchecked) > 0 {
		return condition(metav1.ConditionUnknown, ReasonUnchecked, unchecked.String())
	}
	return condition(metav1.ConditionTrue, ReasonAdmitted, "")
}

// Refusal is the condition for an owner whose template was refused for this finding.
func (f Finding) Refusal() metav1.Condition {
	return condition(metav1.ConditionFalse, ReasonTemplateRefused, f.refusalPrefix()+f.Detail)
}

func condition(status metav1.ConditionStatus, reason, message string) metav1.Condition {
	return metav1.Condition{Type: ConditionType, Status: status, Reason: reason, Message: message}
}

func (f Finding) refusalPrefix() string {
	return f.Template.Kind + " " + f.Template.Name + " was refused: "
}
