package kinds

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Content describes the history of an object that clones no Machines itself, such as a Cluster, a template or a health check.
type Content struct {
	// Path is the one field that is tracked, with all below it.
	Path Path
	// Scaled are the objects, or lists of objects, whose replicas are left out.
	Scaled []Path
	// Untracked are fields below Path that follow the number of Machines.
	Untracked []Path
	// Cloned is for a template that Machines are made from. Other templates reach Machines through a topology.
	Cloned bool
	// Reconciled is for an object that has a controller of its own, which may write to its spec too.
	Reconciled bool
}

// The names of providers' kinds end in these, as Cluster API's contracts ask.
const (
	ClusterSuffix      = "Cluster"
	ControlPlaneSuffix = "ControlPlane"
	MachinePoolSuffix  = "MachinePool"
)

// WithHistory describes any kind that has a history: an owner, or one with [Content]. It is nil for the rest.
func WithHistory(kind schema.GroupVersionKind) *Kind {
	k, reconciled := &Kind{GroupVersionKind: kind}, Content{Path: "spec", Reconciled: true}
	switch core := kind.GroupVersion() == MachineDeployment.GroupVersion(); {
	case core && kind.Kind == "Cluster":
		k.Content = Content{Path: "spec.topology", Scaled: []Path{
			"spec.topology.controlPlane", "spec.topology.workers.machineDeployments", "spec.topology.workers.machinePools",
		}}
	case core && kind.Kind == "ClusterClass":
		k.Content = Content{Path: "spec"}
	case core && kind.Kind == "MachineHealthCheck":
		k.Content = reconciled
	case kind == MachinePool.GroupVersionKind:
		*k = *MachinePool
		k.Content, k.Content.Untracked = reconciled, []Path{k.Replicas, "spec.providerIDList"}
	case IsTemplate(kind.Kind):
		k.Content = Content{Path: "spec.template", Cloned: IsMachineTemplate(kind.Kind)}
	case Of(kind) != nil, kind.Group == MachineDeployment.Group, IsBuiltin(kind.GroupKind()):
		return Of(kind)
	case strings.HasSuffix(kind.Kind, ControlPlaneSuffix):
		return ManagedControlPlane(kind)
	case strings.HasSuffix(kind.Kind, ClusterSuffix):
		k.Content = reconciled
	case strings.HasSuffix(kind.Kind, MachinePoolSuffix):
		k.Fields, k.Content = MachinePoolPart.Fields, reconciled
		k.Content.Untracked = []Path{"spec.providerID", "spec.providerIDList"}
	default:
		return nil
	}
	return k
}

// WithHistoryOf is [WithHistory] for a decoded object. Only that shows whether a provider's control plane has Machines.
func WithHistoryOf(kind schema.GroupVersionKind, object map[string]any) *Kind {
	k := WithHistory(kind)
	if k != nil && k.IsOwner() && k.InfrastructureRefIn(object) == "" {
		return ManagedControlPlane(kind)
	}
	return k
}

// ManagedControlPlane describes the history of a control plane that has no Machines, such as EKS's.
func ManagedControlPlane(kind schema.GroupVersionKind) *Kind {
	return &Kind{
		GroupVersionKind: kind, Role: ControlPlane, KubernetesVersion: "spec.version",
		Content: Content{Path: "spec", Untracked: []Path{"spec.replicas"}, Reconciled: true},
	}
}

// IsOwner is false for a kind that only has [Content].
func (k *Kind) IsOwner() bool { return k.Content.Path == "" }

// IsReferredTo holds for the kinds that matter only while an owner, a class or a Cluster refers to them.
func (k *Kind) IsReferredTo() bool {
	isPoolPart := strings.HasSuffix(k.Kind, MachinePoolSuffix) && k.Group != MachinePool.Group
	return IsTemplate(k.Kind) || k.Kind == "ClusterClass" || isPoolPart
}
