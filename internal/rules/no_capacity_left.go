package rules

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/plan"
)

// NoCapacityLeft is a rollout that may take down every Machine of a pool of two or more before a new one works.
const NoCapacityLeft finding.Reason = "NoCapacityLeft"

func init() { define(rule{reason: NoCapacityLeft, find: noCapacityLeft, judgesRendering: true}) }

func noCapacityLeft(ctx context.Context, s *subject) ([]finding.Finding, error) {
	kind := graph.OwnerKind(s.object)
	if kind == nil || kind.Role != kinds.Workers || !s.after.Changes(s.key) || !mayAllBeUnavailable(s.object) {
		return nil, nil
	}
	stored, err := s.stored(ctx)
	if stored == nil || plan.Replicas(stored) == 0 {
		return nil, err
	}
	loosensRollout := isInMidRollout(stored) && !mayAllBeUnavailable(stored)
	if !loosensRollout && !rolls(stored, s.object) {
		return nil, nil
	}
	replicas := plan.Replicas(s.object)
	return []finding.Finding{{
		Severity: finding.Warning, Field: kind.RolloutStrategy.Child("rollingUpdate.maxUnavailable"),
		Message: fmt.Sprintf("the rollout of %s may take down all its %d Machines before a new one works. Set maxUnavailable below %[2]d",
			s.key, replicas),
	}}, nil
}

// mayAllBeUnavailable ignores maxSurge: Cluster API deletes old Machines without waiting for those of the surge.
func mayAllBeUnavailable(pool *unstructured.Unstructured) bool {
	limits, ok := plan.LimitsOf(pool)
	replicas := int(plan.Replicas(pool))
	return ok && replicas >= 2 && limits.Unavailable >= replicas
}
