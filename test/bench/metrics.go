package bench

import (
	"context"
	"errors"
	"time"
)

func (b *bench) metric(ctx context.Context, parts ...string) (float64, error) {
	return b.Metric(ctx, b.Server, parts...)
}

// owners counts those whose MachinesAdmissible has a reason.
func (b *bench) owners(ctx context.Context, reason string) (int, error) {
	pools, errPools := b.metric(ctx, "capiguard_conditions{", `reason="`+reason+`"`, `kind="MachineDeployment"`)
	controlPlanes, err := b.metric(ctx, "capiguard_conditions{", `reason="`+reason+`"`, `kind="KubeadmControlPlane"`)
	return int(pools + controlPlanes), errors.Join(errPools, err)
}

// meterCPU returns a function that tells the server's use of the processor from now until then, in millicores.
func (b *bench) meterCPU(ctx context.Context) func() (float64, error) {
	const seconds = "process_cpu_seconds_total "
	start := time.Now()
	before, errBefore := b.metric(ctx, seconds)
	return func() (float64, error) {
		after, err := b.metric(ctx, seconds)
		return 1000 * (after - before) / time.Since(start).Seconds(), errors.Join(errBefore, err)
	}
}

// settle waits until our controllers have had nothing to do for longer than they delay work.
func (b *bench) settle(ctx context.Context) error {
	const period, quiet = 250 * time.Millisecond, 5
	idle := 0
	return until(ctx, "our controllers are idle", period, func(ctx context.Context) (bool, error) {
		queued, err := b.metric(ctx, "workqueue_depth{")
		if idle++; queued > 0 {
			idle = 0
		}
		return idle > quiet, err
	})
}
