package consistency

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/internal/kinds"
)

// world is the objects before and after a change, and what has been found in them so far.
type world struct {
	before, after overlay
	// changed are the keys of the objects that are applied or deleted.
	changed []Key
	// recreated are those among them that are deleted and created again.
	recreated sets.Set[Key]
	// unchanged is the world in which the change is not made.
	unchanged *world

	// demands, by namespace, and promisedSecrets are worked out once for all subjects.
	demands         map[string]objectCounts
	promisedSecrets sets.Set[Key]

	found Report
}

func newWorld(live Reader, applied []*unstructured.Unstructured, deleted []Key) *world {
	live = remembering{live, map[Key]func() (*unstructured.Unstructured, error){}}
	before, after := newOverlay(live, nil, nil), newOverlay(live, applied, deleted)
	changed := slices.SortedFunc(maps.Keys(sets.KeySet(after.written.byKey).Insert(deleted...)), compareKeys)
	return &world{
		before: before, after: after, changed: changed, demands: map[string]objectCounts{},
		unchanged: &world{before: before, after: before, changed: changed, demands: map[string]objectCounts{}},
	}
}

// isLeaving reports whether an object goes away by itself: it is being deleted, or its Cluster is. The Cluster may be nil.
func (w *world) isLeaving(object, cluster *unstructured.Unstructured) bool {
	// A file that keeps a pool and drops its Cluster would apply the pool again.
	cascades := w.after.deleted[Key{clusterKind, object.GetNamespace(), clusterName(object)}] && !w.after.covers(KeyOf(object))
	return cascades || object.GetDeletionTimestamp() != nil || cluster != nil && cluster.GetDeletionTimestamp() != nil
}

// neighbours are the objects outside the change in which it can bring about a finding.
func (w *world) neighbours(ctx context.Context) []Key {
	found := sets.New[Key]()
	for _, key := range w.changed {
		object := w.after.written.byKey[key]
		if object == nil && key.GroupKind != clusterKind && !kinds.IsTemplate(key.Kind) {
			found.Insert(w.dependants(ctx, key)...)
			object, _ = w.before.Get(ctx, key) // It only leads to more neighbours.
		}
		if object == nil || key.GroupKind != clusterKind && !isControlPlane(key.GroupKind) && ownerKind(object) == nil {
			continue
		}
		cluster, err := clusterOf(ctx, w.after, object)
		if w.skip(VersionSkew, err); cluster == nil {
			continue
		}
		found.Insert(w.healthChecks(ctx, KeyOf(cluster))...)
		if key.GroupKind == clusterKind || isControlPlane(key.GroupKind) {
			found.Insert(w.workers(ctx, KeyOf(cluster))...)
		}
	}
	return slices.SortedFunc(maps.Keys(found.Delete(w.changed...)), compareKeys)
}

// dependants are the Clusters and MachinePools that refer to an object.
func (w *world) dependants(ctx context.Context, key Key) []Key {
	clusters, errClusters := w.after.Referrers(ctx, clusterKind, key)
	pools, errPools := w.after.Referrers(ctx, kinds.MachinePool.GroupKind(), key)
	w.skip(ReferenceNotFound, cmp.Or(errClusters, errPools))
	return keysOf(slices.Concat(clusters, pools))
}

// members are a Cluster, its workers, and its control plane unless that is another Cluster's.
func (w *world) members(ctx context.Context, key Key) []Key {
	members := append(w.workers(ctx, key), key)
	cluster, _ := w.after.Get(ctx, key) // Judging the Cluster reports the error.
	ref := refAt(cluster, controlPlaneRef)
	if ref.target.Name == "" {
		return members
	}
	// Judging the control plane reports these errors.
	if controlPlane, _ := w.after.Get(ctx, ref.target); controlPlane != nil {
		if own, err := clusterOf(ctx, w.after, controlPlane); err == nil && (own == nil || KeyOf(own) != key) {
			return members
		}
	}
	return append(members, ref.target)
}

func (w *world) workers(ctx context.Context, cluster Key) []Key {
	workers, err := ownersOf(ctx, w.after, cluster, workerKinds())
	w.skip(VersionSkew, err)
	return keysOf(workers)
}

func (w *world) healthChecks(ctx context.Context, cluster Key) []Key {
	checks, err := w.after.Referrers(ctx, healthCheckKind, cluster)
	w.skip(HealthCheckMatchesNothing, err)
	return keysOf(checks)
}

func keysOf(objects []*unstructured.Unstructured) (keys []Key) {
	for _, object := range objects {
		keys = append(keys, KeyOf(object))
	}
	return keys
}

func (w *world) keep(findings []Finding) { w.found.Findings = append(w.found.Findings, findings...) }

// skip notes that a rule lacked evidence, if err is not nil.
func (w *world) skip(reason Reason, err error) {
	if err != nil && !slices.ContainsFunc(w.found.Skipped, func(s Skip) bool { return s.Reason == reason && s.Err.Error() == err.Error() }) {
		w.found.Skipped = append(w.found.Skipped, Skip{reason, err})
	}
}

func (w *world) report() Report {
	order := Reasons()
	slices.SortStableFunc(w.found.Findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Severity, b.Severity), cmp.Compare(slices.Index(order, a.Reason), slices.Index(order, b.Reason)), compareKeys(a.Object, b.Object))
	})
	return w.found
}
