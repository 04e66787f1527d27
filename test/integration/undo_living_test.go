package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
)

// workloadClient reaches the API server of the living cluster.
func (s *sandbox) workloadClient() client.Client {
	secret := &corev1.Secret{}
	s.eventually("the cluster has a kubeconfig", func(c *assert.CollectT) {
		assert.NoError(c, env.Client.Get(s.t.Context(), client.ObjectKey{Namespace: s.ns, Name: cluster.name + "-kubeconfig"}, secret))
	})
	config := must(clientcmd.RESTConfigFromKubeConfig(secret.Data["value"]))
	config.QPS = -1
	return must(client.New(config, client.Options{}))
}

func TestAnUndoReachesTheNodesOfALivingCluster(t *testing.T) {
	long(t)
	s := parallel(t)
	dedicated := func(value string) string {
		return fmt.Sprintf(`spec: {template: {metadata: {labels: {%s: %s}}, spec: {taints: [{key: dedicated, value: %[2]s, `+
			`effect: NoSchedule, propagation: Always}]}}}`, tierLabel, value)
	}
	s.given(living().with(kcp, `spec: {replicas: 1}`, kcpTier("system")).with(md, `spec: {replicas: 1}`, dedicated("web")).templatesFirst())
	workload := s.workloadClient()

	// shows waits until an owner has one Machine, whose Node is as described, and returns its name.
	shows := func(owner id, want string) (machine string) {
		t.Helper()
		of := client.MatchingLabels{clusterv1.MachineDeploymentNameLabel: owner.name}
		if owner == kcp {
			of = client.MatchingLabels{clusterv1.MachineControlPlaneNameLabel: owner.name}
		}
		s.eventually("the Node of "+owner.name+" shows "+want, func(c *assert.CollectT) {
			machines, node := s.list(capi.Machine, of), &corev1.Node{}
			require.Len(c, machines, 1)
			require.NoError(c, workload.Get(t.Context(), client.ObjectKey{Name: machines[0].GetName()}, node))
			got := node.Status.NodeInfo.KubeletVersion + " " + node.Labels[tierLabel]
			for _, taint := range node.Spec.Taints {
				if taint.Key == "dedicated" {
					got += " " + taint.ToString()
				}
			}
			assert.Equal(c, want, got)
			machine = machines[0].GetName()
		})
		return machine
	}
	const web = "v1.34.3 web dedicated=web:NoSchedule"
	worker, controlPlane := shows(md, web), shows(kcp, "v1.34.3 system")

	s.edit(md, dedicated("batch")).allowed()
	s.edit(kcp, kcpTier("oops")).allowed()
	shows(md, "v1.34.3 batch dedicated=batch:NoSchedule")
	shows(kcp, "v1.34.3 oops")
	s.plugin("undo md/shop-workers").exits(0, "No machine will be replaced")
	s.plugin("undo kcp/shop-cp").exits(0, "No machine will be replaced")
	assert.Equal(t, worker, shows(md, web), "a label and a taint are undone in place")
	assert.Equal(t, controlPlane, shows(kcp, "v1.34.3 system"), "a control plane's label is undone in place")

	s.edit(md, both(eagerMD, `spec: {template: {spec: {version: v1.34.2}}}`)).allowed()
	rolled := shows(md, "v1.34.2 web dedicated=web:NoSchedule")
	s.plugin("undo md/shop-workers").exits(0, "Machines will be replaced")
	assert.NotContains(t, []string{worker, rolled}, shows(md, web), "a rollout is undone by another")
}
