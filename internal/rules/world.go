package rules

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// world is the objects before and after a change, and what has been found in them so far.
type world struct {
	before, after graph.Overlay
	// changed are the keys of the objects that are applied or deleted.
	changed []graph.Key
	// recreated are those among them that are deleted and created again.
	recreated sets.Set[graph.Key]
	// unchanged is the world in which the change is not made.
	unchanged *world

	// demands, by namespace, and promisedSecrets are worked out once for all subjects.
	demands         map[string]objectCounts
	promisedSecrets sets.Set[graph.Key]

	found Report
}

func newWorld(live graph.Reader, applied []*unstructured.Unstructured, deleted []graph.Key) *world {
	live = graph.Remembering(live)
	before, after := graph.NewOverlay(live, nil, nil), graph.NewOverlay(live, applied, deleted)
	changed := after.Changed()
	return &world{
		before: before, after: after, changed: changed, demands: map[string]objectCounts{},
		unchanged: &world{before: before, after: before, changed: changed, demands: map[string]objectCounts{}},
	}
}

// isLeaving reports whether an object goes away by itself: it is being deleted, or its Cluster is. The Cluster may be nil.
func (w *world) isLeaving(object, cluster *unstructured.Unstructured) bool {
	// A file that keeps a pool and drops its Cluster would apply the pool again.
	cascades := w.after.Deletes(graph.Key{GroupKind: graph.ClusterKind, Namespace: object.GetNamespace(), Name: graph.ClusterName(object)}) && !w.after.Changes(graph.KeyOf(object))
	return cascades || object.GetDeletionTimestamp() != nil || cluster != nil && cluster.GetDeletionTimestamp() != nil
}

// neighbours are the objects outside the change in which it can bring about a finding.
func (w *world) neighbours(ctx context.Context) []graph.Key {
	found := sets.New[graph.Key]()
	for _, key := range w.changed {
		object := w.after.Written(key)
		if object == nil && key.GroupKind != graph.ClusterKind && !kinds.IsTemplate(key.Kind) {
			found.Insert(w.dependants(ctx, key)...)
			object, _ = w.before.Get(ctx, key) // It only leads to more neighbours.
		}
		if object == nil || key.GroupKind != graph.ClusterKind && !graph.IsControlPlane(key.GroupKind) && graph.OwnerKind(object) == nil {
			continue
		}
		cluster, err := graph.ClusterOf(ctx, w.after, object)
		if w.skip(VersionSkew, err); cluster == nil {
			continue
		}
		found.Insert(w.healthChecks(ctx, graph.KeyOf(cluster))...)
		if key.GroupKind == graph.ClusterKind || graph.IsControlPlane(key.GroupKind) {
			found.Insert(w.workers(ctx, graph.KeyOf(cluster))...)
		}
	}
	return slices.SortedFunc(maps.Keys(found.Delete(w.changed...)), graph.Compare)
}

// dependants are the Clusters and MachinePools that refer to an object.
func (w *world) dependants(ctx context.Context, key graph.Key) []graph.Key {
	clusters, errClusters := w.after.Referrers(ctx, graph.ClusterKind, key)
	pools, errPools := w.after.Referrers(ctx, kinds.MachinePool.GroupKind(), key)
	w.skip(ReferenceNotFound, cmp.Or(errClusters, errPools))
	return keysOf(slices.Concat(clusters, pools))
}

// members are a Cluster, its workers, and its control plane unless that is another Cluster's.
func (w *world) members(ctx context.Context, key graph.Key) []graph.Key {
	members := append(w.workers(ctx, key), key)
	cluster, _ := w.after.Get(ctx, key) // Judging the Cluster reports the error.
	ref := graph.ReferenceAt(cluster, graph.ControlPlaneRef)
	if ref.Target.Name == "" {
		return members
	}
	// Judging the control plane reports these errors.
	if controlPlane, _ := w.after.Get(ctx, ref.Target); controlPlane != nil {
		if own, err := graph.ClusterOf(ctx, w.after, controlPlane); err == nil && (own == nil || graph.KeyOf(own) != key) {
			return members
		}
	}
	return append(members, ref.Target)
}

func (w *world) workers(ctx context.Context, cluster graph.Key) []graph.Key {
	workers, err := graph.OwnersOf(ctx, w.after, cluster, graph.WorkerKinds())
	w.skip(VersionSkew, err)
	return keysOf(workers)
}

func (w *world) healthChecks(ctx context.Context, cluster graph.Key) []graph.Key {
	checks, err := w.after.Referrers(ctx, graph.HealthCheckKind, cluster)
	w.skip(HealthCheckMatchesNothing, err)
	return keysOf(checks)
}

func keysOf(objects []*unstructured.Unstructured) (keys []graph.Key) {
	for _, object := range objects {
		keys = append(keys, graph.KeyOf(object))
	}
	return keys
}

func (w *world) keep(findings []finding.Finding) {
	w.found.Findings = append(w.found.Findings, findings...)
}

// skip notes that a rule lacked evidence, if err is not nil.
func (w *world) skip(reason finding.Reason, err error) {
	if err != nil && !slices.ContainsFunc(w.found.Skipped, func(s Skip) bool { return s.Reason == reason && s.Err.Error() == err.Error() }) {
		w.found.Skipped = append(w.found.Skipped, Skip{reason, err})
	}
}

func (w *world) report() Report {
	order := Reasons()
	slices.SortStableFunc(w.found.Findings, func(a, b finding.Finding) int {
		return cmp.Or(slices.Index(finding.Severities, a.Severity)-slices.Index(finding.Severities, b.Severity), cmp.Compare(slices.Index(order, a.Reason), slices.Index(order, b.Reason)), graph.Compare(a.Object, b.Object))
	})
	return w.found
}
