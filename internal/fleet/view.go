// Package fleet finds the objects that belong together: an owner's Cluster, a
// Cluster's members, a template's owners. One rule serves the server's cache,
// the API server and files.
package fleet

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
)

// CachedView is a View that also serves the consistency rules. [Cache] implements it.
type CachedView interface {
	View
	Objects(live client.Reader) graph.Reader
	FreshObjects(live client.Reader, maxReads int) graph.Reader
}

// View answers questions about a fleet. [Cache] and [Live] implement it.
type View interface {
	client.Reader
	// ClusterOf returns an owner's Cluster, or nil.
	ClusterOf(ctx context.Context, owner *unstructured.Unstructured) (*clusterv1.Cluster, error)
	// OwnersOf returns the owners that refer to a template: control planes first, then by name.
	OwnersOf(ctx context.Context, namespace string, template capi.Ref) ([]*Owner, error)
	// ClustersOfClass names the Clusters that use a ClusterClass, in order.
	ClustersOfClass(ctx context.Context, class client.ObjectKey) ([]client.ObjectKey, error)
}
