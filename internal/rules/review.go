package rules

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
)

// review is the objects before and after a change, and what has been found in them so far.
type review struct {
	before, after graph.Overlay
	// changed are the keys of the objects that are applied or deleted.
	changed []graph.Key
	// recreated are those among them that are deleted and created again.
	recreated sets.Set[graph.Key]
	// manifests are the changed objects as their authors wrote them, where that is known.
	manifests map[graph.Key]*unstructured.Unstructured
	// isWrite says that only what the change brings in is of interest.
	isWrite bool
	// unchanged reviews the same objects without the change.
	unchanged *review

	// demands, by namespace, and promisedSecrets are worked out once for all subjects.
	demands         map[string]objectCounts
	promisedSecrets sets.Set[graph.Key]

	found Report
}

func newReview(live graph.Reader, applied []*unstructured.Unstructured, deleted []graph.Key) *review {
	live = graph.Remembering(live)
	before, after := graph.NewOverlay(live, nil, nil), graph.NewOverlay(live, applied, deleted)
	changed := after.Changed()
	return &review{
		before: before, after: after, changed: changed, demands: map[string]objectCounts{},
		unchanged: &review{before: before, after: before, changed: changed, demands: map[string]objectCounts{}},
	}
}

// isLeaving reports whether an object goes away by itself: it is being deleted, or its Cluster is. The Cluster may be nil.
func (r *review) isLeaving(object, cluster *unstructured.Unstructured) bool {
	// A file that keeps a pool and drops its Cluster would apply the pool again.
	cascades := r.after.Deletes(graph.ClusterKey(object.GetNamespace(), graph.ClusterName(object))) && !r.after.Changes(graph.KeyOf(object))
	return cascades || object.GetDeletionTimestamp() != nil || cluster != nil && cluster.GetDeletionTimestamp() != nil
}

// judge runs rules on one object.
func (r *review) judge(ctx context.Context, key graph.Key, rules []rule) (findings []finding.Finding) {
	reader, needsObject := graph.Reader(r.after), ReferenceNotFound
	if r.after.Deletes(key) {
		rules = where(func(rule rule) bool { return rule.judgesDeletionOf != nil && rule.judgesDeletionOf(ctx, r, key) })
		if len(rules) == 0 {
			return nil
		}
		reader, needsObject = r.before, rules[0].reason
	}
	object, err := reader.Get(ctx, key)
	if object == nil {
		r.skip(needsObject, err)
		return nil
	}
	s := &subject{r, key, object}
	cluster, _ := s.cluster(ctx) // A rule that needs the Cluster asks again, and is skipped.
	if r.isLeaving(object, cluster) {
		return nil
	}
	for _, rule := range rules {
		isSilenced := silences(object, cluster, rule.reason)
		if isSilenced && !rule.destroys {
			continue
		}
		found, err := rule.find(ctx, s)
		if isSilenced { // A silenced rule needs no evidence.
			if len(found) > 0 && found[0].Severity == finding.Error {
				r.found.Silenced = append(r.found.Silenced, finding.Finding{Reason: rule.reason, Object: key})
			}
			continue
		}
		r.skip(rule.reason, err)
		for _, found := range found {
			found.Reason, found.Object = rule.reason, cmp.Or(found.Object, key)
			found.Cluster = cmp.Or(graph.ClusterName(cmp.Or(cluster, object)), found.Cluster)
			findings = append(findings, found)
		}
	}
	return findings
}

// silences reports whether an annotation silences a rule for an object. The Cluster may be nil.
// Nobody writes the objects of a topology by hand, so its Cluster speaks for them.
func silences(object, cluster *unstructured.Unstructured, reason finding.Reason) bool {
	return Ignores(object, reason) || cluster != nil && capi.TopologyOwned(object) && Ignores(cluster, reason)
}

// introduced are the findings on one object that it did not have before the change.
func (r *review) introduced(ctx context.Context, key graph.Key, rules []rule) []finding.Finding {
	findings := r.judge(ctx, key, rules)
	if len(findings) == 0 {
		return nil
	}
	old := r.unchanged.judge(ctx, key, rules)
	return slices.DeleteFunc(findings, func(found finding.Finding) bool {
		return slices.ContainsFunc(old, func(known finding.Finding) bool { return known.String() == found.String() })
	})
}

func (r *review) keep(findings []finding.Finding) {
	r.found.Findings = append(r.found.Findings, findings...)
}

// skip notes that a rule lacked evidence, if err is not nil.
func (r *review) skip(reason finding.Reason, err error) {
	list := &r.found.Skipped
	if errors.As(err, &NotCovered{}) {
		list = &r.found.NotCovered
	}
	if err != nil && !slices.ContainsFunc(*list, func(s Skip) bool { return s.Reason == reason && s.Err.Error() == err.Error() }) {
		*list = append(*list, Skip{reason, err})
	}
}

func (r *review) report() Report {
	slices.SortStableFunc(r.found.Findings, func(a, b finding.Finding) int {
		bySeverity := slices.Index(finding.Severities, a.Severity) - slices.Index(finding.Severities, b.Severity)
		return cmp.Or(bySeverity, cmp.Compare(a.Reason, b.Reason), graph.Compare(a.Object, b.Object))
	})
	return r.found
}
