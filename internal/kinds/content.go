package kinds

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Content describes the history of an object that makes no Machines itself: a Cluster, a ClusterClass or a template.
type Content struct {
	// Path is the one field that is tracked, with all below it.
	Path Path
	// Scaled are the objects, or lists of objects, whose replicas are left out.
	Scaled []Path
	// Cloned is for a template that Machines are made from. The rest reach Machines through a topology.
	Cloned bool
}

// WithHistory describes any kind that has a history: an owner, or one with [Content]. It is nil for the rest.
func WithHistory(kind schema.GroupVersionKind) *Kind {
	k := &Kind{GroupVersionKind: kind}
	switch core := kind.GroupVersion() == MachineDeployment.GroupVersion(); {
	case core && kind.Kind == "Cluster":
		k.Content = Content{Path: "spec.topology", Scaled: []Path{
			"spec.topology.controlPlane", "spec.topology.workers.machineDeployments", "spec.topology.workers.machinePools",
		}}
	case core && kind.Kind == "ClusterClass":
		k.Content = Content{Path: "spec"}
	case IsTemplate(kind.Kind):
		k.Content = Content{Path: "spec.template", Cloned: IsMachineTemplate(kind.Kind)}
	default:
		return Of(kind)
	}
	return k
}

// IsOwner is false for a kind that only has [Content].
func (k *Kind) IsOwner() bool { return k.Content.Path == "" }
