package check

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAFieldOfTheOtherAPIVersionIsGivenItsName(t *testing.T) {
	const kcp = "controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlane"
	const md, cluster = "cluster.x-k8s.io/v1beta2, kind: MachineDeployment", "cluster.x-k8s.io/v1beta2, kind: Cluster"
	for _, test := range []struct{ kind, spec, path, want string }{
		{kcp, "rolloutBefore: {certificatesExpiryDays: 21}", "spec.rolloutBefore", "v1beta2 has spec.rollout.before.certificatesExpiryDays"},
		{
			kcp, "machineTemplate: {nodeDrainTimeout: 1m}", "spec.machineTemplate.nodeDrainTimeout",
			"spec.machineTemplate.spec.deletion.nodeDrainTimeoutSeconds",
		},
		{md, "minReadySeconds: 5, replicas: 1", "spec.minReadySeconds", "has spec.template.spec.minReadySeconds"},
		{md, "strategy: {type: OnDelete}", "spec.strategy", "has spec.rollout.strategy.type"},
		{cluster, "topology: {class: standard}", "spec.topology.class", "has spec.topology.classRef.name"},
		{
			cluster, "topology: {workers: {machineDeployments: [{name: a}, {nodeDrainTimeout: 1m}]}}",
			"spec.topology.workers.machineDeployments[1].nodeDrainTimeout", "machineDeployments[].deletion.nodeDrainTimeoutSeconds",
		},
		{
			"cluster.x-k8s.io/v1beta1, kind: MachineDeployment", "deletion: {order: Oldest}", "spec.deletion",
			"v1beta1 has spec.strategy.rollingUpdate.deletePolicy",
		},
		{md, "replica: 1", "spec.replica", ""},
		{md, "strategy: 1", "spec.strategy", ""},
		{"infrastructure.cluster.x-k8s.io/v1beta2, kind: AWSCluster", "a: b", "spec.a", ""},
	} {
		advice := renameAdvice(t.Context(), objectOf(t, "{apiVersion: "+test.kind+", spec: {"+test.spec+"}}"), test.path)
		assert.Contains(t, advice, test.want, test.spec)
		assert.Equal(t, test.want == "", advice == "", "%s: %s", test.spec, advice)
	}
}
