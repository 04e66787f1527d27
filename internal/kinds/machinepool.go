package kinds

import "k8s.io/apimachinery/pkg/runtime/schema"

// MachinePool makes Machines and clones nothing. So it is not added as an owner: only the rules and the plan read this.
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
	Fields: []Field{
		{"spec.template.spec.bootstrap", Rolls},
		{"spec.template.spec.infrastructureRef", Rolls},
		{"spec.template.spec.version", Rolls},
	},
}

// MachinePoolPart stands for the infrastructure or the bootstrap configuration of a MachinePool, of any provider.
var MachinePoolPart = &Kind{Fields: []Field{
	{"spec", Rolls},
	{"spec.additionalTags", NeverRolls},
	{"spec.maxSize", NeverRolls},
	{"spec.minSize", NeverRolls},
	{"spec.providerID", NeverRolls},
	{"spec.providerIDList", NeverRolls},
	{"spec.scaling", NeverRolls},
}}
