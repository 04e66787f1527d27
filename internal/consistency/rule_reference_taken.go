package consistency

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/fleet/membership"
)

// referenceTaken finds a Cluster that refers to another's control plane or infrastructure.
// Cluster API lets both own the object, and deletes it with whichever goes first.
func referenceTaken(ctx context.Context, s *subject) (findings []Finding, _ error) {
	if s.key.GroupKind != clusterKind {
		return nil, nil
	}
	for _, ref := range defined([]reference{refAt(s.object, controlPlaneRef), refAt(s.object, infrastructureRef)}) {
		first, err := s.firstClaimant(ctx, ref.target)
		if err != nil {
			return findings, err
		}
		if first != nil && KeyOf(first) != s.key {
			findings = append(findings, Finding{
				Severity: Error, Field: ref.field,
				Message: fmt.Sprintf("%s refers to %s, which belongs to %s: deleting either Cluster would delete it. Give each Cluster its own", s.key, ref.target, KeyOf(first)),
			})
		}
	}
	return findings, nil
}

// firstClaimant is the Cluster that has had an object longest, of those that refer to it after the change. It may be nil if only one does.
func (s *subject) firstClaimant(ctx context.Context, target Key) (*unstructured.Unstructured, error) {
	stored, errStored := s.before.Get(ctx, target)
	if stored != nil {
		if cluster, err := adopter(ctx, s.after, stored); cluster != nil || err != nil {
			return cluster, err
		}
	}
	claimants, err := s.after.Referrers(ctx, clusterKind, target)
	if err != nil || len(claimants) < 2 {
		return nil, err
	}
	before, err := s.before.Referrers(ctx, clusterKind, target)
	if earlier := alsoIn(before, claimants); len(earlier) > 0 {
		claimants = earlier
	}
	return membership.First(claimants), cmp.Or(errStored, err)
}

// adopter is the first Cluster in an object's owner references that still refers to it, or nil. Each Cluster
// that adopts the object appends itself there. This spares the common case a list of all Clusters.
func adopter(ctx context.Context, r Reader, object *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	for _, ref := range object.GetOwnerReferences() {
		if ref.Kind != clusterKind.Kind {
			continue
		}
		cluster, err := r.Get(ctx, Key{clusterKind, object.GetNamespace(), ref.Name})
		if err != nil || cluster != nil && slices.Contains(Targets(cluster), KeyOf(object)) {
			return cluster, err
		}
	}
	return nil, nil
}

// alsoIn returns those objects of a whose key is in b.
func alsoIn(a, b []*unstructured.Unstructured) []*unstructured.Unstructured {
	inB := NewSet(b...).byKey
	return slices.DeleteFunc(slices.Clone(a), func(object *unstructured.Unstructured) bool { return inB[KeyOf(object)] == nil })
}
