package rules

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/fleet/membership"
	"github.com/capiguard/capiguard/internal/graph"
)

// ReferenceTaken is a Cluster that refers to another's control plane or infrastructure.
// Cluster API lets both own the object, and deletes it with whichever goes first.
const ReferenceTaken finding.Reason = "ReferenceTaken"

func init() { define(rule{reason: ReferenceTaken, find: referenceTaken, blocks: true}) }

func referenceTaken(ctx context.Context, s *subject) (findings []finding.Finding, _ error) {
	if s.key.GroupKind != graph.ClusterKind {
		return nil, nil
	}
	refs := []graph.Reference{graph.ReferenceAt(s.object, graph.ControlPlaneRef), graph.ReferenceAt(s.object, graph.InfrastructureRef)}
	for _, ref := range graph.Defined(refs) {
		first, err := s.firstClaimant(ctx, ref.Target)
		if err != nil {
			return findings, err
		}
		if first != nil && graph.KeyOf(first) != s.key {
			findings = append(findings, finding.Finding{
				Severity: finding.Error, Field: ref.Field,
				Message: fmt.Sprintf("%s refers to %s, which belongs to %s: deleting either Cluster would delete it. Give each Cluster its own",
					s.key, ref.Target, graph.KeyOf(first)),
			})
		}
	}
	return findings, nil
}

// firstClaimant is the Cluster that has had an object longest, of those that refer to it after the change. It may be nil if only one does.
func (s *subject) firstClaimant(ctx context.Context, target graph.Key) (*unstructured.Unstructured, error) {
	stored, errStored := s.before.Get(ctx, target)
	if stored != nil {
		if cluster, err := adopter(ctx, s.after, stored); cluster != nil || err != nil {
			return cluster, err
		}
	}
	claimants, err := s.after.Referrers(ctx, graph.ClusterKind, target)
	if err != nil || len(claimants) < 2 {
		return nil, err
	}
	before, err := s.before.Referrers(ctx, graph.ClusterKind, target)
	if earlier := alsoIn(before, claimants); len(earlier) > 0 {
		claimants = earlier
	}
	return membership.First(claimants), cmp.Or(errStored, err)
}

// adopter is the first Cluster in an object's owner references that still refers to it, or nil. Each Cluster
// that adopts the object appends itself there. This spares the common case a list of all Clusters.
func adopter(ctx context.Context, r graph.Reader, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	for _, ref := range object.GetOwnerReferences() {
		if ref.Kind != graph.ClusterKind.Kind {
			continue
		}
		cluster, err := r.Get(ctx, graph.ClusterKey(object.GetNamespace(), ref.Name))
		if err != nil || cluster != nil && slices.Contains(graph.Targets(cluster), graph.KeyOf(object)) {
			return cluster, err
		}
	}
	return nil, nil
}

// alsoIn returns those objects of a whose key is in b.
func alsoIn(a, b []*unstructured.Unstructured) []*unstructured.Unstructured {
	inB := keysOf(b)
	return slices.DeleteFunc(slices.Clone(a), func(object *unstructured.Unstructured) bool {
		return !slices.Contains(inB, graph.KeyOf(object))
	})
}
