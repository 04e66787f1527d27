package kinds

import (
	"maps"
	"slices"
	"strings"

	"github.com/gobuffalo/flect"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ControlPlaneGroup is the API group of every provider's control plane.
const ControlPlaneGroup = "controlplane.cluster.x-k8s.io"

const bootstrapGroup = "bootstrap.cluster.x-k8s.io"

// ProviderGroups are the API groups of most providers. The chart adds others to each shipped rule that has the last of these.
var ProviderGroups = []string{bootstrapGroup, "infrastructure.cluster.x-k8s.io"}

// InfrastructureRefPaths are where control planes name their infrastructure template. A CRD's contract label does not tell which it is.
var InfrastructureRefPaths = []Path{
	"spec.machineTemplate.spec.infrastructureRef", "spec.machineTemplate.infrastructureRef", "spec.infrastructureTemplate",
}

// knownControlPlanes add to the contract what we know of a kind, in any API version. Each has a file.
var knownControlPlanes = map[string]func(*Kind){
	"K0sControlPlane":     describeK0s,
	"KThreesControlPlane": describeK3s,
	"RKE2ControlPlane":    describeRKE2,
	"TalosControlPlane":   describeTalos,
}

// ControlPlaneByContract describes any provider's control plane. It is nil for a kind that is none.
func ControlPlaneByContract(kind schema.GroupVersionKind) *Kind {
	if kind.Group != ControlPlaneGroup || kind.Kind == "" || IsTemplate(kind.Kind) {
		return nil
	}
	k := &Kind{
		GroupVersionKind: kind, Resource: flect.Pluralize(strings.ToLower(kind.Kind)),
		Role: ControlPlane, Cloner: ByContract, AtomicConditions: true,
		Replicas: "spec.replicas", KubernetesVersion: "spec.version", MachineTemplate: "spec.machineTemplate",
		Fields: []Field{
			{"spec.infrastructureTemplate", Tracked | Cloned | Rolls},
			{"spec.machineTemplate", Tracked | Cloned},
			{"spec.machineTemplate.infrastructureRef", Rolls},
			{"spec.machineTemplate.spec.infrastructureRef", Rolls},
			{"spec.version", Tracked | Cloned | Rolls},
		},
		Topology: Topology{Entry: "controlPlane", Fields: map[Path]Path{"spec.machineTemplate.metadata": "metadata"}},
	}
	if describe := knownControlPlanes[kind.Kind]; describe != nil {
		describe(k)
	}
	return k
}

// ControlPlaneOf describes a kind of control plane in any API version, added or not. It is nil for any other kind.
func ControlPlaneOf(kind schema.GroupKind) *Kind {
	if added := Preferred(kind); added != nil && added.Role == ControlPlane {
		return added
	}
	return ControlPlaneByContract(kind.WithVersion(""))
}

// FollowsContract reports whether the description comes from [ControlPlaneByContract].
func (k *Kind) FollowsContract() bool { return k.Role == ControlPlane && k.InfrastructureRef == "" }

// InfrastructureRefIn is where a decoded owner names its infrastructure
// template. It is empty for a control plane that has no machines.
func (k *Kind) InfrastructureRefIn(owner map[string]any) Path {
	if !k.FollowsContract() {
		return k.InfrastructureRef
	}
	for _, place := range InfrastructureRefPaths {
		if name, _ := place.Child("name").In(owner).(string); name != "" {
			return place
		}
	}
	return ""
}

// KnownControlPlanes describes those that have a file, in no API version.
func KnownControlPlanes() (all []*Kind) {
	for _, name := range slices.Sorted(maps.Keys(knownControlPlanes)) {
		all = append(all, ControlPlaneByContract(schema.GroupVersionKind{Group: ControlPlaneGroup, Kind: name}))
	}
	return all
}

// Leases names those of some kinds' managers, each once.
func Leases(of []*Kind) (names []string) {
	for _, kind := range of {
		if kind.Lease != "" && !slices.Contains(names, kind.Lease) {
			names = append(names, kind.Lease)
		}
	}
	return names
}

// SpecUpToDate is the condition in which control planes of the v1beta1 contract tell of a rollout.
const SpecUpToDate = "MachinesSpecUpToDate"
