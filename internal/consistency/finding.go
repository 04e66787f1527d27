package consistency

import (
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capiguard/capiguard/internal/kinds"
)

const (
	// ConditionType is the condition in which a Cluster shows its findings.
	ConditionType = "SpecConsistent"
	// ReasonConsistent is the reason of that condition while it is True.
	ReasonConsistent = "Consistent"
	// IgnoreAnnotation lists, with commas, the reasons that are silenced for the object that carries it.
	IgnoreAnnotation = "capiguard.io/ignore"
)

// Reason is the stable name of a rule.
type Reason string

// The reasons. Each has an entry in docs/rules.md.
const (
	Rejected                  Reason = "Rejected"
	ReferenceNotFound         Reason = "ReferenceNotFound"
	ReferenceTaken            Reason = "ReferenceTaken"
	SelectorRunaway           Reason = "SelectorRunaway"
	TemplateInUse             Reason = "TemplateInUse"
	VersionSkew               Reason = "VersionSkew"
	ClusterDeleted            Reason = "ClusterDeleted"
	Downgrade                 Reason = "Downgrade"
	TemplateEdited            Reason = "TemplateEdited"
	SecretNotFound            Reason = "SecretNotFound"
	UnknownFailureDomain      Reason = "UnknownFailureDomain"
	OverQuota                 Reason = "OverQuota"
	Paused                    Reason = "Paused"
	HealthCheckMatchesNothing Reason = "HealthCheckMatchesNothing"
)

// Severity says how sure a finding is.
type Severity int

const (
	// Error is for what Cluster API will certainly not carry out, or what does damage.
	Error Severity = iota + 1
	// Warning is for what something outside may still put right, or what may be meant.
	Warning
)

// Finding is one thing that does not fit.
type Finding struct {
	Reason   Reason
	Severity Severity
	// Object is the one to correct, and Field is the place in it, such as spec.files[0].contentFrom. Field may be empty.
	Object Key
	Field  kinds.Path
	// Cluster is the name of the Cluster that Object belongs to, or "".
	Cluster string
	// Message names the objects, the fault and the cure. It is the same for as long as the fault is.
	Message string
	// GraceEnds is when a half-applied file no longer explains the finding. It is zero if none could.
	GraceEnds time.Time
}

// String is the finding as an admission warning or a condition shows it.
func (f Finding) String() string { return string(f.Reason) + ": " + f.Message }

// InGrace reports whether the rest of a file may still arrive and end the finding. Now is the API server's time.
func (f Finding) InGrace(now time.Time) bool { return now.Before(f.GraceEnds) }

// Skip is a rule that was not applied, because its evidence could not be read.
type Skip struct {
	Reason Reason
	// Err is what the Reader returned.
	Err error
}

// Report is the outcome of judging.
type Report struct {
	// Findings has errors first, then the order of [Reasons], then that of the objects' keys.
	Findings []Finding
	// Skipped has each reason once for each distinct error.
	Skipped []Skip
	// Silenced has the reason and the object of each ClusterDeleted and Downgrade error that an annotation keeps out of Findings.
	Silenced []Finding
}

// Ignores reports whether an object's annotation silences a reason.
func Ignores(object metav1.Object, reason Reason) bool {
	return slices.Contains(commaList(object.GetAnnotations()[IgnoreAnnotation]), string(reason))
}

func commaList(list string) []string {
	return strings.Fields(strings.ReplaceAll(list, ",", " "))
}
