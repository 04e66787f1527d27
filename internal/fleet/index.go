package fleet

import (
	"context"
	"errors"
	"hash/crc32"
	"slices"
	"strconv"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
)

const (
	refIndex = "ref"
	// An index costs 300 bytes for each key, and nearly every reference is unique.
	// So references share this many keys, and a look-up sifts a hundred objects
	// in a fleet of 10,000 clusters.
	refKeys = 1024
)

func refKey(namespace string, ref capi.Ref) string {
	return strconv.Itoa(int(crc32.ChecksumIEEE([]byte(namespace+"/"+ref.Name)) % refKeys))
}

// informer is the part of client-go's that controller-runtime does not pass on.
type informer interface {
	cache.Informer
	GetIndexer() toolscache.Indexer
}

// index finds the cached objects of one kind by what they refer to. It returns the cache's own.
type index[T client.Object] struct {
	cache   cache.Cache
	watched client.Object
	refs    func(T) []capi.Ref
}

func newIndex[T client.Object](ctx context.Context, c cache.Cache, watched client.Object, refs func(T) []capi.Ref) (*index[T], error) {
	informer, err := c.GetInformer(ctx, watched, cache.BlockUntilSynced(false))
	if err != nil {
		return nil, err
	}
	return &index[T]{c, watched, refs}, informer.AddIndexers(toolscache.Indexers{refIndex: func(object any) (keys []string, _ error) {
		for _, ref := range refs(object.(T)) {
			keys = append(keys, refKey(object.(T).GetNamespace(), ref))
		}
		return keys, nil
	}})
}

// informer waits until it is filled.
func (i *index[T]) informer(ctx context.Context) (informer, error) {
	synced, err := i.cache.GetInformer(ctx, i.watched)
	if whole, ok := synced.(informer); ok || err != nil {
		return whole, err
	}
	return nil, errors.New("the cache's informer is not client-go's")
}

// get returns the zero T for an object that is not cached.
func (i *index[T]) get(ctx context.Context, key client.ObjectKey) (object T, _ error) {
	informer, err := i.informer(ctx)
	if err != nil {
		return object, err
	}
	found, _, err := informer.GetIndexer().GetByKey(key.String())
	object, _ = found.(T)
	return object, err
}

// in takes "" for all namespaces.
func (i *index[T]) in(ctx context.Context, namespace string) (objects []T, _ error) {
	informer, err := i.informer(ctx)
	if err != nil {
		return nil, err
	}
	if namespace == "" {
		return all[T](informer.GetIndexer().List(), nil)
	}
	return all[T](informer.GetIndexer().ByIndex(toolscache.NamespaceIndex, namespace))
}

func (i *index[T]) referringTo(ctx context.Context, namespace string, ref capi.Ref) ([]T, error) {
	informer, err := i.informer(ctx)
	if err != nil {
		return nil, err
	}
	candidates, err := all[T](informer.GetIndexer().ByIndex(refIndex, refKey(namespace, ref)))
	return slices.DeleteFunc(candidates, func(object T) bool {
		return object.GetNamespace() != namespace || !slices.Contains(i.refs(object), ref)
	}), err
}

// memory is what a cache knows about a reference.
type memory struct {
	// version is a resource version up to which the rest is complete.
	version   string
	referrers []string
	// neighbours counts the objects in the namespace.
	neighbours int
}

// recall is not ok for a nil index, which is that of a kind that is not tracked.
func (i *index[T]) recall(ctx context.Context, namespace string, ref capi.Ref) (m memory, ok bool) {
	if i == nil {
		return m, false
	}
	informer, err := i.informer(ctx)
	if err != nil {
		return m, false
	}
	// The store's version, and before its objects. The informer's own is ahead by what it has queued.
	m.version = informer.GetIndexer().LastStoreSyncResourceVersion()
	neighbours, errNeighbours := i.in(ctx, namespace)
	referrers, errReferrers := i.referringTo(ctx, namespace, ref)
	m.neighbours = len(neighbours)
	for _, referrer := range referrers {
		m.referrers = append(m.referrers, referrer.GetName())
	}
	return m, m.version != "" && errNeighbours == nil && errReferrers == nil
}

func all[T client.Object](stored []any, err error) ([]T, error) {
	objects := make([]T, len(stored))
	for i, object := range stored {
		objects[i] = object.(T)
	}
	return objects, err
}
