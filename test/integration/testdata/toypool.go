package kinds

import "k8s.io/apimachinery/pkg/runtime/schema"

// ToyPool is made up. It has an API group of its own, which no wildcard of an install covers.
var ToyPool = Add(Kind{
	GroupVersionKind: schema.GroupVersionKind{Group: "toys.example.com", Version: "v1", Kind: "ToyPool"},
	Resource:         "toypools",
	Role:             Workers,
	Cloner:           ByContract,
	MachineLabel:     "toys.example.com/pool",

	ClusterName:       "spec.cluster",
	Replicas:          "spec.size",
	KubernetesVersion: "spec.release",
	MachineTemplate:   "spec.hosts",
	InfrastructureRef: "spec.hosts.hardware",

	Fields: []Field{
		{"spec.hosts", Tracked | Cloned},
		{"spec.hosts.hardware", Rolls},
		{"spec.release", Tracked | Cloned | Rolls},
	},
})
