package fleet

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
)

// Namespace is the kind whose labels can soften a refusal.
var Namespace = corev1.SchemeGroupVersion.WithKind("Namespace")

// Cache is a View from informers. Its objects are stripped: see Strip. Get and
// List do not serve owners, which it keeps as [Owner].
type Cache struct {
	cache.Cache
	clusters *index[*clusterv1.Cluster]
	// owners holds nil for a kind that is not tracked.
	owners map[schema.GroupVersionKind]*atomic.Pointer[index[*Owner]]
}

// NewCache has c follow what admission reads, apart from owners: see Track.
func NewCache(ctx context.Context, c cache.Cache) (*Cache, error) {
	clusters, err := newIndex(ctx, c, &clusterv1.Cluster{}, func(cluster *clusterv1.Cluster) []capi.Ref {
		return []capi.Ref{cluster.Spec.ControlPlaneRef}
	})
	errs := []error{err}
	for _, object := range []client.Object{
		capi.Metadata(capi.CRD), capi.Metadata(Namespace),
		&admissionv1.ValidatingWebhookConfiguration{}, &admissionv1.MutatingWebhookConfiguration{},
	} {
		_, err := c.GetInformer(ctx, object)
		errs = append(errs, err)
	}
	return &Cache{Cache: c, clusters: clusters, owners: map[schema.GroupVersionKind]*atomic.Pointer[index[*Owner]]{capi.KCP: {}, capi.MD: {}}}, errors.Join(errs...)
}

// Track starts to follow a kind of owner.
func (c *Cache) Track(ctx context.Context, kind schema.GroupVersionKind) error {
	owners, err := newIndex(ctx, c.Cache, Watched(kind), func(owner *Owner) []capi.Ref {
		if kind == capi.KCP {
			return owner.Templates // It is the Cluster that names its control plane.
		}
		return append(slices.Clip(owner.Templates), clusterRef(owner.Cluster))
	})
	if err == nil {
		c.owners[kind].Store(owners)
	}
	return err
}

// Owner returns one owner, or nil.
func (c *Cache) Owner(ctx context.Context, kind schema.GroupVersionKind, key client.ObjectKey) (*Owner, error) {
	if owners := c.owners[kind].Load(); owners != nil {
		return owners.get(ctx, key)
	}
	return nil, nil
}

// Owners lists those in a namespace, or in all for "": control planes first, then by name.
func (c *Cache) Owners(ctx context.Context, namespace string) ([]*Owner, error) {
	return c.gather(func(owners *index[*Owner]) ([]*Owner, error) { return owners.in(ctx, namespace) })
}

// Referrers are the owners that refer to a template, in the same order.
func (c *Cache) Referrers(ctx context.Context, namespace string, template capi.Ref) ([]*Owner, error) {
	return c.gather(func(owners *index[*Owner]) ([]*Owner, error) { return owners.referringTo(ctx, namespace, template) })
}

func (c *Cache) gather(find func(*index[*Owner]) ([]*Owner, error)) (gathered []*Owner, _ error) {
	for _, kind := range capi.OwnerKinds {
		if owners := c.owners[kind].Load(); owners != nil {
			found, err := find(owners)
			if err != nil {
				return nil, err
			}
			slices.SortFunc(found, func(a, b *Owner) int { return cmp.Compare(a.Name, b.Name) })
			gathered = append(gathered, found...)
		}
	}
	return gathered, nil
}

// Members are the owners that belong to a Cluster, its control plane first.
func (c *Cache) Members(ctx context.Context, cluster *clusterv1.Cluster) ([]*Owner, error) {
	pools, err := c.Referrers(ctx, cluster.Namespace, clusterRef(cluster.Name))
	ref := cluster.Spec.ControlPlaneRef
	if err != nil || ref.GroupKind() != capi.KCP.GroupKind() {
		return pools, err
	}
	kcp, err := c.Owner(ctx, capi.KCP, client.ObjectKey{Namespace: cluster.Namespace, Name: ref.Name})
	if kcp == nil {
		return pools, err
	}
	return slices.Insert(pools, 0, kcp), nil
}

// ClusterOf implements View.
func (c *Cache) ClusterOf(ctx context.Context, owner *unstructured.Unstructured) (*clusterv1.Cluster, error) {
	return c.cluster(ctx, owner.GetNamespace(), capi.ClusterName(owner), capi.RefTo(owner))
}

// ClusterOfCached is ClusterOf for an owner from the cache.
func (c *Cache) ClusterOfCached(ctx context.Context, owner *Owner) (*clusterv1.Cluster, error) {
	return c.cluster(ctx, owner.Namespace, owner.Cluster, capi.Ref{APIGroup: owner.GroupVersionKind().Group, Kind: owner.Kind, Name: owner.Name})
}

// cluster is the one of that name or, with no name, the one that has that control plane.
func (c *Cache) cluster(ctx context.Context, namespace, name string, controlPlane capi.Ref) (*clusterv1.Cluster, error) {
	if name != "" {
		cluster, err := c.clusters.get(ctx, client.ObjectKey{Namespace: namespace, Name: name})
		return cluster.DeepCopy(), err
	}
	clusters, err := c.clusters.referringTo(ctx, namespace, controlPlane)
	if len(clusters) == 0 {
		return nil, err
	}
	return clusters[0].DeepCopy(), nil
}

// OwnersOf implements View.
func (c *Cache) OwnersOf(ctx context.Context, namespace string, template capi.Ref) ([]*unstructured.Unstructured, error) {
	referrers, err := c.Referrers(ctx, namespace, template)
	if err != nil {
		return nil, err
	}
	owners := make([]*unstructured.Unstructured, len(referrers))
	for i, referrer := range referrers {
		if owners[i], err = referrer.Untyped(); err != nil {
			return nil, err
		}
	}
	return owners, nil
}

// ClustersOfClass implements View. A class is seldom edited, so it needs no index.
func (c *Cache) ClustersOfClass(ctx context.Context, class client.ObjectKey) ([]client.ObjectKey, error) {
	return Live{Reader: c}.ClustersOfClass(ctx, class)
}
