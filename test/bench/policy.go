package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/capiguard/capiguard/preflight"
	"github.com/capiguard/capiguard/test/lab"
)

const denyTheFleet = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: bench}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %s}}
    resourceRules: [{apiGroups: ["*"], apiVersions: ["*"], operations: [CREATE], resources: [awsmachines]}]
  validations: [{expression: "false"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: bench}
spec: {policyName: bench, validationActions: [Deny]}
`

// policy denies every machine of the fleet, and times admission while the conditions follow.
func (b *bench) policy(ctx context.Context) error {
	denied := func(ctx context.Context) (int, error) { return b.owners(ctx, preflight.ReasonInfrastructureDenied) }
	before, errBefore := denied(ctx)
	objects, err := lab.Decode(fmt.Appendf(nil, denyTheFleet, crowded))
	if err := errors.Join(err, errBefore); err != nil {
		return err
	}
	for _, object := range objects {
		if err := b.Client.Create(ctx, object); err != nil {
			return err
		}
	}

	start, owners := time.Now(), ownersPerCluster*slices.Max(b.Fleets)
	cpu := b.meterCPU(ctx)
	write := b.patching(timed, "workers", "&dryRun=All", relabel)
	var writes sample
	if err := until(ctx, "every owner is denied", 500*time.Millisecond, func(ctx context.Context) (bool, error) {
		now, err := denied(ctx)
		b.progress.reach(now-before, owners)
		return now-before >= owners, errors.Join(err, writes.take(ctx, 2, write))
	}); err != nil {
		return err
	}
	took := time.Since(start)
	used, errCPU := cpu()
	memory, errMemory := resident(ctx, b.Server.Process)
	b.report.note("A policy that denies all %d owners showed in the last of their conditions after %s. Meanwhile the server used %.0fm of CPU, and %d probed writes took %s at the median and %s at p99. It ended with %.0f MiB.",
		owners, brief(took), used, len(writes), brief(quantile(writes, .5)), brief(quantile(writes, .99)), memory)
	return errors.Join(errCPU, errMemory, b.Client.Delete(ctx, objects[1]), b.Client.Delete(ctx, objects[0]))
}
