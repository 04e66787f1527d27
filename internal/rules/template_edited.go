package rules

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/text"
)

// TemplateEdited is an edit to a template that the Machines of its owners never get.
// A class's template has no owners, and editing it does roll the Clusters of the class.
const TemplateEdited finding.Reason = "TemplateEdited"

func init() { define(rule{reason: TemplateEdited, find: templateEdited}) }

func templateEdited(ctx context.Context, s *subject) ([]finding.Finding, error) {
	if !kinds.IsTemplate(s.key.Kind) || capi.TopologyOwned(s.object) {
		return nil, nil
	}
	stored, err := s.stored(ctx)
	if stored == nil {
		return nil, err
	}
	fields := differingFields(stored, s.object, "spec.template")
	if len(fields) == 0 {
		return nil, nil
	}
	owners, errs := graph.OwnersOf(ctx, s.after, s.key, graph.OwnerKinds())
	owners = slices.DeleteFunc(owners, func(owner *unstructured.Unstructured) bool {
		old, err := s.before.Get(ctx, graph.KeyOf(owner))
		errs = errors.Join(errs, err)
		// A new owner, and one that rolls in the same change, makes all its Machines from the edited template.
		// One that may roll gets the benefit of the doubt.
		return old == nil || !slices.Contains(graph.Targets(old), s.key) || rolls(old, owner) ||
			graph.OwnerKind(owner).Differ(old.Object, owner.Object, kinds.RollsSome) || Ignores(owner, TemplateEdited)
	})
	if len(owners) == 0 {
		return nil, errs
	}
	return []finding.Finding{{
		Severity: finding.Warning, Field: fields[0],
		Message: fmt.Sprintf("%s is edited in place (%s): the existing Machines of %s never get the change. Give it a new name to roll it out",
			s.key, fieldList(fields), titles(owners)),
	}}, errs
}

// fieldList names the first few fields. It shows no value, which could be a secret.
func fieldList(fields []kinds.Path) string {
	names := make([]string, len(fields))
	for i, field := range fields {
		names[i] = string(field)
	}
	return text.Few(slices.Compact(names), 5)
}
