package rules

import (
	"context"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/plan"
)

// QuorumAtRisk is a control plane of one Machine with stacked etcd that is changed again, or undone, in mid-rollout.
const QuorumAtRisk finding.Reason = "QuorumAtRisk"

func init() { define(rule{reason: QuorumAtRisk, find: quorumAtRisk, judgesRendering: true}) }

func quorumAtRisk(ctx context.Context, s *subject) ([]finding.Finding, error) {
	// Only kubeadm's configuration tells us where etcd runs.
	kind := graph.OwnerKind(s.object)
	if kind == nil || kind.Cloner != kinds.ByKubeadm || !s.after.Changes(s.key) || plan.Replicas(s.object) != 1 ||
		graph.ValueAt[map[string]any](s.object, kind.InlineBootstrap.Child("clusterConfiguration.etcd.external")) != nil {
		return nil, nil
	}
	// Until the second Machine exists, the rollout has added no member to etcd, and a change costs nothing.
	stored, err := s.stored(ctx)
	if graph.ValueAt[int64](stored, "status.replicas") != 2 || !isInMidRollout(stored) || !rolls(stored, s.object) {
		return nil, err
	}
	return []finding.Finding{{
		Severity: finding.Warning, Field: kind.Replicas,
		Message: s.key.String() + " is changed while its only Machine is being replaced. An etcd of two members needs both, so deleting " +
			"a Machine that is still joining can lose the quorum. Let the rollout finish, or back up etcd first",
	}}, nil
}
