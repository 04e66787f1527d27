package fleet

import (
	"context"
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Live asks the API server.
type Live struct {
	client.Reader
	// Unlisted, if set, is told of each kind that is left out for lack of a right. Only
	// MachineSets and other providers' control planes are. For any other kind that is an error.
	Unlisted func(kind *kinds.Kind, err error)
}

// ClusterOf returns an owner's Cluster, or nil.
func (l Live) ClusterOf(ctx context.Context, owner *unstructured.Unstructured) (*clusterv1.Cluster, error) {
	return clusterOf(ctx, liveGraph{l}, owner)
}

// pageSize bounds the memory of a search in a crowded namespace: a decoded owner takes some 50 KiB.
const pageSize = 200

// OwnersOf returns the owners that refer to a template. The API server cannot select by reference, so it reads the whole namespace.
func (l Live) OwnersOf(ctx context.Context, namespace string, template capi.Ref) (owners []*Owner, _ error) {
	for _, kind := range kinds.All() {
		for next, more := "", true; more; more = next != "" {
			page := capi.NewList(kind.GroupVersionKind)
			err := l.List(ctx, page, client.InNamespace(namespace), client.Limit(pageSize), client.Continue(next))
			if l.ignoreOptional(kind, err) != nil {
				return nil, err
			}
			for i := range page.Items {
				if slices.Contains(capi.TemplateRefs(&page.Items[i]), template) {
					owners = append(owners, NewOwner(&page.Items[i]))
				}
			}
			next = page.GetContinue()
		}
	}
	return owners, nil
}

// ClustersOfClass names the Clusters that use a ClusterClass, in order.
func (l Live) ClustersOfClass(ctx context.Context, class client.ObjectKey) ([]client.ObjectKey, error) {
	var clusters clusterv1.ClusterList
	err := l.List(ctx, &clusters, client.UnsafeDisableDeepCopy)
	var users []client.ObjectKey
	for i := range clusters.Items {
		if cluster := &clusters.Items[i]; cluster.Spec.Topology.IsDefined() && cluster.GetClassKey() == class {
			users = append(users, client.ObjectKeyFromObject(cluster))
		}
	}
	slices.SortFunc(users, func(a, b client.ObjectKey) int { return strings.Compare(a.String(), b.String()) })
	return users, err
}

// Owners lists the owners of every kind, control planes first.
func (l Live) Owners(ctx context.Context, options ...client.ListOption) (owners []*unstructured.Unstructured, _ error) {
	for _, kind := range kinds.All() {
		found, err := l.ownersOfKind(ctx, kind, options...)
		if err != nil {
			return nil, err
		}
		owners = append(owners, found...)
	}
	return owners, nil
}

func (l Live) ownersOfKind(ctx context.Context, kind *kinds.Kind, options ...client.ListOption) ([]*unstructured.Unstructured, error) {
	listed, err := liveGraph{l}.list(ctx, kind.GroupKind(), options...)
	owners := slices.DeleteFunc(listed, func(object *unstructured.Unstructured) bool { return capi.KindOf(object) == nil })
	return owners, l.ignoreOptional(kind, err)
}

func (l Live) ignoreOptional(kind *kinds.Kind, err error) error {
	if !apierrors.IsForbidden(err) || kind.PartOf == nil && !kind.FollowsContract() {
		return ignoreAbsence(err) // A management cluster need not have every kind that we know.
	}
	if l.Unlisted != nil {
		l.Unlisted(kind, err)
	}
	return nil
}

// Members returns the owners that belong to a Cluster, its control plane first.
func (l Live) Members(ctx context.Context, cluster *clusterv1.Cluster) ([]*unstructured.Unstructured, error) {
	var candidates []*unstructured.Unstructured
	if ref := cluster.Spec.ControlPlaneRef; kinds.Preferred(ref.GroupKind()) != nil {
		if controlPlane, err := capi.GetRef(ctx, l, cluster.Namespace, ref); err == nil && capi.KindOf(controlPlane) != nil {
			candidates = append(candidates, controlPlane)
		} else if l.ignoreOptional(kinds.Preferred(ref.GroupKind()), err) != nil {
			return nil, err
		}
	}
	// Cluster API puts this label on a pool when it is written, and on a control plane when it adopts it.
	inCluster := client.MatchingLabels{clusterv1.ClusterNameLabel: cluster.Name}
	for _, kind := range kinds.All() {
		if kind.FollowsContract() && kind.GroupKind() != cluster.Spec.ControlPlaneRef.GroupKind() {
			continue
		}
		labelled, err := l.ownersOfKind(ctx, kind, client.InNamespace(cluster.Namespace), inCluster)
		// Without the right to list control planes, only one that the Cluster has given up is missed.
		if err != nil && (kind.Role != kinds.ControlPlane || !apierrors.IsForbidden(err)) {
			return nil, err
		}
		candidates = append(candidates, labelled...)
	}
	return membersAmong(ctx, liveGraph{l}, cluster, candidates, claimOf)
}

// DiscoverControlPlanes adds every provider's control plane that is served to the known kinds.
// It needs no right: without that to read CRDs, it takes the version that the API server prefers.
func DiscoverControlPlanes(ctx context.Context, served discovery.DiscoveryInterface, reader client.Reader) error {
	groups, err := served.ServerGroups()
	if err != nil {
		return err
	}
	i := slices.IndexFunc(groups.Groups, func(group metav1.APIGroup) bool { return group.Name == kinds.ControlPlaneGroup })
	if i < 0 {
		return nil
	}
	for _, version := range groups.Groups[i].Versions {
		resources, err := served.ServerResourcesForGroupVersion(version.GroupVersion)
		if err != nil {
			continue // A version that is going away.
		}
		for _, resource := range resources.APIResources {
			kind := kinds.ControlPlaneByContract(schema.FromAPIVersionAndKind(version.GroupVersion, resource.Kind))
			if kind == nil || strings.Contains(resource.Name, "/") || kinds.Preferred(kind.GroupKind()) != nil {
				continue
			}
			if used, err := capi.ContractKind(ctx, reader, kind.GroupKind()); err == nil {
				kind.GroupVersionKind = used
			} else if errors.Is(err, capi.ErrNotInstalled) {
				continue
			}
			kind.Resource = resource.Name
			kinds.Add(*kind)
		}
	}
	return nil
}
