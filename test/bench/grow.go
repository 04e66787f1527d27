package bench

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/capiguard/capiguard/preflight"
	"github.com/capiguard/capiguard/test/lab"
)

// A fleet is copies of one cluster that came through the API server, and that
// Cluster API and capiguard have finished with. They go straight into etcd:
// admitting each and writing its statuses would take half of the whole run.

// recordsOf returns a subject's objects, once they have settled.
func (b *bench) recordsOf(ctx context.Context, s subject) ([]lab.Record, error) {
	if err := b.settle(ctx); err != nil {
		return nil, err
	}
	records, err := b.Records(ctx)
	return slices.DeleteFunc(records, func(record lab.Record) bool {
		return !bytes.Contains(record.Key, []byte("cluster.x-k8s.io/")) || !bytes.Contains(record.Key, []byte("/"+s+"/shop"))
	}), err
}

var uid = regexp.MustCompile(`("uid":"[-0-9a-f]{24})[0-9a-f]{12}"`)

func copyOf(original []lab.Record, n int) (copies []lab.Record) {
	rename := func(text []byte) []byte { return bytes.ReplaceAll(text, []byte("shop"), fmt.Append(nil, "c", n)) }
	for _, record := range original {
		copies = append(copies, lab.Record{
			Key: rename(record.Key), Value: uid.ReplaceAll(rename(record.Value), fmt.Appendf(nil, `${1}%012x"`, n)),
		})
	}
	return copies
}

// grow adds clusters as fast as the server judges them, and returns when it has admitted all.
func (b *bench) grow(ctx context.Context, original []lab.Record, from, to int) error {
	// ahead is eight seconds of work at the default rate. Many more at once would break the watches.
	const ahead = 50
	before, err := b.owners(ctx, preflight.ReasonAdmitted)
	if err != nil {
		return err
	}
	stored := from
	if err := until(ctx, "the fleet is admitted", 500*time.Millisecond, func(ctx context.Context) (bool, error) {
		now, err := b.owners(ctx, preflight.ReasonAdmitted)
		admitted := from + (now-before)/ownersPerCluster
		for ; err == nil && stored < min(admitted+ahead, to); stored++ {
			err = b.Store(ctx, copyOf(original, stored))
		}
		b.progress.reach(admitted, slices.Max(b.Fleets))
		return admitted >= to, err
	}); err != nil {
		return err
	}
	return b.settle(ctx)
}
