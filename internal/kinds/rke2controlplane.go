package kinds

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// describeRKE2 follows cluster-api-provider-rke2 v0.25.0, whose control plane has an RKE2Config's fields inline.
func describeRKE2(k *Kind) {
	k.Lease = "rke2-controlplane-manager-leader-election-capi"
	k.RolloutStrategy = "spec.rolloutStrategy"
	k.InlineBootstrap = "spec"
	k.BootstrapConfig = schema.GroupKind{Group: bootstrapGroup, Kind: "RKE2Config"}
	for _, name := range []Path{"agentConfig", "files", "gzipUserData", "postRKE2Commands", "preRKE2Commands", "privateRegistriesConfig"} {
		k.Fields = append(k.Fields, Field{k.InlineBootstrap.Child(name), Secret | Cloned | Rolls})
	}
	k.Fields = append(k.Fields,
		Field{"spec.remediationStrategy", Tracked},
		Field{"spec.rolloutStrategy", Tracked},
		Field{"spec.serverConfig", Secret | Rolls},
	)
}
