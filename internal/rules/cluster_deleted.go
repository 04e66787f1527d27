package rules

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// ClusterDeleted is the deletion of a live Cluster, or of the control plane or the infrastructure of one that stays.
const ClusterDeleted finding.Reason = "ClusterDeleted"

func init() {
	define(rule{reason: ClusterDeleted, find: clusterDeleted, judgesDeletionOf: isClusterOrItsPart, destroys: true})
}

func clusterDeleted(ctx context.Context, s *subject) ([]finding.Finding, error) {
	if !s.destroys(s.key) || kinds.IsTemplate(s.key.Kind) {
		return nil, nil
	}
	deletes := "deletes " + s.key.String()
	if s.recreated.Has(s.key) {
		deletes += " before it is created again"
	}
	found := func(consequence string) []finding.Finding {
		advice := "If that is meant, run check with --ignore " + string(ClusterDeleted)
		if s.isWrite {
			advice = "The label " + ProtectLabel + "=true on a Cluster has such a deletion refused"
		}
		return []finding.Finding{{Severity: finding.Error, Message: fmt.Sprintf("this change %s, %s. %s", deletes, consequence, advice)}}
	}
	if s.key.GroupKind == graph.ClusterKind {
		return found("and with it all its Machines and their data"), nil
	}
	clusters, err := s.before.Referrers(ctx, graph.ClusterKind, s.key)
	for _, cluster := range clusters {
		part := partOf(cluster, s.key)
		switch {
		case part == "" || s.destroys(graph.KeyOf(cluster)) || cluster.GetDeletionTimestamp() != nil:
		case Ignores(cluster, ClusterDeleted):
			s.found.Silenced = append(s.found.Silenced, finding.Finding{Reason: ClusterDeleted, Object: s.key})
		default:
			return found(fmt.Sprintf("and %s does not survive the loss of its %s", graph.KeyOf(cluster), part)), nil
		}
	}
	return nil, err
}

// destroys reports whether the change deletes an object, be it only to create it again.
func (r *review) destroys(key graph.Key) bool { return r.after.Deletes(key) || r.recreated.Has(key) }

// isClusterOrItsPart spares the read of a deleted object that no live Cluster refers to, which may be of any kind.
func isClusterOrItsPart(ctx context.Context, r *review, key graph.Key) bool {
	if key.GroupKind == graph.ClusterKind || kinds.IsTemplate(key.Kind) {
		return key.GroupKind == graph.ClusterKind
	}
	clusters, err := r.before.Referrers(ctx, graph.ClusterKind, key)
	r.skip(ClusterDeleted, err)
	return len(clusters) > 0
}

// partOf says whether an object is a Cluster's "control plane" or its "infrastructure". It is "" if neither.
func partOf(cluster *unstructured.Unstructured, key graph.Key) string {
	switch key {
	case graph.ReferenceAt(cluster, graph.ControlPlaneRef).Target:
		return "control plane"
	case graph.ReferenceAt(cluster, graph.InfrastructureRef).Target:
		return "infrastructure"
	default:
		return ""
	}
}
