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
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Cache is a View from informers. Its objects are stripped: see Strip. Get and
// List do not serve owners, which it keeps as [Owner].
type Cache struct {
	cache.Cache
	clusters *index[*clusterv1.Cluster]
	// owners holds an *index[*Owner] for each GroupKind that is tracked.
	owners sync.Map
	// others are the further kinds that the consistency rules read.
	others map[schema.GroupKind]untypedIndex
}

// NewCache has c follow what admission reads, apart from owners: see Track.
func NewCache(ctx context.Context, c cache.Cache) (*Cache, error) {
	clusters, err := newIndex(ctx, c, capi.Cluster, &clusterv1.Cluster{}, targetsOf[*clusterv1.Cluster](capi.Cluster))
	others, errs := map[schema.GroupKind]untypedIndex{capi.Cluster.GroupKind(): clusters}, []error{err}
	for kind, object := range map[schema.GroupVersionKind]client.Object{
		capi.ClusterClass: &clusterv1.ClusterClass{}, capi.MachinePool: &clusterv1.MachinePool{},
		capi.HealthCheck: &clusterv1.MachineHealthCheck{}, capi.Quota: &corev1.ResourceQuota{},
	} {
		others[kind.GroupKind()], err = newIndex(ctx, c, kind, object, targetsOf[client.Object](kind))
		errs = append(errs, err)
	}
	for _, object := range []client.Object{
		capi.Metadata(capi.CRD), capi.Metadata(capi.Namespace),
		&admissionv1.ValidatingWebhookConfiguration{}, &admissionv1.MutatingWebhookConfiguration{},
	} {
		_, err := c.GetInformer(ctx, object)
		errs = append(errs, err)
	}
	return &Cache{Cache: c, clusters: clusters, others: others}, errors.Join(errs...)
}

// Track starts to follow a kind of owner. Each event of its informer carries an [*Owner].
func (c *Cache) Track(ctx context.Context, kind *kinds.Kind) error {
	owners, err := newIndex(ctx, c.Cache, kind.GroupVersionKind, capi.New(kind.GroupVersionKind), func(owner *Owner) []capi.Ref {
		return append(slices.Clip(owner.Templates), capi.ClusterRef(owner.Cluster))
	})
	if err == nil {
		c.owners.Store(kind.GroupKind(), owners)
	}
	return err
}

// Untrack stops following a kind whose CRD is gone, or has another version now.
func (c *Cache) Untrack(ctx context.Context, kind *kinds.Kind) error {
	c.owners.Delete(kind.GroupKind())
	return c.RemoveInformer(ctx, capi.New(kind.GroupVersionKind))
}

func (c *Cache) ownerIndex(kind schema.GroupKind) *index[*Owner] {
	stored, _ := c.owners.Load(kind)
	owners, _ := stored.(*index[*Owner])
	return owners
}

// Owner returns one owner, or nil.
func (c *Cache) Owner(ctx context.Context, namespace string, ref capi.Ref) (*Owner, error) {
	owner, err := c.ownerIndex(ref.GroupKind()).get(ctx, client.ObjectKey{Namespace: namespace, Name: ref.Name})
	if owner == nil || owner.makesNoMachines {
		return nil, err
	}
	return owner, nil
}

// Owners lists those in a namespace, or in all for "": control planes first, then by name.
func (c *Cache) Owners(ctx context.Context, namespace string) ([]*Owner, error) {
	return c.ofEveryKind(func(owners *index[*Owner]) ([]*Owner, error) { return owners.in(ctx, namespace) })
}

// OwnersOf implements View.
func (c *Cache) OwnersOf(ctx context.Context, namespace string, template capi.Ref) ([]*Owner, error) {
	return c.ofEveryKind(func(owners *index[*Owner]) ([]*Owner, error) { return owners.referringTo(ctx, namespace, template) })
}

func (c *Cache) ofEveryKind(find func(*index[*Owner]) ([]*Owner, error)) (all []*Owner, _ error) {
	for _, kind := range kinds.All() {
		found, err := find(c.ownerIndex(kind.GroupKind()))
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
	controlPlane, errControlPlane := c.Owner(ctx, cluster.Namespace, cluster.Spec.ControlPlaneRef)
	if err := errors.Join(errCandidates, errControlPlane); err != nil {
		return nil, err
	}
	if controlPlane != nil {
		candidates = append(candidates, controlPlane)
	}
	return membersAmong(ctx, c, cluster, candidates, (*Owner).claim)
}

// ClusterOf implements View.
func (c *Cache) ClusterOf(ctx context.Context, owner *unstructured.Unstructured) (*clusterv1.Cluster, error) {
	cluster, err := claimOf(owner).clusterIn(ctx, c)
	return cluster.DeepCopy(), err
}

func (c *Cache) cluster(ctx context.Context, key client.ObjectKey) (*clusterv1.Cluster, error) {
	return c.clusters.get(ctx, key)
}

func (c *Cache) clustersWithControlPlane(ctx context.Context, namespace string, controlPlane capi.Ref) ([]*clusterv1.Cluster, error) {
	return c.clusters.referringTo(ctx, namespace, controlPlane)
}

// ClustersIn lists those of a namespace. They must not be changed.
func (c *Cache) ClustersIn(ctx context.Context, namespace string) ([]*clusterv1.Cluster, error) {
	return c.clusters.in(ctx, namespace)
}

// ClustersOfClass implements View. A class is seldom edited, so it needs no index.
func (c *Cache) ClustersOfClass(ctx context.Context, class client.ObjectKey) ([]client.ObjectKey, error) {
	return Live{Reader: c}.ClustersOfClass(ctx, class)
}
