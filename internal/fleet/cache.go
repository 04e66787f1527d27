// Package fleet finds the objects that belong together: an owner's Cluster, a Cluster's members, a template's
// owners. It serves the server's cache and the API server as a [graph.Reader].
package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Cache finds objects in informers. They are stripped, and may be behind.
// Get and List do not serve owners, which it keeps as [Owner].
type Cache struct {
	cache.Cache
	// indexed holds an empty object for each GroupKind that is cached whole, by which to ask for its informer.
	indexed sync.Map
}

// NewCache has c follow what admission reads, apart from owners: see Track.
func NewCache(ctx context.Context, informers cache.Cache) (*Cache, error) {
	c := &Cache{Cache: informers}
	errs := []error{
		c.index(ctx, capi.Cluster, &clusterv1.Cluster{}),
		c.index(ctx, capi.ClusterClass, &clusterv1.ClusterClass{}),
		c.index(ctx, capi.MachinePool, &clusterv1.MachinePool{}),
		c.index(ctx, capi.HealthCheck, &clusterv1.MachineHealthCheck{}),
		c.index(ctx, capi.Quota, &corev1.ResourceQuota{}),
	}
	for _, object := range []client.Object{
		capi.Metadata(capi.CRD), capi.Metadata(capi.Namespace),
		&admissionv1.ValidatingWebhookConfiguration{}, &admissionv1.MutatingWebhookConfiguration{},
	} {
		_, err := c.GetInformer(ctx, object)
		errs = append(errs, err)
	}
	return c, errors.Join(errs...)
}

// Track starts to follow a kind of owner. Each event of its informer carries an [*Owner].
func (c *Cache) Track(ctx context.Context, kind *kinds.Kind) error {
	return c.index(ctx, kind.GroupVersionKind, capi.New(kind.GroupVersionKind))
}

// Untrack stops following a kind whose CRD is gone, or has another version now.
func (c *Cache) Untrack(ctx context.Context, kind *kinds.Kind) error {
	c.indexed.Delete(kind.GroupKind())
	return c.RemoveInformer(ctx, capi.New(kind.GroupVersionKind))
}

const targetIndex = "target"

func indexValue(key graph.Key) string {
	return key.Namespace + "/" + key.GroupKind.String() + "/" + key.Name
}

// index lets the objects of a kind be found by what they refer to.
func (c *Cache) index(ctx context.Context, kind schema.GroupVersionKind, empty client.Object) error {
	informer, err := c.GetInformer(ctx, empty, cache.BlockUntilSynced(false))
	if err != nil {
		return err
	}
	targets := func(object any) (values []string, _ error) {
		if owner, ok := object.(*Owner); ok {
			for _, ref := range append(slices.Clip(owner.Templates), capi.ClusterRef(owner.Cluster)) {
				values = append(values, indexValue(graph.KeyAt(owner.Namespace, ref)))
			}
			return values, nil
		}
		for _, target := range graph.Targets(untyped(kind.GroupKind(), object.(client.Object))) {
			if target.Namespace == object.(client.Object).GetNamespace() {
				values = append(values, indexValue(target))
			}
		}
		return values, nil
	}
	if err = informer.AddIndexers(toolscache.Indexers{targetIndex: targets}); err == nil {
		c.indexed.Store(kind.GroupKind(), empty)
	}
	return err
}

// query selects among the cached objects of one kind.
type query func(toolscache.Indexer) ([]any, error)

func named(key graph.Key) query {
	return func(store toolscache.Indexer) ([]any, error) {
		object, exists, err := store.GetByKey(key.Namespace + "/" + key.Name)
		if !exists {
			return nil, err
		}
		return []any{object}, err
	}
}

// inNamespace takes "" for all namespaces.
func inNamespace(namespace string) query {
	return func(store toolscache.Indexer) ([]any, error) {
		if namespace == "" {
			return store.List(), nil
		}
		return store.ByIndex(toolscache.NamespaceIndex, namespace)
	}
}

func referringTo(target graph.Key) query {
	return func(store toolscache.Indexer) ([]any, error) { return store.ByIndex(targetIndex, indexValue(target)) }
}

// find waits until the cache is filled, and returns its own objects. Of a kind that is not indexed it finds none.
func find[T client.Object](ctx context.Context, c *Cache, kind schema.GroupKind, q query) (objects []T, _ error) {
	empty, indexed := c.indexed.Load(kind)
	if !indexed {
		return nil, nil
	}
	informer, err := c.GetInformer(ctx, empty.(client.Object))
	if err != nil {
		return nil, err
	}
	found, err := q(informer.(toolscache.SharedIndexInformer).GetIndexer()) // newInformer made it.
	for _, object := range found {
		objects = append(objects, object.(T))
	}
	return objects, err
}

// Owner returns one owner, or nil.
func (c *Cache) Owner(ctx context.Context, key graph.Key) (*Owner, error) {
	if kinds.Preferred(key.GroupKind) == nil {
		return nil, nil
	}
	found, err := find[*Owner](ctx, c, key.GroupKind, named(key))
	if len(found) == 0 || found[0].makesNoMachines {
		return nil, err
	}
	return found[0], nil
}

// Owners lists those in a namespace, or in all for "": control planes first, then by name.
func (c *Cache) Owners(ctx context.Context, namespace string) ([]*Owner, error) {
	return c.owners(ctx, inNamespace(namespace))
}

// OwnersOf returns the owners that refer to a template, in the same order.
func (c *Cache) OwnersOf(ctx context.Context, namespace string, template capi.Ref) ([]*Owner, error) {
	return c.owners(ctx, referringTo(graph.KeyAt(namespace, template)))
}

func (c *Cache) owners(ctx context.Context, q query) (all []*Owner, _ error) {
	for _, kind := range kinds.All() {
		found, err := find[*Owner](ctx, c, kind.GroupKind(), q)
		if err != nil {
			return nil, err
		}
		found = slices.DeleteFunc(found, func(owner *Owner) bool { return owner.makesNoMachines })
		slices.SortFunc(found, func(a, b *Owner) int { return cmp.Compare(a.Name, b.Name) })
		all = append(all, found...)
	}
	return all, nil
}

// Members are the owners that belong to a Cluster, its control plane first.
func (c *Cache) Members(ctx context.Context, cluster *clusterv1.Cluster) ([]*Owner, error) {
	candidates, errCandidates := c.OwnersOf(ctx, cluster.Namespace, capi.ClusterRef(cluster.Name))
	controlPlane, errControlPlane := c.Owner(ctx, graph.KeyAt(cluster.Namespace, cluster.Spec.ControlPlaneRef))
	if err := errors.Join(errCandidates, errControlPlane); err != nil {
		return nil, err
	}
	if controlPlane != nil {
		candidates = append(candidates, controlPlane)
	}
	return membersAmong(ctx, cachedGraph{c}, cluster, candidates, func(o *Owner) (graph.Key, string) { return o.Key(), o.Cluster })
}

// ClusterOf returns an owner's Cluster, or nil.
func (c *Cache) ClusterOf(ctx context.Context, owner *unstructured.Unstructured) (*clusterv1.Cluster, error) {
	return clusterOf(ctx, cachedGraph{c}, owner)
}

// Clusters lists those in a namespace, or in all for "". They must not be changed.
func (c *Cache) Clusters(ctx context.Context, namespace string) ([]*clusterv1.Cluster, error) {
	return find[*clusterv1.Cluster](ctx, c, graph.ClusterKind, inNamespace(namespace))
}
