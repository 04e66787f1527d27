package rules

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capiguard/capiguard/internal/finding"
)

const (
	// ConditionType is the condition in which a Cluster shows its findings.
	ConditionType = "SpecConsistent"
	// ReasonConsistent is the reason of that condition while it is True.
	ReasonConsistent = "Consistent"
	// IgnoreAnnotation lists, with commas, the reasons that are silenced for the object that carries it.
	IgnoreAnnotation = "capiguard.io/ignore"
)

// Skip is a rule that was not applied, because its evidence could not be read.
type Skip struct {
	Reason finding.Reason
	// Err is what the Reader returned.
	Err error
}

// NotCovered is the error of a rule that has nothing to judge an object by. Its words name what is left out.
type NotCovered struct{ Cause error }

func (n NotCovered) Error() string { return n.Cause.Error() }
func (n NotCovered) Unwrap() error { return n.Cause }

// Report is the outcome of judging.
type Report struct {
	// Findings has errors first, then the order of their reasons, then that of the objects' keys.
	Findings []finding.Finding
	// Skipped has each reason once for each distinct error.
	Skipped []Skip
	// NotCovered is the same for the errors of that type. To try again would not help.
	NotCovered []Skip
	// Silenced has the reason and the object of each error of destruction that an annotation keeps out of Findings.
	Silenced []finding.Finding
}

// Ignores reports whether an object's annotation silences a reason.
func Ignores(object metav1.Object, reason finding.Reason) bool {
	return slices.Contains(commaList(object.GetAnnotations()[IgnoreAnnotation]), string(reason))
}

func commaList(list string) []string {
	return strings.Fields(strings.ReplaceAll(list, ",", " "))
}
