package kinds

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// describeK0s follows k0smotron v1.10.9. The name of its Lease depends on a flag, so we know none.
func describeK0s(k *Kind) {
	k.InlineBootstrap = "spec.k0sConfigSpec"
	k.BootstrapConfig = schema.GroupKind{Group: bootstrapGroup, Kind: "K0sControllerConfig"}
	k.Clones.ByApply = true
	k.Fields = append(k.Fields,
		Field{"spec.k0sConfigSpec", Secret | Cloned | Rolls},
		// The controller hands this to the running cluster.
		Field{"spec.k0sConfigSpec.k0s", NeverRolls},
		Field{"spec.updateStrategy", Tracked},
	)
	k.RollsOnlyWith = map[Path]Setting{"spec.version": {"spec.updateStrategy", []string{"Recreate", "RecreateDeleteFirst"}}}
}
