package rules

import (
	"context"
	"slices"
	"strings"

	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
)

// refusals are the API server's words for a refusal by a webhook, by a policy and by a schema. Of a
// refused creation, the topology controller keeps only the causes, whose types start with FieldValue.
var refusals = []string{"denied the request", "denied request", " is invalid: ", ": FieldValue"}

// Rejected is a Cluster whose topology controller has met a refusal. A Cluster that
// the change applies is left to the caller's dry runs: its status is about the old spec.
const Rejected finding.Reason = "Rejected"

func init() { define(rule{reason: Rejected, find: topologyRejected, blocks: true}) }

func topologyRejected(_ context.Context, s *subject) ([]finding.Finding, error) {
	if s.key.GroupKind != graph.ClusterKind || len(s.changed) > 0 {
		return nil, nil
	}
	reconciled := capi.Current(s.object, clusterv1.ClusterTopologyReconciledCondition)
	if reconciled == nil || reconciled.Reason != clusterv1.ClusterTopologyReconciledFailedReason ||
		!slices.ContainsFunc(refusals, func(words string) bool { return strings.Contains(reconciled.Message, words) }) {
		return nil, nil
	}
	// The refusal is not quoted: it can hold a generated name that changes with each attempt.
	return []finding.Finding{{
		Severity: finding.Error, Field: graph.Topology, GraceEnds: GraceEnds(s.object),
		Message: "the API server refuses an object that the topology of " + s.key.String() +
			" renders. Correct what its condition TopologyReconciled quotes",
	}}, nil
}
