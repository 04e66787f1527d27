package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/test/lab/cloud"
)

// says waits until a command of the plugin prints all of words, and returns that run.
func (s *sandbox) says(line string, words ...string) (last run) {
	s.t.Helper()
	s.eventually(line+" says so", func(c *assert.CollectT) {
		last = s.plugin(line)
		for _, word := range words {
			assert.Contains(c, last.stdout+last.stderr, word)
		}
	})
	return last
}

// nextOf returns the next step of the first cluster, and holds that its command runs.
func (s *sandbox) nextOf(object string) string {
	s.t.Helper()
	state := gjson.Get(s.plugin("status -o json "+object).exits(1).stdout, "clusters.0")
	assert.NotEmpty(s.t, state.Get("since").Str)
	if command := state.Get("command").Str; strings.HasPrefix(command, "kubectl describe") || strings.HasPrefix(command, "kubectl get") {
		s.run(s.command("sh", "-c", command)).exits(0)
	}
	assert.NotContains(s.t, state.Get("next").Str, "wait")
	return state.Get("next").Str
}

const needsPassword = `{users: [{name: ops, passwdFrom: {secret: {name: ops-password, key: value}}}]}`

func TestASecretThatABootstrapConfigWaitsForBlocks(t *testing.T) {
	long(t)
	s := parallel(t).withoutHouseRules()
	s.given(livingControlPlane(1).with(kcp, `spec: {kubeadmConfigSpec: `+needsPassword+`}`))
	s.plugin("status cluster/shop --wait --timeout="+patience.String()).exits(1, "Blocked", "Secret ops-password is missing",
		"KubeadmConfig shop-cp-")
	assert.Contains(t, s.nextOf("cluster/shop"), "create the Secret")
	for _, object := range []id{kcp, cluster} {
		assert.Contains(t, s.await(object, converged, "False", "Blocked").Message, "Secret ops-password is missing")
	}
	s.awaitHealth(cluster, "Failed", "Degraded", "ops-password")

	s.kubectl(nil, "create", "secret", "generic", "ops-password", "--from-literal=value=x").exits(0)
	assert.NotContains(t, s.plugin("status cluster/shop").stdout, "Blocked")
}

func TestAReferenceToNothingAndARefusedTopologyBlock(t *testing.T) {
	long(t)
	s := parallel(t).withoutHouseRules().givenClass(topology().get(class))
	s.givenDespite(manifests{
		shop().get(awsCluster), copyOf(cluster, "misspelt", `spec: {controlPlaneRef: {name: shop-pc}}`),
		patched(topology().get(depot), `{metadata: {name: classless}, spec: {topology: {classRef: {name: absent}}}}`),
		patched(topology().get(depot), `spec: {topology: {controlPlane: {replicas: 2}}}`),
	})
	for name, words := range map[string]string{
		"misspelt": "KubeadmControlPlane shop-pc, which does not exist", "classless": "ClusterClass absent", "depot": "cannot be an even number",
	} {
		s.says("status cluster/"+name, "Blocked", words)
		s.nextOf("cluster/" + name)
	}
	s.plugin("status cluster/depot").exits(1, "└─pool pool-a")
}

func TestStatusFindsWhatHoldsUpALivingCluster(t *testing.T) {
	long(t)
	s := parallel(t).withoutHouseRules()
	s.given(living().with(kcp, replicas(1)).templatesFirst())
	s.converges("shop")
	workers := func() []unstructured.Unstructured { return s.ofPool(anyMachine, md.name) }
	refuse := func(how string) string {
		return `spec: {template: {metadata: {labels: {` + cloud.RefuseLabel + `: ` + how + `}}}}`
	}

	s.stage("a quota stops a scale-up at 2 of 4", func(s *sandbox) {
		quota := id{capi.Quota, "small"}
		s.given(parse(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: small},
			spec: {hard: {count/awsmachines.infrastructure.cluster.x-k8s.io: 3}}}`))
		// The lab has no controller to count.
		const count = `{count/awsmachines.infrastructure.cluster.x-k8s.io: "3"}`
		require.NoError(s.t, env.Client.Status().Patch(s.t.Context(), s.object(quota), mergePatch(`status: {hard: `+count+`, used: `+count+`}`)))
		s.edit(md, replicas(4)).allowed()
		s.plugin("status cluster/shop --wait --timeout="+patience.String()).exits(1,
			"Blocked: 2 of 4 desired machines ready: the ResourceQuota small has no room")
		assert.Contains(s.t, s.nextOf("cluster/shop"), "resourcequota/small")
		s.awaitVerdict("True", "Converged", "")
		s.edit(md, replicas(2)).allowed()
		// Any sooner, and Cluster API could still make the two Machines, and then delete others.
		s.says("status md/shop-workers", "Converged")
		s.remove(quota)
	})

	s.stage("remediation has stopped", func(s *sandbox) {
		check := id{capi.HealthCheck, "workers"}
		s.given(parse(`{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineHealthCheck, metadata: {name: workers},
			spec: {clusterName: shop, selector: {matchLabels: {pool: workers}},
			checks: {unhealthyNodeConditions: [{type: Ready, status: "False", timeoutSeconds: 0}]},
				remediation: {triggerIf: {unhealthyLessThanOrEqualTo: 0}}}}`))
		s.setNodeReady(workers()[0].GetName(), "False")
		s.says("status cluster/shop", "Degraded", "MachineHealthCheck workers has stopped remediation: Remediation is not allowed")
		assert.Contains(s.t, s.nextOf("cluster/shop"), "machinehealthcheck/workers")
		s.setNodeReady(workers()[0].GetName(), "True")
		s.says("status cluster/shop -o json", `"status": "True"`)
		s.remove(check)
	})

	s.stage("a disruption budget holds a drain", func(s *sandbox) {
		workload := s.workloadClient()
		for _, machine := range workers() {
			pod := parse(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {namespace: default, name: web-%s, labels: {app: web}},
				spec: {nodeName: %[1]s, containers: [{name: a, image: a}]}}`, machine.GetName()))[0]
			require.NoError(s.t, workload.Create(s.t.Context(), pod))
			require.NoError(s.t,
				workload.Status().Patch(s.t.Context(), pod, mergePatch(`status: {phase: Running, conditions: [{type: Ready, status: "True"}]}`)))
		}
		budget := parse(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {namespace: default, name: web},
			spec: {minAvailable: 2, selector: {matchLabels: {app: web}}}}`)[0]
		require.NoError(s.t, workload.Create(s.t.Context(), budget))
		require.NoError(s.t, workload.Status().Patch(s.t.Context(), budget,
			mergePatch(`status: {observedGeneration: 1, disruptionsAllowed: 0, currentHealthy: 2, desiredHealthy: 2, expectedPods: 2}`)))

		s.edit(md, replicas(1)).allowed()
		s.says("status cluster/shop", "Pod default/web-", "The disruption budget web needs 2 healthy pods", "without progress")
		assert.Contains(s.t, s.nextOf("cluster/shop"), "relax its disruption budget")
		s.plugin("status cluster/shop --wait --stall-timeout=3s").exits(1, "no progress for 3s")
		require.NoError(s.t, workload.DeleteAllOf(s.t.Context(), &corev1.Pod{}, client.InNamespace("default"), client.GracePeriodSeconds(0)))
		s.converges("shop")
	})

	s.stage("a rollout is stuck on a key that the cloud lacks", func(s *sandbox) {
		s.given(manifests{copyOf(mdTemplate, "keyless", `spec: {template: {spec: {sshKeyName: old-laptop}}}`)})
		s.edit(md, refuse("error")).allowed()
		s.edit(md, pointMD("keyless")).allowed()
		s.says("status cluster/shop", "1 old, 0 new", "(old: 1 of 1 ready at v1.34.3; new: 0 of 1 ready at v1.34.3)",
			"is starting: AWSMachine shop-workers-", "The key pair 'old-laptop' does not exist", "without progress")
		assert.Contains(s.t, s.nextOf("cluster/shop"),
			"take back revision 3 of md/shop-workers, which changed spec.template.spec.infrastructureRef.name: "+
				"kubectl capiguard undo -n "+s.ns+" md/shop-workers --to-revision=2")
		s.plugin("status -o wide").exits(1, "0/1+1old", "'old-laptop' does not exist")

		s.edit(md, refuse("terminal")).allowed()
		s.says("status cluster/shop", "Blocked", "no MachineHealthCheck will replace it")
		s.plugin("undo md/shop-workers --to-revision=1").exits(0)
		s.says("status md/shop-workers", "Converged")
	})

	s.stage("a deleted template is not put down to an unrelated revision", func(s *sandbox) {
		s.edit(md, `spec: {template: {spec: {minReadySeconds: 1}}}`).allowed()
		s.remove(configTemplate)
		s.says("status cluster/shop", "Blocked", "KubeadmConfigTemplate shop-workers does not exist")
		assert.NotContains(s.t, s.nextOf("cluster/shop"), "take back")
		s.given(shop().only(configTemplate))
	})

	s.stage("a MachinePool and a bare MachineSet have none of their machines", func(s *sandbox) {
		s.given(append(parse(`
{apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSMachinePool, metadata: {name: spot},
  spec: {minSize: 1, maxSize: 3, awsLaunchTemplate: {}}}
---
{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachinePool, metadata: {name: spot},
  spec: {clusterName: shop, replicas: 2, template: {spec: {clusterName: shop, version: v1.34.3,
  bootstrap: {dataSecretName: spot}, infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AWSMachinePool,
  name: spot}}}}}`), patched(bareSet(), refuse("error"))))
		s.says("status cluster/shop", "machinepool/spot", "going from 0 to 2 machines", "ms/bare", "and 1 more are starting").exits(1)
	})
}

func TestOneLiveLeaseBesideADeadOneIsSaidToHideIt(t *testing.T) {
	s := alone(t)
	s.given(shop().with(cluster, pausedCluster).templatesFirst())
	s.given(parse(`{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: controller-leader-election-capi},
		spec: {holderIdentity: gone, leaseDurationSeconds: 1, renewTime: "2026-01-01T00:00:00.000000Z"}}`))
	defer s.remove(id{coordinationv1.SchemeGroupVersion.WithKind("Lease"), capi.CoreLease})
	said := s.says("status cluster/shop", "could not see which instance of Cluster API serves each cluster")
	assert.NotContains(t, said.stdout, "ControllerDown")
}
