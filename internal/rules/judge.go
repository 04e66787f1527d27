package rules

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Change is what is about to be applied.
type Change struct {
	// Live has the objects as they are before the change.
	Live graph.Reader
	// Applied are the objects of the input, of every kind, each as the API server would store
	// it: with its namespace and its defaults. What a topology renders belongs here too, under
	// the names of the live objects. An object that equals the live one is judged as it stands.
	Applied []*unstructured.Unstructured
	// Deleted are the objects that the change removes.
	Deleted []graph.Key
	// Recreated are the live objects among Applied that are deleted and created again, and not updated.
	Recreated []graph.Key
}

// Review judges a change. It reports all that is wrong with the objects of the
// change, and what the change newly brings about in the objects around them.
func Review(ctx context.Context, change Change) Report {
	w := newWorld(change.Live, change.Applied, change.Deleted)
	w.recreated = sets.New(change.Recreated...)
	for _, key := range w.changed {
		w.keep(w.judge(ctx, key, rules))
	}
	for _, key := range w.neighbours(ctx) {
		w.keep(w.introduced(ctx, key, rules))
	}
	return w.report()
}

// Write judges one write at admission, and reports only what it brings in. Stored is nil for a
// creation, and written for a deletion.
//
// A file is applied one object at a time and in any order, so a creation is not blamed for a partner
// that is missing. One in a paused Cluster is part of a move or a restore, and is blamed only for a runaway.
func Write(ctx context.Context, live graph.Reader, stored, written *unstructured.Unstructured) Report {
	key := []graph.Key{graph.KeyOf(cmp.Or(written, stored))}
	w := newWorld(graph.NewOverlay(live, present(stored), key), present(written), key)
	applicable := rulesExcept(SecretNotFound) // The server reads no Secret.
	if stored == nil {
		applicable = rulesExcept(SecretNotFound, ReferenceNotFound, HealthCheckMatchesNothing, Paused)
		if cluster, _ := graph.ClusterOf(ctx, w.after, written); cluster != nil && pausedBy(cluster) != "" {
			applicable = []rule{{SelectorRunaway, selectorRunaway}}
		}
	}
	for _, key := range slices.Concat(w.changed, w.neighbours(ctx)) {
		w.keep(w.introduced(ctx, key, applicable))
	}
	return w.report()
}

func present(object *unstructured.Unstructured) []*unstructured.Unstructured {
	if object == nil {
		return nil
	}
	return []*unstructured.Unstructured{object}
}

// Cluster judges a Cluster as it stands, with its control plane, its workers and its health checks.
func Cluster(ctx context.Context, live graph.Reader, namespace, name string) Report {
	w, key := newWorld(live, nil, nil), graph.Key{GroupKind: graph.ClusterKind, Namespace: namespace, Name: name}
	for _, member := range append(w.members(ctx, key), w.healthChecks(ctx, key)...) {
		w.keep(w.judge(ctx, member, rules))
	}
	return w.report()
}

// Blockers is [Cluster] without the rules that only warn of it, and without their reads.
// It also judges workers whose Cluster does not exist.
func Blockers(ctx context.Context, live graph.Reader, namespace, name string) Report {
	w := newWorld(live, nil, nil)
	for _, member := range w.members(ctx, graph.Key{GroupKind: graph.ClusterKind, Namespace: namespace, Name: name}) {
		w.keep(w.judge(ctx, member, errorRules))
	}
	return w.report()
}

// rule finds one kind of fault in a subject. An error says that evidence is missing.
type rule struct {
	reason finding.Reason
	find   func(context.Context, *subject) ([]finding.Finding, error)
}

// errorRules are those that can find an error in a cluster as it stands.
var errorRules = []rule{
	{Rejected, topologyRejected},
	{ReferenceNotFound, referenceNotFound},
	{ReferenceTaken, referenceTaken},
	{SelectorRunaway, selectorRunaway},
	{TemplateInUse, templateInUse},
	{VersionSkew, versionSkew},
}

// rules are in the order in which we report on them.
var rules = slices.Concat(errorRules, []rule{
	// These two find an error only in a change.
	{ClusterDeleted, clusterDeleted},
	{Downgrade, downgrade},

	{TemplateEdited, templateEdited},
	{SecretNotFound, secretNotFound},
	{UnknownFailureDomain, unknownFailureDomain},
	{OverQuota, overQuota},
	{Paused, paused},
	{HealthCheckMatchesNothing, healthCheckMatchesNothing},
})

// Reasons lists every rule.
func Reasons() (reasons []finding.Reason) {
	for _, rule := range rules {
		reasons = append(reasons, rule.reason)
	}
	return reasons
}

func rulesExcept(reasons ...finding.Reason) []rule {
	return slices.DeleteFunc(slices.Clone(rules), func(rule rule) bool { return slices.Contains(reasons, rule.reason) })
}

// subject is the object that a rule judges.
type subject struct {
	*world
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

// judge runs rules on one object.
func (w *world) judge(ctx context.Context, key graph.Key, rules []rule) (findings []finding.Finding) {
	reader, needsObject := graph.Reader(w.after), ReferenceNotFound
	if w.after.Deletes(key) {
		switch {
		case kinds.IsTemplate(key.Kind):
			rules = []rule{{TemplateInUse, templateInUse}}
		case key.GroupKind == graph.ClusterKind || w.isPartOfCluster(ctx, key):
			rules = []rule{{ClusterDeleted, clusterDeleted}}
		default:
			return nil
		}
		reader, needsObject = w.before, rules[0].reason
	}
	object, err := reader.Get(ctx, key)
	if object == nil {
		w.skip(needsObject, err)
		return nil
	}
	s := &subject{w, key, object}
	cluster, _ := s.cluster(ctx) // A rule that needs the Cluster asks again, and is skipped.
	if w.isLeaving(object, cluster) {
		return nil
	}
	for _, rule := range rules {
		// Nobody writes the objects of a topology by hand, so its Cluster speaks for them.
		if Ignores(object, rule.reason) || cluster != nil && capi.TopologyOwned(object) && Ignores(cluster, rule.reason) {
			if rule.reason == ClusterDeleted || rule.reason == Downgrade {
				if found, _ := rule.find(ctx, s); len(found) > 0 && found[0].Severity == finding.Error { // A silenced rule needs no evidence.
					w.found.Silenced = append(w.found.Silenced, finding.Finding{Reason: rule.reason, Object: key})
				}
			}
			continue
		}
		found, err := rule.find(ctx, s)
		w.skip(rule.reason, err)
		for _, found := range found {
			found.Reason, found.Object, found.Cluster = rule.reason, cmp.Or(found.Object, key), graph.ClusterName(cmp.Or(cluster, object))
			findings = append(findings, found)
		}
	}
	return findings
}

// introduced are the findings on one object that it did not have before the change.
func (w *world) introduced(ctx context.Context, key graph.Key, rules []rule) []finding.Finding {
	findings := w.judge(ctx, key, rules)
	if len(findings) == 0 {
		return nil
	}
	old := w.unchanged.judge(ctx, key, rules)
	return slices.DeleteFunc(findings, func(found finding.Finding) bool {
		return slices.ContainsFunc(old, func(known finding.Finding) bool { return known.String() == found.String() })
	})
}
