package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/test/lab"
)

func azureKind(kind string) schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: "infrastructure.cluster.x-k8s.io", Version: "v1beta1", Kind: kind}
}

// givenAzureNeighbour creates a Cluster that can stand in for one that is not stored yet.
func (s *sandbox) givenAzureNeighbour() {
	s.given(parse(`
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: AzureCluster
metadata: {name: neighbour}
spec: {location: westeurope, subscriptionID: ` + someUUID + `, identityRef: {kind: AzureClusterIdentity, name: identity}}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: neighbour}
spec: {infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: AzureCluster, name: neighbour}}`))
}

func TestAzureWithItsRealWebhooks(t *testing.T) {
	long(t)
	visit := host(t, lab.Azure)
	file := parse(published(publishedBy(t, lab.Azure, "templates/cluster-template.yaml")).String())
	controlPlane, template, infrastructure := kcp.named("shop-control-plane"),
		id{azureKind("AzureMachineTemplate"), "shop-control-plane"}, id{azureKind("AzureCluster"), "shop"}
	const malformed, words = `spec: {template: {spec: {sshPublicKey: "bm90IGEga2V5"}}}`, "the SSH public key is not valid"

	// storedBefore is a sandbox with a template that the provider's webhook would have refused.
	storedBefore := func(t *testing.T) *sandbox {
		s := alone(t)
		s.label("capiguard.io/preflight", `"off"`)
		require.NoError(t, visit.SetWebhooks(t.Context(), false))
		bad := file.with(template, malformed).get(template)
		s.eventually("the provider's webhook is gone", func(c *assert.CollectT) { assert.NoError(c, s.create(bad).err) })
		require.NoError(t, visit.SetWebhooks(t.Context(), true))
		s.eventually("it is back", func(c *assert.CollectT) {
			assert.ErrorContains(c, s.create(patched(bad, "metadata: {name: other}"), client.DryRunAll).err, words)
		})
		s.label("capiguard.io/preflight", "null")
		s.eventually("the server judges writes again", func(c *assert.CollectT) {
			assert.Contains(c, fmt.Sprint(s.create(patched(file.get(template), "metadata: {name: other}"), client.DryRunAll).warnings), "capiguard")
		})
		return s
	}

	t.Run("a malformed key is refused through the control plane, and shows in the condition", func(t *testing.T) {
		s := storedBefore(t)
		s.given(file.only(cluster, infrastructure))
		s.create(file.get(controlPlane)).refused("KubeadmControlPlane shop-control-plane could not create machines", words)
		s.givenDespite(file.only(controlPlane))
		assert.Contains(t, s.await(controlPlane, admissible, "False", "InfrastructureDenied").Message, words)
	})

	t.Run("a live Cluster of the namespace stands in for a new one", func(t *testing.T) {
		s := storedBefore(t)
		s.givenAzureNeighbour()
		s.check(file.without(template)).exits(1, words)
		s.create(file.get(controlPlane)).refused(words)

		s.policy("azuremachines", "object.spec.vmSize != 'Standard_M416ms_v2'", "that size is too dear")
		s.create(patched(file.get(template), "metadata: {name: unused}", `spec: {template: {spec: {vmSize: Standard_M416ms_v2}}}`)).warned(
			"that size is too dear")
	})

	t.Run("with none, the answer gives the cause, sends nothing and fires no alert", func(t *testing.T) {
		s := alone(t)
		alerting := func() (count float64) {
			for _, cause := range []string{"NoRights", "Timeout", "WebhookDown", "Failed"} {
				count += s.metric("capiguard_verdicts_total{", `cause="`+cause+`"`)
			}
			return count
		}
		sent := func() float64 {
			return must(env.APIServerMetric(t.Context(), "apiserver_admission_webhook_request_total{", "default.azuremachine."))
		}
		alertsBefore, sentBefore := alerting(), sent()
		s.check(file).exits(3, "the provider's webhook needs a Cluster with its AzureCluster")
		s.create(file.get(template)).warned("needs a Cluster with its AzureCluster")
		s.create(file.get(controlPlane)).allowed()
		assert.InDelta(t, sentBefore, sent(), 0, "the defaulter, which would sleep, is not called")
		assert.InDelta(t, alertsBefore, alerting(), 0)

		s.given(file.only(cluster, infrastructure))
		s.await(controlPlane, admissible, "True", "Admitted")
		assert.Greater(t, sent(), sentBefore)
	})

	t.Run("its published templates", func(t *testing.T) {
		tryPublished(t, publishedBy(t, lab.Azure, "templates/cluster-template*.yaml"), 18, 6)
	})
}
