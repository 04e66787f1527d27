package kinds

import "k8s.io/apimachinery/pkg/runtime/schema"

// MachineDeployment is Cluster API's own kind of worker pool.
var MachineDeployment = Add(Kind{
	GroupVersionKind: schema.GroupVersionKind{Group: "cluster.x-k8s.io", Version: "v1beta2", Kind: "MachineDeployment"},
	Resource:         "machinedeployments",
	ShortName:        "md",
	Role:             Workers,
	Cloner:           ByMachineSet,
	Lease:            "controller-leader-election-capi",
	MachineLabel:     "cluster.x-k8s.io/deployment-name",

	ClusterName:       "spec.clusterName",
	Paused:            "spec.paused",
	Replicas:          "spec.replicas",
	Selector:          "spec.selector",
	KubernetesVersion: "spec.template.spec.version",
	RolloutAfter:      "spec.rollout.after",
	RolloutStrategy:   "spec.rollout.strategy",
	NamingTemplate:    "spec.machineNaming.template",
	MachineTemplate:   "spec.template",
	InfrastructureRef: "spec.template.spec.infrastructureRef",
	BootstrapRef:      "spec.template.spec.bootstrap.configRef",

	Fields: []Field{
		{"spec.deletion", Tracked},
		{"spec.machineNaming", Tracked | Cloned},
		{"spec.remediation", Tracked},
		{"spec.rollout.strategy", Tracked},
		{"spec.template", Tracked | Cloned},
		{"spec.template.spec.bootstrap", Rolls},
		{"spec.template.spec.failureDomain", Rolls},
		{"spec.template.spec.infrastructureRef", Rolls},
		{"spec.template.spec.minReadySeconds", ZeroIsUnset},
		{"spec.template.spec.version", Rolls},
	},

	Topology: Topology{
		Entry:     "workers.machineDeployments",
		NameLabel: "topology.cluster.x-k8s.io/deployment-name",
		Fields: map[Path]Path{
			"spec.deletion.order":                "deletion.order",
			"spec.remediation.maxInFlight":       "healthCheck.remediation.maxInFlight",
			"spec.rollout.strategy":              "rollout.strategy",
			"spec.template.metadata":             "metadata",
			"spec.template.spec.deletion":        "deletion",
			"spec.template.spec.failureDomain":   "failureDomain",
			"spec.template.spec.minReadySeconds": "minReadySeconds",
			"spec.template.spec.readinessGates":  "readinessGates",
			"spec.template.spec.taints":          "taints",
		},
	},
})
