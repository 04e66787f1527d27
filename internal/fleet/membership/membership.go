// Package membership has the one rule for an owner's Cluster. It reads nothing
// itself, so the consistency rules share it with the cache, the API server and files.
package membership

import (
	"cmp"
	"math"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ClusterOf follows Cluster API's controllers. Claimed is the Cluster that the owner
// names (see capi.ClusterName), and counts whatever else refers to the owner. A control
// plane that names none has not been adopted: it belongs to the [First] Cluster that refers to it.
func ClusterOf[C metav1.Object](claimed string, get func(name string) (C, error), referrers func() ([]C, error)) (C, error) {
	if claimed != "" {
		return get(claimed)
	}
	clusters, err := referrers()
	return First(clusters), err
}

// First is the Cluster that Cluster API reconciles before the others: the oldest, and of equals
// the first by name. One that is not created yet comes last. With no Clusters it is nil.
func First[C metav1.Object](clusters []C) (first C) {
	if len(clusters) == 0 {
		return first
	}
	created := func(cluster C) int64 {
		if at := cluster.GetCreationTimestamp(); !at.IsZero() {
			return at.Unix()
		}
		return math.MaxInt64
	}
	return slices.MinFunc(clusters, func(a, b C) int {
		return cmp.Or(cmp.Compare(created(a), created(b)), cmp.Compare(a.GetName(), b.GetName()))
	})
}
