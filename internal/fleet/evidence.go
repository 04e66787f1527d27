package fleet

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Objects serves the consistency rules from the cache, and from live only what
// the cache lacks. So sound objects cost next to no request. Its objects are stripped
// and may be behind: a finding that rests on them is a suspicion, for [Cache.FreshObjects] to confirm.
func (c *Cache) Objects(live client.Reader) graph.Reader {
	return &cachedObjects{cache: c, live: liveObjects{live}}
}

// FreshObjects is [Cache.Objects], but reads its first maxReads objects from live.
// The cache still tells which objects refer to another. It is not safe for concurrent use.
func (c *Cache) FreshObjects(live client.Reader, maxReads int) graph.Reader {
	return &cachedObjects{cache: c, live: liveObjects{live}, readsLeft: maxReads}
}

type cachedObjects struct {
	cache     *Cache
	live      liveObjects
	readsLeft int
}

func (c *cachedObjects) Get(ctx context.Context, key graph.Key) (*unstructured.Unstructured, error) {
	if c.readsLeft > 0 {
		c.readsLeft--
	} else if objects := c.cache.untypedIndex(key.GroupKind); objects != nil {
		if cached, err := objects.getUntyped(ctx, client.ObjectKey{Namespace: key.Namespace, Name: key.Name}); cached != nil || err != nil {
			return cached, err
		}
	}
	return c.live.Get(ctx, key)
}

func (c *cachedObjects) List(ctx context.Context, kind schema.GroupKind, namespace string) ([]*unstructured.Unstructured, error) {
	if objects := c.cache.untypedIndex(kind); objects != nil {
		return objects.untypedIn(ctx, namespace)
	}
	return c.live.List(ctx, kind, namespace)
}

func (c *cachedObjects) Referrers(ctx context.Context, kind schema.GroupKind, target graph.Key) ([]*unstructured.Unstructured, error) {
	objects := c.cache.untypedIndex(kind)
	switch {
	case objects != nil:
	case kinds.Preferred(kind) != nil: // It is not installed.
		return nil, nil
	default:
		return c.live.referrers(ctx, kind, target)
	}
	found, err := objects.untypedReferringTo(ctx, target.Namespace, target.Ref())
	for i := 0; i < len(found) && c.readsLeft > 0 && err == nil; i++ {
		found[i], err = c.Get(ctx, graph.KeyOf(found[i]))
	}
	return referringTo(target, found), err
}

// untypedIndex is an index of any kind, as the consistency rules read it. Each object that it returns is a copy.
type untypedIndex interface {
	getUntyped(ctx context.Context, key client.ObjectKey) (*unstructured.Unstructured, error)
	untypedIn(ctx context.Context, namespace string) ([]*unstructured.Unstructured, error)
	untypedReferringTo(ctx context.Context, namespace string, ref capi.Ref) ([]*unstructured.Unstructured, error)
}

// untypedIndex is nil for a kind that is not cached whole.
func (c *Cache) untypedIndex(kind schema.GroupKind) untypedIndex {
	if owners := c.ownerIndex(kind); owners != nil {
		return owners
	}
	return c.others[kind]
}

func (i *index[T]) getUntyped(ctx context.Context, key client.ObjectKey) (*unstructured.Unstructured, error) {
	found, err := i.untyped(i.find(ctx, func(store toolscache.Indexer) ([]any, error) {
		if object, exists, err := store.GetByKey(key.String()); exists || err != nil {
			return []any{object}, err
		}
		return nil, nil
	}))
	if len(found) == 0 {
		return nil, err
	}
	return found[0], err
}

func (i *index[T]) untypedIn(ctx context.Context, namespace string) ([]*unstructured.Unstructured, error) {
	return i.untyped(i.in(ctx, namespace))
}

func (i *index[T]) untypedReferringTo(ctx context.Context, namespace string, ref capi.Ref) ([]*unstructured.Unstructured, error) {
	return i.untyped(i.referringTo(ctx, namespace, ref))
}

func (i *index[T]) untyped(objects []T, err error) (converted []*unstructured.Unstructured, _ error) {
	for _, object := range objects {
		converted = append(converted, untyped(i.kind, object))
	}
	return converted, err
}

func untyped(kind schema.GroupVersionKind, cached client.Object) *unstructured.Unstructured {
	if owner, ok := cached.(*Owner); ok {
		return owner.Untyped()
	}
	converted, _ := capi.Untyped(kind, cached) // The types of Kubernetes and Cluster API always convert.
	return converted
}

// targetsOf gives the index of a kind what each of its objects refers to in its own namespace.
func targetsOf[T client.Object](kind schema.GroupVersionKind) func(T) []capi.Ref {
	return func(object T) (refs []capi.Ref) {
		for _, target := range graph.Targets(untyped(kind, object)) {
			if target.Namespace == object.GetNamespace() {
				refs = append(refs, target.Ref())
			}
		}
		return refs
	}
}
