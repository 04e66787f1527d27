package bench

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/tombstone"
	"github.com/capiguard/capiguard/test/lab"
)

// doomedCluster is the least that Cluster API admits: to judge more parts would take far longer than to delete them.
const doomedCluster = `---
{apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSCluster, metadata: {name: shop}, spec: {region: eu-west-1}}
---
{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {name: shop},
  spec: {paused: true, infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AWSCluster, name: shop}}}`

// deletions watches the server's memory and the number of tombstones while Clusters are deleted.
func (b *bench) deletions(ctx context.Context) error {
	const inFlight = 8
	// A fifth more than the largest fleet passes the limit on tombstones.
	clusters := slices.Max(b.Fleets) * 6 / 5
	deletions, err := b.storeDoomed(ctx, clusters)
	if err != nil {
		return err
	}
	before, errMemory := resident(ctx, b.Server.Process)
	writtenBefore, err := b.tombstonesWritten(ctx)
	if err := errors.Join(errMemory, err); err != nil {
		return err
	}

	var took sample
	var peak, written float64
	var kept, mostKept int
	limit := tombstone.DefaultLimits.PerNamespace
	group, ctx := errgroup.WithContext(ctx)
	deleted := make(chan struct{})
	group.Go(func() error {
		defer close(deleted)
		return took.take(ctx, 1, atMost(inFlight, deletions))
	})
	group.Go(func() error {
		return until(ctx, "the tombstones are written, and are within their limit", 2*time.Second, func(ctx context.Context) (bool, error) {
			earlier, list := written, capi.MetadataList(tombstone.Kind)
			memory, errMemory := resident(ctx, b.Server.Process)
			now, errWritten := b.tombstonesWritten(ctx)
			err := errors.Join(errMemory, errWritten, b.Client.List(ctx, list, client.InNamespace(doomed)))
			peak, written, kept = max(peak, memory), now-writtenBefore, len(list.Items)
			mostKept = max(mostKept, kept)
			b.progress.reach(int(written), len(deletions))
			select {
			case <-deleted:
				return written > 0 && written == earlier && kept <= limit, err
			default:
				return false, err
			}
		})
	})
	if err := group.Wait(); err != nil {
		return err
	}
	b.report.Rows = append(b.report.Rows, Row{
		Work: fmt.Sprintf("Memory while %d Clusters are deleted, at its peak", clusters), Beside: "Just before",
		Ours: fmt.Sprintf("%.0f MiB", peak), Theirs: fmt.Sprintf("%.0f MiB", before),
		Ratio: peak / before, Rounds: []float64{peak / before}, Goal: 1.5,
	})
	b.report.note("%d deletions in %s wrote %.0f tombstones. There were %d at most, and %d are left, where the limit is %d.",
		len(deletions), brief(took[0]), written, mostKept, kept, limit)
	return nil
}

func (b *bench) tombstonesWritten(ctx context.Context) (float64, error) {
	return b.APIServerMetric(ctx, "apiserver_request_total{", `resource="`+tombstone.Resource+`"`, `verb="POST"`, `code="201"`)
}

// storeDoomed puts Clusters straight into etcd, and returns the deletion of each.
func (b *bench) storeDoomed(ctx context.Context, clusters int) (deletions []work, _ error) {
	if err := b.createNamespace(ctx, doomed); err != nil {
		return nil, err
	}
	objects, err := lab.Decode([]byte(doomedCluster))
	if err != nil {
		return nil, err
	}
	for _, object := range objects {
		object.SetNamespace(string(doomed))
		if err := b.Client.Create(ctx, object); err != nil {
			return nil, err
		}
	}
	original, err := b.recordsOf(ctx, doomed)
	if err != nil {
		return nil, err
	}
	for n := range clusters {
		if err := b.Store(ctx, copyOf(original, n)); err != nil {
			return nil, err
		}
		deletions = append(deletions, func(ctx context.Context) error {
			// A warning that the deletion is not recorded shows in the count of tombstones.
			r, err := send(ctx, b.admin, http.MethodDelete, fmt.Sprintf("%s/c%d", b.url(doomed, capi.Cluster), n), nil)
			if err == nil && r.status != http.StatusOK {
				err = fmt.Errorf("deleting Cluster c%d: %d %.2000s", n, r.status, r.body)
			}
			return err
		})
	}
	return deletions, b.settle(ctx)
}
