package fleet

import (
	"cmp"
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// cachedGraph is a graph of just what is cached. Each object that it returns is a copy.
type cachedGraph struct{ cache *Cache }

func (g cachedGraph) Get(ctx context.Context, key graph.Key) (*unstructured.Unstructured, error) {
	found, err := g.find(ctx, key.GroupKind, named(key))
	return cmp.Or(found...), err
}

func (g cachedGraph) List(ctx context.Context, kind schema.GroupKind, namespace string) ([]*unstructured.Unstructured, error) {
	return g.find(ctx, kind, inNamespace(namespace))
}

func (g cachedGraph) Referrers(ctx context.Context, kind schema.GroupKind, target graph.Key) ([]*unstructured.Unstructured, error) {
	return g.find(ctx, kind, referringTo(target))
}

func (g cachedGraph) find(ctx context.Context, kind schema.GroupKind, q query) (objects []*unstructured.Unstructured, _ error) {
	found, err := find[client.Object](ctx, g.cache, kind, q)
	for _, object := range found {
		objects = append(objects, untyped(kind, object))
	}
	return objects, err
}

func untyped(kind schema.GroupKind, cached client.Object) *unstructured.Unstructured {
	if owner, ok := cached.(*Owner); ok {
		return owner.Untyped()
	}
	converted, _ := capi.Untyped(fixedVersionOf(kind), cached) // The types of Kubernetes and Cluster API always convert.
	return converted
}

// Objects serves the consistency rules from the cache, and from live only what it lacks, so sound objects cost next to
// no request. A finding that rests on cached objects is a suspicion. To confirm one, have the first freshReads objects
// read from live: the cache then still tells which objects refer to another. The result is not safe for concurrent use.
func (c *Cache) Objects(live client.Reader, freshReads int) graph.Reader {
	return &layeredGraph{cachedGraph{c}, liveGraph{live}, freshReads}
}

type layeredGraph struct {
	cached     cachedGraph
	live       liveGraph
	freshReads int
}

func (g *layeredGraph) Get(ctx context.Context, key graph.Key) (*unstructured.Unstructured, error) {
	if g.freshReads > 0 {
		g.freshReads--
	} else if cached, err := g.cached.Get(ctx, key); cached != nil || err != nil {
		return cached, err
	}
	return g.live.Get(ctx, key)
}

// caches also holds for a kind of owner that is not installed.
func (g *layeredGraph) caches(kind schema.GroupKind) bool {
	_, indexed := g.cached.cache.indexed.Load(kind)
	return indexed || kinds.Preferred(kind) != nil
}

func (g *layeredGraph) List(ctx context.Context, kind schema.GroupKind, namespace string) ([]*unstructured.Unstructured, error) {
	if !g.caches(kind) {
		return g.live.List(ctx, kind, namespace)
	}
	return g.cached.List(ctx, kind, namespace)
}

func (g *layeredGraph) Referrers(ctx context.Context, kind schema.GroupKind, target graph.Key) ([]*unstructured.Unstructured, error) {
	if !g.caches(kind) {
		return g.live.Referrers(ctx, kind, target)
	}
	found, err := g.cached.Referrers(ctx, kind, target)
	for i := 0; i < len(found) && g.freshReads > 0 && err == nil; i++ {
		found[i], err = g.Get(ctx, graph.KeyOf(found[i]))
	}
	return onlyReferrers(found, target), err
}
