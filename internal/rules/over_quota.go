package rules

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/plan"
	"github.com/capiguard/capiguard/internal/text"
)

// objectCounts are numbers of objects, by the name that a ResourceQuota counts them under.
type objectCounts map[string]int64

// OverQuota is an owner that needs more objects than a ResourceQuota has left, once the other owners of the change have theirs.
const OverQuota finding.Reason = "OverQuota"

func init() { define(rule{reason: OverQuota, find: overQuota}) }

func overQuota(ctx context.Context, s *subject) ([]finding.Finding, error) {
	if graph.OwnerKind(s.object) == nil {
		return nil, nil
	}
	stored, err := s.stored(ctx)
	own := demand(stored, s.object)
	if err != nil || own[countName(graph.MachineKind)] <= 0 {
		return nil, err
	}
	quotas, err := s.after.List(ctx, graph.QuotaKind, s.key.Namespace)
	if err != nil || len(quotas) == 0 {
		return nil, err
	}
	total := own
	if s.after.Changes(s.key) {
		if total, err = s.totalDemand(ctx, s.key.Namespace); err != nil {
			return nil, err
		}
	}
	for _, quota := range quotas {
		live, err := s.before.Get(ctx, graph.KeyOf(quota))
		if err != nil {
			return nil, err
		}
		for _, name := range slices.Sorted(maps.Keys(own)) {
			hard, limited := quantity(quota, "spec.hard", name)
			used, counted := quantity(live, "status.used", name)
			if limited && counted && total[name] > max(hard-used, 0) {
				return []finding.Finding{{
					Severity: finding.Warning, Field: graph.OwnerKind(s.object).Replicas, GraceEnds: GraceEnds(s.object),
					Message: fmt.Sprintf("%s needs room for %s, but %s, which allows %d of %s, has too few left. Raise the quota, or ask for fewer",
						s.key, text.Count(int(wanted(stored, s.object)), "Machine"), graph.KeyOf(quota), hard, name),
				}}, nil
			}
		}
	}
	return nil, nil
}

// totalDemand adds up the demands of all the changed owners in a namespace. One that shrinks or is deleted makes room.
func (r *review) totalDemand(ctx context.Context, namespace string) (objectCounts, error) {
	if total, known := r.demands[namespace]; known {
		return total, nil
	}
	total := objectCounts{}
	for _, key := range r.changed {
		if key.Namespace != namespace || kinds.Preferred(key.GroupKind) == nil && !graph.IsControlPlane(key.GroupKind) {
			continue
		}
		stored, err := r.before.Get(ctx, key)
		if err != nil {
			return nil, err
		}
		for name, count := range demand(stored, r.after.Written(key)) {
			total[name] += count
		}
	}
	r.demands[namespace] = total
	return total, nil
}

// demand is how many more objects an owner needs than it has. Stored is nil for a new owner, and object for a deleted one.
func demand(stored, object *unstructured.Unstructured) objectCounts {
	owner := cmp.Or(object, stored)
	if owner == nil || graph.OwnerKind(owner) == nil || graph.OwnerKind(owner) == kinds.MachinePool { // A pool clones nothing.
		return nil
	}
	more := wanted(stored, object) - graph.ValueAt[int64](stored, "status.replicas")
	counts := objectCounts{countName(graph.MachineKind): more}
	for _, ref := range graph.TemplateRefs(owner) {
		counts[countName(schema.GroupKind{Group: ref.Target.Group, Kind: strings.TrimSuffix(ref.Target.Kind, clusterv1.TemplateSuffix)})] = more
	}
	if config := graph.OwnerKind(owner).BootstrapConfig; !config.Empty() {
		counts[countName(config)] = more
	}
	return counts
}

// wanted is the most Machines that an owner needs at once: its replicas, and the surge of a rollout that cannot start without.
func wanted(stored, object *unstructured.Unstructured) int64 {
	if object == nil {
		return 0
	}
	replicas := graph.ValueAt[int64](object, graph.OwnerKind(object).Replicas)
	rolling := stored != nil && (rolls(stored, object) || isInMidRollout(stored))
	if !rolling || replicas == 0 {
		return replicas
	}
	limits, ok := plan.LimitsOf(object)
	if !ok || limits.Unavailable > 0 {
		return replicas // It can delete a Machine to make room for the next, or replaces none by itself.
	}
	return replicas + int64(limits.Surge)
}

func countName(kind schema.GroupKind) string { return "count/" + capi.GroupResource(kind).String() }

// quantity reads one entry of a quota, which a file may give as a number.
func quantity(quota *unstructured.Unstructured, list kinds.Path, name string) (_ int64, ok bool) {
	parsed, err := resource.ParseQuantity(fmt.Sprint(graph.ValueAt[map[string]any](quota, list)[name]))
	return parsed.Value(), err == nil
}
