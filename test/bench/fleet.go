package bench

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/test/lab"
	"github.com/capiguard/capiguard/test/lab/proc"
)

// fleet grows a fleet, and measures it at each size and then at rest.
func (b *bench) fleet(ctx context.Context) error {
	if err := errors.Join(b.createSubject(ctx, crowded), b.createSubject(ctx, alone)); err != nil {
		return err
	}
	var empty Size
	if err := b.memory(ctx, &empty); err != nil {
		return err
	}
	b.report.note("Before it has a fleet, the server holds %.0f MiB.", empty.Memory)
	if err := b.addMachines(ctx, crowded); err != nil {
		return err
	}
	original, err := b.recordsOf(ctx, crowded)
	if err != nil {
		return err
	}
	clusters := 1
	for _, want := range b.Fleets {
		b.progress.doing(fmt.Sprintf("fleet of %d", want))
		if err := b.grow(ctx, original, clusters, want); err != nil {
			return err
		}
		clusters = want
		size := Size{Clusters: clusters}
		if err := errors.Join(b.memory(ctx, &size), b.latency(ctx, &size), b.startUp(ctx, &size)); err != nil {
			return err
		}
		b.report.Sizes = append(b.report.Sizes, size)
	}
	return b.rest(ctx, clusters)
}

func (b *bench) memory(ctx context.Context, size *Size) error {
	var errOurs, errTheirs error
	size.Memory, errOurs = resident(ctx, b.Server.Process)
	size.CAPIMemory, errTheirs = resident(ctx, b.Process(lab.CoreManager))
	return errors.Join(errOurs, errTheirs)
}

// resident is in MiB.
func resident(ctx context.Context, process *proc.Process) (float64, error) {
	output, err := exec.CommandContext(ctx, "ps", "-o", "rss=", "-p", strconv.Itoa(process.PID())).Output()
	if err != nil {
		return 0, fmt.Errorf("ps: %w", err)
	}
	kib, err := strconv.ParseFloat(strings.TrimSpace(string(output)), 64)
	return kib / 1024, err
}

// latency times dry runs, which cost what real writes do and wake no controller.
func (b *bench) latency(ctx context.Context, size *Size) error {
	name := fmt.Sprint("waiting-", size.Clusters)
	waiting, err := b.poolOn(name, name)
	if err != nil {
		return err
	}
	var sound, refused []work
	for _, s := range []subject{alone, crowded} {
		if err := expect(b.admin, http.MethodPost, b.url(s, poolKind), waiting, http.StatusCreated, "")(ctx); err != nil {
			return err
		}
		sound = append(sound, b.patching(s, "workers", "&dryRun=All", relabel))
		refused = append(refused,
			expect(b.admin, http.MethodPost, b.url(s, awsMachineTemplate)+"?dryRun=All", deniedTemplate(name), http.StatusForbidden, denial))
	}
	md := alone.pool("workers")
	if err := b.Client.Get(ctx, client.ObjectKeyFromObject(md), md); err != nil {
		return err
	}
	bare, _, err := b.bareProbes(ctx, alone, md)
	if err != nil {
		return err
	}
	took, err := alternate(ctx, 2*b.Rounds, bare, sound[0], refused[0], sound[1], refused[1])
	if err != nil {
		return err
	}
	size.Bare, size.Alone, size.Crowded = took[0], Latency{took[1], took[2]}, Latency{took[3], took[4]}
	for _, s := range []subject{alone, crowded} {
		if err := expect(b.admin, http.MethodDelete, b.url(s, poolKind)+"/"+name, nil, http.StatusOK, "")(ctx); err != nil {
			return err
		}
	}
	return nil
}

// startUp times further replicas, each from its start until it is ready.
func (b *bench) startUp(ctx context.Context, size *Size) error {
	replica, err := b.NewReplica(lab.Capiguard + "-bench")
	if err != nil {
		return err
	}
	for range min(b.Rounds, 5) {
		errStart := size.startUps.take(ctx, 1, replica.Start)
		memory, errMemory := resident(ctx, replica.Process)
		replica.Kill()
		if err := errors.Join(errStart, errMemory); err != nil {
			return err
		}
		size.StartMemory = max(size.StartMemory, memory)
	}
	size.StartUp = quantile(size.startUps, .5)
	return nil
}

// rest watches a fleet that nobody touches.
func (b *bench) rest(ctx context.Context, clusters int) error {
	counts := func() (writes, probes float64, err error) {
		writes, errWrites := b.metric(ctx, "rest_client_requests_total{", `method="PATCH"`)
		probes, errProbes := b.metric(ctx, "capiguard_verdicts_total{")
		return writes, probes, errors.Join(errWrites, errProbes)
	}
	if err := b.settle(ctx); err != nil {
		return err
	}
	writes, probes, err := counts()
	if err != nil {
		return err
	}
	cpu := b.meterCPU(ctx)
	const looks = 10
	row := Row{Work: fmt.Sprintf("Memory at %d clusters", clusters), Beside: "CAPI's core manager", Goal: .35}
	var ours, theirs []float64
	for ticker := time.Tick(b.Rest / looks); len(ours) < looks; <-ticker {
		var now Size
		if err := b.memory(ctx, &now); err != nil {
			return err
		}
		ours, theirs, row.Rounds = append(ours, now.Memory), append(theirs, now.CAPIMemory), append(row.Rounds, now.Memory/now.CAPIMemory)
	}
	row.Ours, row.Theirs = fmt.Sprintf("%.0f MiB", quantile(ours, .5)), fmt.Sprintf("%.0f MiB", quantile(theirs, .5))
	row.Ratio = quantile(ours, .5) / quantile(theirs, .5)
	b.report.Rows = append(b.report.Rows, row)

	used, errCPU := cpu()
	writesAfter, probesAfter, err := counts()
	b.report.note("At rest for %s, %d clusters caused %.0f writes and %.0f probes, and the server used %.0fm of CPU.",
		b.Rest, clusters, writesAfter-writes, probesAfter-probes, used)
	return errors.Join(errCPU, err)
}
