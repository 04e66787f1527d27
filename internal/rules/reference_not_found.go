package rules

import (
	"context"
	"errors"
	"fmt"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/text"
)

// ReferenceNotFound is references to nothing. A missing template is left to preflight, which reports TemplateNotFound.
const ReferenceNotFound finding.Reason = "ReferenceNotFound"

func init() {
	define(rule{reason: ReferenceNotFound, find: referenceNotFound, blocks: true, sparesCreation: true})
}

func referenceNotFound(ctx context.Context, s *subject) (findings []finding.Finding, errs error) {
	if s.key.GroupKind != graph.ClusterKind && graph.OwnerKind(s.object) == nil {
		return nil, nil
	}
	for _, ref := range graph.References(s.object) {
		if kinds.IsTemplate(ref.Target.Kind) && s.key.GroupKind != graph.ClusterKind {
			continue
		}
		if target, err := s.after.Get(ctx, ref.Target); err != nil || target != nil {
			errs = errors.Join(errs, err)
			continue
		}
		message := fmt.Sprintf("%s refers to %s, which does not exist. Create it, or correct %s", s.key, ref.Target, ref.Field)
		if s.after.Deletes(ref.Target) {
			message = fmt.Sprintf("%s refers to %s, which this change deletes. Keep it, or remove both", s.key, ref.Target)
		} else if nearest := s.nearest(ctx, ref.Target); nearest != "" {
			message = fmt.Sprintf("%s refers to %s, which does not exist; did you mean %s?", s.key, ref.Target, nearest)
		}
		findings = append(findings, finding.Finding{Severity: finding.Error, Field: ref.Field, Message: message, GraceEnds: GraceEnds(s.object)})
	}
	return findings, errs
}

func (s *subject) nearest(ctx context.Context, missing graph.Key) string {
	candidates, _ := s.after.List(ctx, missing.GroupKind, missing.Namespace) // A suggestion is a courtesy.
	return text.Nearest(missing.Name, func(yield func(string) bool) {
		for _, candidate := range candidates {
			if !yield(candidate.GetName()) {
				return
			}
		}
	})
}
