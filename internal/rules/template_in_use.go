package rules

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// TemplateInUse is the deletion of a template that an owner or a class still refers to.
const TemplateInUse finding.Reason = "TemplateInUse"

func init() {
	define(rule{reason: TemplateInUse, find: templateInUse, judgesDeletionOf: isTemplate, blocks: true})
}

func templateInUse(ctx context.Context, s *subject) ([]finding.Finding, error) {
	if !s.after.Deletes(s.key) {
		return nil, nil
	}
	owners, errOwners := graph.OwnersOf(ctx, s.after, s.key, graph.OwnerKinds())
	classes, errClasses := s.after.Referrers(ctx, graph.ClassKind, s.key)
	errs := errors.Join(errOwners, errClasses)
	var users []*unstructured.Unstructured
	for _, user := range append(owners, classes...) {
		leaving, err := s.leavesWithCluster(ctx, user)
		if errs = errors.Join(errs, err); err == nil && !leaving && !Ignores(user, TemplateInUse) {
			users = append(users, user)
		}
	}
	if len(users) == 0 {
		return nil, errs
	}
	return []finding.Finding{{
		Severity: finding.Error,
		Message: fmt.Sprintf("%s is deleted while in use by %s, which can then make no Machine. Keep it until nothing refers to it",
			s.key, titles(users)),
	}}, errs
}

func isTemplate(_ context.Context, _ *review, key graph.Key) bool { return kinds.IsTemplate(key.Kind) }

// leavesWithCluster reports whether an object is being deleted, or belongs to a Cluster that is or that the change deletes.
func (s *subject) leavesWithCluster(ctx context.Context, object *unstructured.Unstructured) (bool, error) {
	cluster, err := graph.ClusterOf(ctx, s.before, object)
	return s.isLeaving(object, cluster) || cluster != nil && s.after.Deletes(graph.KeyOf(cluster)), err
}
