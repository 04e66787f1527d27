package check

import (
	"context"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/rules"
)

func suggestion(name string) string {
	if name == "" {
		return ""
	}
	return "; did you mean " + name + "?"
}

// nearest is the template, in the input or live, that ref most likely meant, or "".
func (n *namespace) nearest(ctx context.Context, ref capi.Ref) string {
	var names, sameName []string
	for candidate := range n.input {
		if candidate.GroupKind() == ref.GroupKind() {
			names = append(names, candidate.Name)
		} else if candidate.Name == ref.Name && isMisspellingOf(ref, candidate) {
			sameName = append(sameName, candidate.GroupKind().String()+" "+candidate.Name)
		}
	}
	if sameName != nil {
		return slices.Min(sameName)
	}
	if kind, err := capi.ContractKind(ctx, n.Client, ref.GroupKind()); err == nil {
		live := capi.MetadataList(kind)
		_ = n.Client.List(ctx, live, client.InNamespace(n.name)) // A suggestion is a courtesy.
		for _, item := range live.Items {
			names = append(names, item.Name)
		}
	}
	return rules.Nearest(ref.Name, slices.Values(names))
}

// isMisspellingOf reports whether the kind in ref could be a misspelling of that in meant.
func isMisspellingOf(ref, meant capi.Ref) bool {
	return ref.Kind == meant.Kind || levenshtein.ComputeDistance(strings.ToLower(ref.GroupKind().String()), strings.ToLower(meant.GroupKind().String())) <= 3
}
