package kinds

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// describeTalos follows cluster-api-control-plane-provider-talos v0.5.12.
func describeTalos(k *Kind) {
	k.ShortName = "tcp"
	k.Lease = "controller-leader-election-cacppt"
	k.RolloutStrategy = "spec.rolloutStrategy"
	k.InlineBootstrap = "spec.controlPlaneConfig.controlplane"
	k.BootstrapConfig = schema.GroupKind{Group: bootstrapGroup, Kind: "TalosConfig"}
	k.Fields = append(k.Fields,
		Field{"spec.controlPlaneConfig", Secret | Cloned | Rolls},
		Field{"spec.rolloutStrategy", Tracked},
	)
}
