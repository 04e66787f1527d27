package bench

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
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
	bare, errBare := b.bareFollowing(ctx)
	objects, err := lab.Decode(fmt.Appendf(nil, denyTheFleet, crowded))
	if err := errors.Join(err, errBefore, errBare); err != nil {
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
	if err := until(ctx, "every owner is denied", time.Second, func(ctx context.Context) (bool, error) {
		now, err := denied(ctx)
		b.progress.reach(now-before, owners)
		return now-before >= owners, errors.Join(err, writes.take(ctx, 1, write))
	}); err != nil {
		return err
	}
	took := time.Since(start)
	var c comparison
	c.add(sample{took}, bare)
	b.report.Rows = append(b.report.Rows,
		c.row(fmt.Sprintf("A new policy on AWSMachines, until the last of %d conditions", owners),
			"One dry run and one status write for each owner, from a bare client", .5, 1.5))
	used, errCPU := cpu()
	memory, errMemory := resident(ctx, b.Server.Process)
	b.report.note("A policy that denies all %d owners showed in the last of their conditions after %s. Meanwhile the server used "+
		"%.0fm of CPU, and %d probed writes took %s at the median and %s at p99. It ended with %.0f MiB.",
		owners, brief(took), used, len(writes), brief(quantile(writes, .5)), brief(quantile(writes, .99)), memory)
	return errors.Join(errCPU, errMemory, b.Client.Delete(ctx, objects[1]), b.Client.Delete(ctx, objects[0]))
}

// bareInFlight is as many owners as our controller judges at once.
const bareInFlight = 8

// bareFollowing times the least that following a policy takes. It writes a condition of another type, which stays.
func (b *bench) bareFollowing(ctx context.Context) (took sample, _ error) {
	const clone = `{"apiVersion":"infrastructure.cluster.x-k8s.io/v1beta2","kind":"AWSMachine",
		"metadata":{"name":"bare"},"spec":{"instanceType":"m6i.large"}}`
	const status = `{"apiVersion":%q,"kind":%q,"status":{"conditions":[{"type":"Bare","status":"False",
		"reason":"Denied","message":"denied","lastTransitionTime":"2026-01-01T00:00:00Z"}]}}`
	probe := expect(b.admin, http.MethodPost, b.url(crowded, awsMachineTemplate.GroupVersion().WithKind("AWSMachine"))+"?dryRun=All",
		[]byte(clone), http.StatusCreated, "")
	var works []work
	for _, kind := range []schema.GroupVersionKind{controlPlaneKind, poolKind} {
		owners := capi.MetadataList(kind)
		if err := b.Client.List(ctx, owners, client.InNamespace(crowded)); err != nil {
			return nil, err
		}
		for _, owner := range owners.Items {
			url := b.url(crowded, kind) + "/" + owner.Name + "/status?force=true&fieldManager=bare"
			works = append(works, inTurn(probe,
				expect(b.admin, serverSideApply, url, fmt.Appendf(nil, status, kind.GroupVersion(), kind.Kind), http.StatusOK, "")))
		}
	}
	err := took.take(ctx, 1, atMost(bareInFlight, works))
	return took, errors.Join(err, b.settle(ctx))
}
