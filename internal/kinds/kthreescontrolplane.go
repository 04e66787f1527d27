package kinds

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// describeK3s follows cluster-api-k3s v0.3.1.
func describeK3s(k *Kind) {
	k.Lease = "148fa072.controlplane.cluster.x-k8s.io"
	k.RolloutAfter = "spec.upgradeAfter"
	k.InlineBootstrap = "spec.kthreesConfigSpec"
	k.BootstrapConfig = schema.GroupKind{Group: bootstrapGroup, Kind: "KThreesConfig"}
	k.Clones = Clones{
		Compared: true, NamedAfterTemplate: true, AnnotatesOnlyMachine: true,
		Labels:             map[string]string{"cluster.x-k8s.io/control-plane-name": ""},
		MachineAnnotations: map[string]Path{"controlplane.cluster.x-k8s.io/kthrees-server-configuration": "spec.kthreesConfigSpec.serverConfig"},
		Timeouts: map[Path]Path{
			"spec.machineTemplate.nodeDeletionTimeout":     "deletion.nodeDeletionTimeoutSeconds",
			"spec.machineTemplate.nodeDrainTimeout":        "deletion.nodeDrainTimeoutSeconds",
			"spec.machineTemplate.nodeVolumeDetachTimeout": "deletion.nodeVolumeDetachTimeoutSeconds",
		},
	}
	k.Fields = append(k.Fields,
		Field{"spec.kthreesConfigSpec", Secret | Cloned | Rolls},
		Field{"spec.remediationStrategy", Tracked},
	)
}
