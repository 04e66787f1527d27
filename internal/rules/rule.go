package rules

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/text"
)

// rule finds one kind of fault. Its file passes it to [define], and no other code names it.
type rule struct {
	reason finding.Reason
	// find is asked about every object of any kind. An error says that evidence is missing.
	find func(context.Context, *subject) ([]finding.Finding, error)

	// judgesDeletionOf picks the deleted objects that find is asked about too. It may be nil.
	judgesDeletionOf func(context.Context, *review, graph.Key) bool
	// blocks says that the rule can find an error in a cluster as it stands, and not only in a change.
	blocks bool
	// refuses says that an error refuses the write that brings it in, where other rules only warn.
	refuses bool
	// destroys says that an error is reported even as a silenced one: see [Report.Silenced].
	destroys bool
	// readsSecrets keeps the rule from the server, which may read none.
	readsSecrets bool
	// sparesCreation is for a fault that the next object of the same file may end.
	sparesCreation bool
	// judgesMove is for a fault that does harm even while clusterctl moves a Cluster or a backup is restored.
	judgesMove bool
	// judgesRendering has admission ask the rule about what a topology will render: see [Rendering].
	judgesRendering bool
}

// all is complete once the package is initialised, and is in the order of the reasons.
var all []rule

func define(r rule) {
	all = append(all, r)
	slices.SortFunc(all, func(a, b rule) int { return cmp.Compare(a.reason, b.reason) })
}

func where(applies func(rule) bool) []rule {
	return slices.DeleteFunc(slices.Clone(all), func(r rule) bool { return !applies(r) })
}

// Reasons lists every rule. Each has an entry in docs/rules.md.
func Reasons() (reasons []finding.Reason) {
	for _, rule := range all {
		reasons = append(reasons, rule.reason)
	}
	return reasons
}

// Refuses reports whether a finding of [Write] refuses that write, unless there is an excuse.
func Refuses(f finding.Finding) bool {
	return f.Severity == finding.Error && slices.ContainsFunc(all, func(r rule) bool { return r.refuses && r.reason == f.Reason })
}

// subject is the object that a rule judges, and the review that it is part of.
type subject struct {
	*review
	key graph.Key
	// object is as it is after the change. For a deletion, it is the stored one.
	object *unstructured.Unstructured
}

// stored is the subject before the change, or nil.
func (s *subject) stored(ctx context.Context) (*unstructured.Unstructured, error) {
	if !s.after.Changes(s.key) {
		return s.object, nil
	}
	return s.before.Get(ctx, s.key)
}

// cluster is the subject's Cluster after the change, or nil.
func (s *subject) cluster(ctx context.Context) (*unstructured.Unstructured, error) {
	return graph.ClusterOf(ctx, s.after, s.object)
}

// titles names the first few objects. A thousand owners can share one template.
func titles(objects []*unstructured.Unstructured) string {
	const most = 3
	var names []string
	for _, object := range objects[:min(len(objects), most)] {
		names = append(names, graph.KeyOf(object).String())
	}
	if len(objects) > most {
		names = append(names, "others")
	}
	return text.Few(names, most+1)
}
