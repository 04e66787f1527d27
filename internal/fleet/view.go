// Package fleet finds the objects that belong together: an owner's Cluster, a
// template's owners. It does so in the server's cache, or live.
package fleet

import (
	"context"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
)

// View answers questions about a fleet. Cache and Live are the two.
type View interface {
	client.Reader
	// ClusterOf returns an owner's Cluster, or nil.
	ClusterOf(ctx context.Context, owner *unstructured.Unstructured) (*clusterv1.Cluster, error)
	// OwnersOf returns the owners that refer to a template, control planes first.
	OwnersOf(ctx context.Context, namespace string, template capi.Ref) ([]*unstructured.Unstructured, error)
	// ClustersOfClass names the Clusters that use a ClusterClass, in order.
	ClustersOfClass(ctx context.Context, class client.ObjectKey) ([]client.ObjectKey, error)
}

// Live is a View that asks the API server.
type Live struct{ client.Reader }

// ClusterOf implements View.
func (l Live) ClusterOf(ctx context.Context, owner *unstructured.Unstructured) (*clusterv1.Cluster, error) {
	if name := capi.ClusterName(owner); name != "" {
		cluster := &clusterv1.Cluster{}
		if err := l.Get(ctx, client.ObjectKey{Namespace: owner.GetNamespace(), Name: name}, cluster); err != nil {
			return nil, client.IgnoreNotFound(err)
		}
		return cluster, nil
	}
	var clusters clusterv1.ClusterList
	if err := l.List(ctx, &clusters, client.InNamespace(owner.GetNamespace())); err != nil {
		return nil, err
	}
	for i := range clusters.Items {
		if clusters.Items[i].Spec.ControlPlaneRef == capi.RefTo(owner) {
			return &clusters.Items[i], nil
		}
	}
	return nil, nil
}

// OwnersOf implements View.
func (l Live) OwnersOf(ctx context.Context, namespace string, template capi.Ref) ([]*unstructured.Unstructured, error) {
	owners, err := l.Owners(ctx, client.InNamespace(namespace))
	return slices.DeleteFunc(owners, func(owner *unstructured.Unstructured) bool {
		return !slices.Contains(capi.TemplateRefs(owner), template)
	}), err
}

// ClustersOfClass implements View.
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

// Owners lists owners of both kinds, control planes first.
func (l Live) Owners(ctx context.Context, options ...client.ListOption) ([]*unstructured.Unstructured, error) {
	var owners []*unstructured.Unstructured
	for _, kind := range capi.OwnerKinds {
		list := capi.NewList(kind)
		if err := ignoreNoControlPlanes(kind, l.List(ctx, list, options...)); err != nil {
			return nil, err
		}
		for i := range list.Items {
			owners = append(owners, &list.Items[i])
		}
	}
	return owners, nil
}

// ignoreNoControlPlanes is for the error of a list: the kubeadm control plane provider is optional.
func ignoreNoControlPlanes(kind schema.GroupVersionKind, err error) error {
	if kind == capi.KCP && (meta.IsNoMatchError(err) || apierrors.IsNotFound(err)) {
		return nil
	}
	return err
}

// Members returns the owners that belong to a Cluster, its control plane first.
func (l Live) Members(ctx context.Context, cluster *clusterv1.Cluster) ([]*unstructured.Unstructured, error) {
	var members []*unstructured.Unstructured
	if ref := cluster.Spec.ControlPlaneRef; ref.GroupKind() == capi.KCP.GroupKind() {
		if kcp, err := capi.GetRef(ctx, l, cluster.Namespace, ref); err == nil {
			members = append(members, kcp)
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	pools := capi.NewList(capi.MD)
	err := l.List(ctx, pools, client.InNamespace(cluster.Namespace), client.MatchingLabels{clusterv1.ClusterNameLabel: cluster.Name})
	for i := range pools.Items {
		members = append(members, &pools.Items[i])
	}
	return members, err
}
