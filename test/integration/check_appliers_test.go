package integration

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/preflight"
	"github.com/capiguard/capiguard/test/lab"
)

const plansNothing = "Plan: 0 Machines to create, 0 to replace, 0 to change in place, 0 to delete; " +
	"0 objects to create, 0 to update, 0 to delete."

func zoned(zone string) string { return `spec: {template: {spec: {failureDomain: ` + zone + `}}}` }

func TestThePlanFollowsEachApplier(t *testing.T) {
	long(t)
	withFlux, helm := flux(must(env.Flux(t.Context()))), must(lab.Helm(t.Context(), t.Output()))
	t.Parallel()
	withKubectl := func(flags ...string) applier {
		return func(s *sandbox, file manifests) run { return s.kubectl(file, append([]string{"apply"}, flags...)...) }
	}
	withHelm := func(flag string) applier {
		return func(s *sandbox, file manifests) run {
			chart := s.t.TempDir()
			s.writeFiles(chart, map[string]string{
				"Chart.yaml": "{apiVersion: v2, name: shop, version: 1.0.0}", "all.yaml": file.String(),
				filepath.Join("templates", "all.yaml"): `{{ .Files.Get "all.yaml" }}`,
			})
			return s.run(s.command(helm, "upgrade", "--install", "shop", chart, "--namespace", s.ns, flag))
		}
	}
	for name, apply := range map[string]applier{
		"kubectl": withKubectl(), "kubectl, server-side": withKubectl("--server-side"), "Flux": withFlux,
		"Helm": withHelm("--server-side=false"), "Helm, server-side": withHelm("--server-side=true"),
	} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			file := shop().templatesFirst().with(cluster, pausedCluster).with(md, zoned("zone-a"), `spec: {replicas: null}`)
			apply(s, file).exits(0)
			s.kubectl(verbatim(`{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineDeployment,
				metadata: {name: shop-workers}, spec: {replicas: 5}}`),
				"apply", "--server-side", "--force-conflicts", "--field-manager=scaler").exits(0)
			s.check(file).exits(0, plansNothing)

			dropped := file.with(md, zoned("null"))
			change := s.check(dropped, "-o", "json").exits(0).reportOn(md).Change
			assert.Equal(t, []string{"spec.template.spec.failureDomain"}, change.Fields)
			assert.Nil(t, change.Scale)
			assert.Empty(t, change.EstimatedBecause)
			apply(s, dropped).exits(0)
			assert.Empty(t, capi.String(s.get(md), "spec", "template", "spec", "failureDomain"))
		})
	}
}

func TestThePlanObeysWhatFluxAndHelmAreTold(t *testing.T) {
	s := parallel(t)
	file := workersInCluster().templatesFirst().with(cluster, pausedCluster)
	s.kubectl(file, "apply", "--server-side", "--field-manager=kustomize-controller").exits(0)
	s.check(file.with(md, zoned("zone-a"), annotated("kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent"))).
		exits(0, "no change to its machines, since Flux is told only to create it", plansNothing)

	s.edit(md, zoned("zone-a"), client.FieldOwner("kubectl-edit")).allowed()
	s.check(file).exits(0, `spec.template.spec.failureDomain: "zone-a" -> (not set)`)

	kept := append(slices.Clone(file), copyOf(md, "kept", annotated("helm.sh/resource-policy", "keep")))
	s.given(kept.only(md.named("kept")).with(md.named("kept"), annotated("meta.helm.sh/release-name", "shop")))
	s.pullRequest(kept, file).exits(0, "0 to delete.")
}

func TestWhatAWebhookDefaultsIsNoChange(t *testing.T) {
	s := parallel(t)
	const written = `spec: {template: {spec: {taints: [{key: a, effect: NoSchedule, propagation: Always}]}}}`
	const defaulted = `spec: {template: {spec: {taints: [{key: a, value: b, effect: NoSchedule, propagation: Always}]}}}`
	s.webhook(hook{resources: "machinedeployments", operations: "CREATE, UPDATE", mutating: true, handle: mutate(defaulted)})
	file := workersInCluster().templatesFirst().with(cluster, pausedCluster).with(md, written)
	s.kubectl(file, "apply").exits(0)
	s.check(file).exits(0, plansNothing)
}

func TestOurWebhooksLetOnlyAMarkedDryRunBy(t *testing.T) {
	s := parallel(t)
	s.given(workersInCluster().without(md))
	faulty := shop().with(md, unbilledMD)
	marked := faulty.with(md, annotated(preflight.DryRunAnnotation, "true"))
	s.create(faulty.get(md), client.DryRunAll, client.FieldOwner("capiguard-check")).refused("cost-center")
	s.create(marked.get(md), client.DryRunAll).silent()
	s.create(marked.get(md)).refused("cost-center")
}

func TestAnEncryptedObjectIsUnchecked(t *testing.T) {
	s := parallel(t)
	const encrypted = `{sops: {mac: "ENC[AES256_GCM,data:x]"}, spec: {template: {spec: {verbosity: "ENC[AES256_GCM,data:y,type:int]"}}}}`
	s.check(shop().with(configTemplate, encrypted)).
		exits(3, "KubeadmConfigTemplate shop-workers was not checked: SOPS has encrypted it", "0 errors")
}

func TestThePlanOfATopologyFollowsItsController(t *testing.T) {
	long(t)
	s := parallel(t).withoutHouseRules()
	config := func(fields string) string { return `spec: {template: {spec: {` + fields + `}}}` }
	file := topology().templatesFirst().with(classWorkers, config(`files: [{path: /etc/motd, content: hello, permissions: "0600"}]`))
	s.kubectl(file, "apply").exits(0)
	s.pool()
	s.awaitUpgradable()
	changeOfPool := func(next manifests) *report.Change {
		for _, object := range s.check(next, s.asCI(), "-o", "json").exits(0).report().Objects {
			if object.Part == "pool pool-a" {
				assert.Empty(t, object.Change.EstimatedBecause)
				return object.Change
			}
		}
		require.FailNow(t, "the pool is not in the report")
		return nil
	}
	assert.False(t, changeOfPool(file).Matters())
	assert.True(t, changeOfPool(file.with(classWorkers, config(`files: [{path: /etc/motd, content: hello}]`))).Rolls())
	assert.True(t, changeOfPool(file.with(classWorkers, config(`ntp: {enabled: false}`))).Rolls())

	deferred := file.with(depot, throughput(300),
		pools(`{class: general, name: pool-a, replicas: 3, metadata: {annotations: {topology.cluster.x-k8s.io/defer-upgrade: ""}}}`))
	assert.True(t, changeOfPool(deferred).Rolls(), "with no upgrade pending, nothing is held back")
	assert.False(t, changeOfPool(deferred.with(depot, `spec: {topology: {version: v1.34.4}}`)).Matters())

	s.edit(classWorkers, config(`ntp: {enabled: false}`)).allowed()
	s.edit(depot, annotated(capi.ReconcileAnnotation, "now")).allowed()
	s.awaitRevision(md.named(s.list(md.kind)[0].GetName()), "2")
	s.plugin("undo kubeadmconfigtemplate/standard-worker --dry-run").exits(0, "rolls out")
}
