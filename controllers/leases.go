package controllers

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/kinds"
)

// leaseWatch follows the Leases of Cluster API's managers. One expires with no
// event at all, so it looks at them by the clock.
type leaseWatch struct {
	client  coordinationclient.CoordinationV1Interface
	now     func() time.Time
	expired atomic.Pointer[[]string]
}

// start returns once the Leases have been read, or have had time to be. It
// calls changed whenever the set of those that have expired does.
func (w *leaseWatch) start(ctx context.Context, changed func()) {
	var informers []toolscache.SharedInformer
	for _, name := range kinds.Leases(slices.Concat(kinds.Builtin(), kinds.KnownControlPlanes())) {
		byName := fields.OneTermEqualSelector("metadata.name", name)
		named := toolscache.NewListWatchFromClient(w.client.RESTClient(), "leases", metav1.NamespaceAll, byName)
		informer := toolscache.NewSharedInformer(named, &coordinationv1.Lease{}, 0)
		informers = append(informers, informer)
		go informer.RunWithContext(ctx)
	}
	patience, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for _, informer := range informers {
		toolscache.WaitForCacheSync(patience.Done(), informer.HasSynced)
	}

	w.expired.Store(new([]string))
	look := func(ctx context.Context) {
		var leases []coordinationv1.Lease
		for _, informer := range informers {
			for _, lease := range informer.GetStore().List() {
				leases = append(leases, *lease.(*coordinationv1.Lease))
			}
		}
		known := *w.expired.Load()
		expired := slices.DeleteFunc(convergence.ExpiredLeases(leases, w.now()), func(name string) bool {
			return !slices.Contains(known, name) && !w.confirm(ctx, name)
		})
		if !slices.Equal(expired, known) {
			w.expired.Store(&expired)
			changed()
		}
	}
	look(ctx)
	go wait.UntilWithContext(ctx, look, 500*time.Millisecond)
}

// confirm asks the API server, since it may be our own watch that has fallen behind.
func (w *leaseWatch) confirm(ctx context.Context, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	live, err := w.client.Leases(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + name})
	return err == nil && len(convergence.ExpiredLeases(live.Items, w.now())) > 0
}
