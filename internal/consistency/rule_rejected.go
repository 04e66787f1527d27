package consistency

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Rejection is the finding for an object that the API server refused in a caller's dry run. For
// one that a topology renders, pass its Cluster. It is not ok if the object silences the rule.
func Rejection(object *unstructured.Unstructured, field kinds.Path, message string) (_ Finding, ok bool) {
	return Finding{Reason: Rejected, Severity: Error, Object: KeyOf(object), Field: field, Cluster: clusterName(object), Message: message}, !Ignores(object, Rejected)
}

// refusals are the API server's words for a refusal by a webhook, by a policy and by a schema. Of a
// refused creation, the topology controller keeps only the causes, whose types start with FieldValue.
var refusals = []string{"denied the request", "denied request", " is invalid: ", ": FieldValue"}

// topologyRejected finds a Cluster whose topology controller has met a refusal. A Cluster that
// the change applies is left to the caller's dry runs: its status is about the old spec.
func topologyRejected(_ context.Context, s *subject) ([]Finding, error) {
	if s.key.GroupKind != clusterKind || len(s.changed) > 0 {
		return nil, nil
	}
	reconciled := meta.FindStatusCondition(capi.Conditions(s.object), clusterv1.ClusterTopologyReconciledCondition)
	if reconciled == nil || reconciled.Reason != clusterv1.ClusterTopologyReconciledFailedReason || reconciled.ObservedGeneration != s.object.GetGeneration() ||
		!slices.ContainsFunc(refusals, func(words string) bool { return strings.Contains(reconciled.Message, words) }) {
		return nil, nil
	}
	// The refusal is not quoted: it can hold a generated name that changes with each attempt.
	return []Finding{{
		Severity: Error, Field: topology, GraceEnds: GraceEnds(s.object),
		Message: "the API server refuses an object that the topology of " + s.key.String() + " renders. Correct what its condition TopologyReconciled quotes",
	}}, nil
}
