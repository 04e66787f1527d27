package kinds

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// MachineSet is an owner only where no MachineDeployment controls it. It replaces no Machine.
var MachineSet = Add(Kind{
	GroupVersionKind: schema.GroupVersionKind{Group: "cluster.x-k8s.io", Version: "v1beta2", Kind: "MachineSet"},
	Resource:         "machinesets",
	ShortName:        "ms",
	Role:             Workers,
	Cloner:           AsMachineSet,
	Lease:            "controller-leader-election-capi",
	MachineLabel:     "cluster.x-k8s.io/set-name",
	PartOf:           MachineDeployment,

	ClusterName:       "spec.clusterName",
	Replicas:          "spec.replicas",
	Selector:          "spec.selector",
	KubernetesVersion: "spec.template.spec.version",
	NamingTemplate:    "spec.machineNaming.template",
	MachineTemplate:   "spec.template",
	InfrastructureRef: "spec.template.spec.infrastructureRef",
	BootstrapRef:      "spec.template.spec.bootstrap.configRef",

	Fields: []Field{
		{"spec.deletion", Tracked},
		{"spec.machineNaming", Tracked | Cloned},
		{"spec.template", Tracked | Cloned},
		{"spec.template.spec.bootstrap", NewMachinesOnly},
		{"spec.template.spec.failureDomain", NewMachinesOnly},
		{"spec.template.spec.infrastructureRef", NewMachinesOnly},
		{"spec.template.spec.minReadySeconds", ZeroIsUnset},
		{"spec.template.spec.version", NewMachinesOnly},
	},
})

// IsPart reports whether an object with these owner references belongs to another owner.
func (k *Kind) IsPart(owners []metav1.OwnerReference) bool {
	return k.PartOf != nil && slices.ContainsFunc(owners, func(ref metav1.OwnerReference) bool { return ref.Kind == k.PartOf.Kind })
}
