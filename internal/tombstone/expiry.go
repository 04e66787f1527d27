package tombstone

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/capiguard/capiguard/internal/capi"
)

// Limits say when a tombstone expires.
type Limits struct {
	Age time.Duration
	// PerNamespace is how many a namespace keeps of Clusters, and how many of other objects. With 0, none is written.
	PerNamespace int
}

// DefaultLimits are those of the server's flags.
var DefaultLimits = Limits{Age: 30 * 24 * time.Hour, PerNamespace: 1000}

// namespacesInAll is how many namespaces can each have their fill.
const namespacesInAll = 10

// expired picks the tombstones that are too old or too many. Those of Clusters are counted apart from the rest.
// So a Cluster's many parts cannot push out its own tombstone, nor many Clusters those that an undo needs.
func (l Limits) expired(all []metav1.PartialObjectMetadata, now time.Time) (expired []metav1.PartialObjectMetadata) {
	slices.SortFunc(all, func(a, b metav1.PartialObjectMetadata) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.UID, b.UID))
	})
	type allowance struct {
		namespace  string
		ofClusters bool
	}
	kept := map[allowance]int{}
	for _, t := range all {
		isCluster := t.Labels[kindLabel] == capi.Cluster.Kind
		own, shared := allowance{t.Namespace, isCluster}, allowance{metav1.NamespaceAll, isCluster}
		if now.Sub(t.CreationTimestamp.Time) > l.Age || kept[own] >= l.PerNamespace || kept[shared] >= namespacesInAll*l.PerNamespace {
			expired = append(expired, t)
			continue
		}
		kept[own]++
		kept[shared]++
	}
	return expired
}

// sweepUntilDone sweeps hourly, and a little after a write, which gives a burst of them one sweep.
func (k *Keeper) sweepUntilDone(ctx context.Context) {
	const shortestPause = 10 * time.Second
	afterWrite, next := shortestPause, time.NewTimer(time.Minute)
	for wrote := k.wrote; ; {
		select {
		case <-ctx.Done():
			return
		case <-wrote:
			wrote = nil
			next.Reset(afterWrite)
		case <-next.C:
			wrote = k.wrote
			next.Reset(time.Hour)
			began := time.Now()
			err := k.sweep(ctx)
			// The API server reads every tombstone for a sweep, and must not spend much of its time on that.
			afterWrite = min(max(shortestPause, 10*time.Since(began)), 5*time.Minute)
			if err != nil && !meta.IsNoMatchError(err) && !apierrors.IsNotFound(err) && ctx.Err() == nil {
				log.Log.Error(err, "Could not remove the tombstones that have expired")
				next.Reset(time.Minute)
			}
		}
	}
}

// sweep holds only the names of all tombstones, and never their content.
func (k *Keeper) sweep(ctx context.Context) error {
	var all []metav1.PartialObjectMetadata
	for next, more := "", true; more; more = next != "" {
		page := capi.MetadataList(Kind)
		if err := k.client.List(ctx, page, client.Limit(500), client.Continue(next)); err != nil {
			return err
		}
		for _, t := range page.Items {
			t.ManagedFields = nil
			all = append(all, t)
		}
		next = page.Continue
	}
	var deletions errgroup.Group
	deletions.SetLimit(writers)
	for _, t := range k.limits.expired(all, time.Now()) {
		t.SetGroupVersionKind(Kind)
		deletions.Go(func() error { return client.IgnoreNotFound(k.client.Delete(ctx, &t)) })
	}
	return deletions.Wait()
}
