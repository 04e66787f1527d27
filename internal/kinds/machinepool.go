package kinds

import "k8s.io/apimachinery/pkg/runtime/schema"

// MachinePool makes Machines and clones nothing. So it is not added as an owner, and only the consistency rules read this.
var MachinePool = &Kind{
	GroupVersionKind: schema.GroupVersionKind{Group: "cluster.x-k8s.io", Version: "v1beta2", Kind: "MachinePool"},
	Role:             Workers,
	MachineLabel:     "cluster.x-k8s.io/pool-name",

	ClusterName:       "spec.clusterName",
	Replicas:          "spec.replicas",
	KubernetesVersion: "spec.template.spec.version",
	MachineTemplate:   "spec.template",
	InfrastructureRef: "spec.template.spec.infrastructureRef",
	BootstrapRef:      "spec.template.spec.bootstrap.configRef",
}
