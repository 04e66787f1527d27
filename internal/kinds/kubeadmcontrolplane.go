package kinds

import "k8s.io/apimachinery/pkg/runtime/schema"

// KubeadmControlPlane is the control plane that ships with Cluster API. A management cluster may lack it.
var KubeadmControlPlane = Add(Kind{
	GroupVersionKind: schema.GroupVersionKind{Group: "controlplane.cluster.x-k8s.io", Version: "v1beta2", Kind: "KubeadmControlPlane"},
	Resource:         "kubeadmcontrolplanes",
	ShortName:        "kcp",
	Role:             ControlPlane,
	Cloner:           ByKubeadm,
	Lease:            "kubeadm-control-plane-manager-leader-election-capi",
	MachineLabel:     "cluster.x-k8s.io/control-plane-name",

	Replicas:          "spec.replicas",
	KubernetesVersion: "spec.version",
	RolloutAfter:      "spec.rollout.after",
	RolloutStrategy:   "spec.rollout.strategy",
	NamingTemplate:    "spec.machineNaming.template",
	MachineTemplate:   "spec.machineTemplate",
	InfrastructureRef: "spec.machineTemplate.spec.infrastructureRef",
	InlineBootstrap:   "spec.kubeadmConfigSpec",
	BootstrapConfig:   schema.GroupKind{Group: "bootstrap.cluster.x-k8s.io", Kind: "KubeadmConfig"},

	Fields: []Field{
		// Only some changes to it roll Machines: history/kubeadm.go tells which.
		{"spec.kubeadmConfigSpec", Secret | Cloned},
		// Only the Machine that ran kubeadm init is compared with it.
		{"spec.kubeadmConfigSpec.initConfiguration", RollsSome},
		{"spec.machineNaming", Tracked | Cloned},
		{"spec.machineTemplate", Tracked | Cloned},
		{"spec.machineTemplate.spec.infrastructureRef", Rolls},
		{"spec.remediation", Tracked},
		{"spec.rollout.before", Tracked | RollsSome},
		{"spec.rollout.strategy", Tracked},
		{"spec.version", Tracked | Cloned | Rolls},
	},

	Health: []HealthCondition{
		{Type: "ControlPlaneComponentsHealthy"},
		{Type: "EtcdClusterHealthy", Unless: "spec.kubeadmConfigSpec.clusterConfiguration.etcd.external"},
	},

	Topology: Topology{
		Entry: "controlPlane",
		Fields: map[Path]Path{
			"spec.machineTemplate.metadata":            "metadata",
			"spec.machineTemplate.spec.deletion":       "deletion",
			"spec.machineTemplate.spec.readinessGates": "readinessGates",
			"spec.machineTemplate.spec.taints":         "taints",
		},
	},
})
