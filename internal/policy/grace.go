package policy

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/rules"
	"github.com/capiguard/capiguard/preflight"
)

// isExcusedByCluster reports whether a missing partner is to be expected: Cluster API
// removes a Cluster's control plane first, and a move, which pauses it, takes minutes. It takes nil.
func isExcusedByCluster(cluster *clusterv1.Cluster) bool {
	return capi.ClusterPaused(cluster) || cluster != nil && cluster.DeletionTimestamp != nil
}

// Admissible is the condition MachinesAdmissible for an owner that was read whole. A missing template
// makes it False only once the rest of a file has had time to arrive. Until then it is Unknown, and
// graceEnds is when to judge it again. Now is the API server's time. The Cluster may be nil.
func Admissible(
	result preflight.Result, owner *unstructured.Unstructured, cluster *clusterv1.Cluster, now time.Time,
) (_ metav1.Condition, graceEnds time.Time) {
	previous := meta.FindStatusCondition(capi.Conditions(owner), preflight.ConditionType)
	condition := result.Condition(previous)
	if condition.Reason != preflight.ReasonTemplateNotFound {
		return condition, time.Time{}
	}
	unknown := func(why string) metav1.Condition {
		return metav1.Condition{
			Type: condition.Type, Status: metav1.ConditionUnknown, Reason: preflight.ReasonUnchecked, Message: condition.Message + why,
		}
	}
	switch graceEnds = rules.GraceEnds(owner); {
	case isExcusedByCluster(cluster):
		return unknown(", while Cluster " + cluster.Name + " is paused or being deleted"), time.Time{}
	// An edit of some other field starts no new grace.
	case now.Before(graceEnds) && (previous == nil || previous.Message != condition.Message):
		return unknown(" yet"), graceEnds
	default:
		return condition, time.Time{}
	}
}

// Standing is what the consistency rules say of a Cluster as it stands.
type Standing struct {
	// Errors make SpecConsistent False, and the Cluster Blocked.
	Errors []finding.Finding
	// Warnings include the errors of a Cluster that is paused or being deleted.
	Warnings []finding.Finding
	// Pending are those that the rest of a file may still end.
	Pending []finding.Finding
}

// StandingOf sorts the findings on a Cluster, which may be nil. Now is the API server's time.
func StandingOf(findings []finding.Finding, cluster *clusterv1.Cluster, now time.Time) (s Standing) {
	var published string
	if cluster != nil {
		if condition := meta.FindStatusCondition(cluster.Status.Conditions, rules.ConditionType); condition != nil {
			published = condition.Message
		}
	}
	for _, f := range findings {
		switch {
		// An edit of some other field starts no new grace.
		case f.InGrace(now) && !strings.Contains(published, f.String()):
			s.Pending = append(s.Pending, f)
		case f.Severity == finding.Error && !isExcusedByCluster(cluster):
			s.Errors = append(s.Errors, f)
		default:
			s.Warnings = append(s.Warnings, f)
		}
	}
	return s
}

// ErrorIn is the first error in one object, or "".
func (s Standing) ErrorIn(object graph.Key) string {
	if i := slices.IndexFunc(s.Errors, func(f finding.Finding) bool { return f.Object == object }); i >= 0 {
		return s.Errors[i].String()
	}
	return ""
}

// maxListed keeps the message of a Cluster with many pools readable.
const maxListed = 10

// Condition is SpecConsistent. It is not ok while an error is pending: the answer is neither True nor False yet.
func (s Standing) Condition() (_ metav1.Condition, ok bool) {
	condition := metav1.Condition{Type: rules.ConditionType, Status: metav1.ConditionTrue, Reason: rules.ReasonConsistent}
	var lines []string
	for i, f := range slices.Concat(s.Errors, s.Warnings) {
		if i == maxListed {
			lines = append(lines, fmt.Sprintf("* and %d more", len(s.Errors)+len(s.Warnings)-i))
			break
		}
		lines = append(lines, "* "+f.String())
	}
	if condition.Message = strings.Join(lines, "\n"); len(s.Errors) > 0 {
		condition.Status, condition.Reason = metav1.ConditionFalse, string(s.Errors[0].Reason)
		return condition, true
	}
	return condition, !slices.ContainsFunc(s.Pending, func(f finding.Finding) bool { return f.Severity == finding.Error })
}
