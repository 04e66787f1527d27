package kinds

import "k8s.io/apimachinery/pkg/runtime/schema"

// ToyControlPlane is made up. A test builds capiguard with this file among the kinds.
var ToyControlPlane = Add(Kind{
	GroupVersionKind: schema.GroupVersionKind{Group: "controlplane.cluster.x-k8s.io", Version: "v1", Kind: "ToyControlPlane"},
	Resource:         "toycontrolplanes",
	ShortName:        "toy",
	Role:             ControlPlane,
	Cloner:           ByContract,
	MachineLabel:     "cluster.x-k8s.io/control-plane-name",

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
