package rules

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/internal/graph"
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
	// Manifests are those among Applied that someone has written, without defaults and without what they leave to others.
	Manifests map[graph.Key]*unstructured.Unstructured
}

// Review judges a change. It reports all that is wrong with the objects of the
// change, and what the change newly brings about in the objects around them.
func Review(ctx context.Context, change Change) Report {
	r := newReview(change.Live, change.Applied, change.Deleted)
	r.recreated, r.manifests = sets.New(change.Recreated...), change.Manifests
	for _, key := range r.changed {
		r.keep(r.judge(ctx, key, all))
	}
	for _, key := range r.neighbours(ctx) {
		r.keep(r.introduced(ctx, key, all))
	}
	return r.report()
}

// Write judges one write at admission, and reports only what it brings in. Stored is nil for a
// creation, and written for a deletion.
//
// A file is applied one object at a time and in any order, so a creation is not blamed for a partner
// that is missing. One in a paused Cluster is part of a move or a restore, and is blamed only for a runaway.
func Write(ctx context.Context, live graph.Reader, stored, written *unstructured.Unstructured) Report {
	key := []graph.Key{graph.KeyOf(cmp.Or(written, stored))}
	r := newReview(graph.NewOverlay(live, present(stored), key), present(written), key)
	r.isWrite = true
	isMove := false
	if stored == nil {
		cluster, _ := graph.ClusterOf(ctx, r.after, written)
		isMove = cluster != nil && pausedBy(cluster) != ""
	}
	applicable := where(func(rule rule) bool {
		return !rule.readsSecrets && (stored != nil || !rule.sparesCreation) && (!isMove || rule.judgesMove)
	})
	for _, key := range slices.Concat(r.changed, r.neighbours(ctx)) {
		r.keep(r.introduced(ctx, key, applicable))
	}
	return r.report()
}

// Rendering judges, at admission, what a Cluster's topology renders with a write and without it. It reports only what the write brings in.
// An object that both renderings have has the same name in both.
func Rendering(
	ctx context.Context, live graph.Reader, cluster *unstructured.Unstructured, before, after []*unstructured.Unstructured,
) Report {
	r := newReview(graph.NewOverlay(live, append(present(cluster), before...), keysOf(after)), after, nil)
	r.isWrite = true
	applicable := where(func(rule rule) bool { return rule.judgesRendering })
	for _, key := range r.changed {
		r.keep(r.introduced(ctx, key, applicable))
	}
	return r.report()
}

func present(object *unstructured.Unstructured) []*unstructured.Unstructured {
	if object == nil {
		return nil
	}
	return []*unstructured.Unstructured{object}
}

// Cluster judges a Cluster as it stands, with its control plane, its workers and its health checks.
func Cluster(ctx context.Context, live graph.Reader, namespace, name string) Report {
	r, key := newReview(live, nil, nil), graph.ClusterKey(namespace, name)
	for _, member := range append(r.members(ctx, key), r.healthChecks(ctx, key)...) {
		r.keep(r.judge(ctx, member, all))
	}
	return r.report()
}

// Blockers is [Cluster] without the rules that only warn of it, and without their reads.
// It also judges workers whose Cluster does not exist.
func Blockers(ctx context.Context, live graph.Reader, namespace, name string) Report {
	r, blocking := newReview(live, nil, nil), where(func(rule rule) bool { return rule.blocks })
	for _, member := range r.members(ctx, graph.ClusterKey(namespace, name)) {
		r.keep(r.judge(ctx, member, blocking))
	}
	return r.report()
}
