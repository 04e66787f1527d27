package fleet

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
)

const refIndex = "ref"

func refKey(namespace string, ref capi.Ref) string {
	return namespace + "/" + ref.GroupKind().String() + "/" + ref.Name
}

// index finds the cached objects of one kind by what they refer to. It returns
// the cache's own. Get and List would not do: they cannot return an [Owner].
type index[T client.Object] struct {
	cache   cache.Cache
	kind    schema.GroupVersionKind
	watched client.Object
}

func newIndex[T client.Object](ctx context.Context, c cache.Cache, kind schema.GroupVersionKind, watched client.Object, refs func(T) []capi.Ref) (*index[T], error) {
	informer, err := c.GetInformer(ctx, watched, cache.BlockUntilSynced(false))
	if err != nil {
		return nil, err
	}
	return &index[T]{c, kind, watched}, informer.AddIndexers(toolscache.Indexers{refIndex: func(object any) (keys []string, _ error) {
		for _, ref := range refs(object.(T)) {
			keys = append(keys, refKey(object.(T).GetNamespace(), ref))
		}
		return keys, nil
	}})
}

// find waits until the cache is filled. A nil index, that of a kind that is not tracked, finds nothing.
func (i *index[T]) find(ctx context.Context, lookUp func(toolscache.Indexer) ([]any, error)) (objects []T, _ error) {
	if i == nil {
		return nil, nil
	}
	informer, err := i.cache.GetInformer(ctx, i.watched)
	if err != nil {
		return nil, err
	}
	shared, ok := informer.(toolscache.SharedIndexInformer)
	if !ok {
		return nil, errors.New("the cache's informer is not client-go's")
	}
	found, err := lookUp(shared.GetIndexer())
	for _, object := range found {
		objects = append(objects, object.(T))
	}
	return objects, err
}

// get returns nil for an object that is not cached.
func (i *index[T]) get(ctx context.Context, key client.ObjectKey) (object T, _ error) {
	_, err := i.find(ctx, func(store toolscache.Indexer) ([]any, error) {
		found, _, err := store.GetByKey(key.String())
		object, _ = found.(T)
		return nil, err
	})
	return object, err
}

// in takes "" for all namespaces.
func (i *index[T]) in(ctx context.Context, namespace string) ([]T, error) {
	return i.find(ctx, func(store toolscache.Indexer) ([]any, error) {
		if namespace == "" {
			return store.List(), nil
		}
		return store.ByIndex(toolscache.NamespaceIndex, namespace)
	})
}

func (i *index[T]) referringTo(ctx context.Context, namespace string, ref capi.Ref) ([]T, error) {
	return i.find(ctx, func(store toolscache.Indexer) ([]any, error) { return store.ByIndex(refIndex, refKey(namespace, ref)) })
}
