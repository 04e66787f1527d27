package timeline

import (
	"slices"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// causeOf finds the latest change to a Cluster, its class or the class's templates that can have led to
// a revision. Nothing records the link, and an upgrade can reach a pool long after other changes have.
func causeOf(effect *Revision, earlier []*Revision) *Revision {
	for _, cause := range slices.Backward(earlier) {
		kind := cause.Object.Kind()
		if cause.Effect == Deleted && effect.Effect == history.Initial && kind.GroupKind() == effect.Object.Kind().GroupKind() {
			return nil // The controller has replaced what someone deleted.
		}
		isInput := !kind.IsOwner() && !kind.Content.Reconciled && cause.Effect != Deleted
		if isInput && cause.Manager != capi.TopologyManager && canLeadTo(cause, effect) {
			return cause
		}
	}
	return nil
}

func canLeadTo(cause, effect *Revision) bool {
	isCluster := cause.Object.GroupVersionKind() == capi.Cluster
	switch {
	case cause.Effect == history.Initial:
		return isCluster && effect.Effect == history.Initial
	case effect.Object.Kind().Content.Reconciled:
		return !kinds.IsMachineTemplate(cause.Object.GetKind())
	// The controller gives a Cluster the default of a variable that its class has gained.
	case !effect.Object.Kind().IsOwner():
		return cause.Object.GroupVersionKind() == capi.ClusterClass
	case !isCluster:
		return effect.Effect != history.Initial && !effect.onlyUpgrades() &&
			(!kinds.IsTemplate(cause.Object.GetKind()) || effect.Effect == history.Rollout || effect.AlsoChanged != nil || cause.changesMetadata())
	default:
		return slices.ContainsFunc(cause.Changes, func(change history.Change) bool { return reaches(change, effect) })
	}
}

// reaches reports whether one change to a topology can have led to a revision of an owner.
func reaches(change history.Change, effect *Revision) bool {
	kind := effect.Object.Kind()
	entry := graph.Topology.Child(kind.Topology.Entry).Names()
	if label := kind.Topology.NameLabel; label != "" {
		entry = append(entry, "["+effect.Object.GetLabels()[label]+"]")
	}
	patches := effect.Effect != history.Initial && !effect.onlyUpgrades() && (effect.Effect == history.Rollout || effect.AlsoChanged != nil)
	if len(change.Path) >= len(entry) && slices.Equal(change.Path[:len(entry)], entry) {
		below := change.Path[len(entry):]
		switch {
		case len(below) == 0:
			return effect.Effect == history.Initial
		case below[0] == "variables" || below[0] == "class":
			return patches
		}
		for inOwner, inEntry := range kind.Topology.Fields {
			if inEntry.Covers(below) {
				return effect.changes(inOwner)
			}
		}
		return effect.Effect != history.Initial
	}
	switch {
	case graph.TopologyVersion.Covers(change.Path):
		return effect.changes(kind.KubernetesVersion)
	case graph.Topology.Child("variables").Covers(change.Path):
		return patches
	default:
		return graph.Topology.Child("classRef").Covers(change.Path) && effect.Effect != history.Initial
	}
}

func (r *Revision) changes(field kinds.Path) bool {
	return slices.ContainsFunc(r.Changes, func(c history.Change) bool { return field.Covers(c.Path) })
}

func (r *Revision) onlyUpgrades() bool {
	return len(r.Changes) == 1 && r.changes(r.Object.Kind().KubernetesVersion)
}

func (r *Revision) changesMetadata() bool {
	return slices.ContainsFunc(r.Changes, func(c history.Change) bool { return slices.Contains(c.Path, "metadata") })
}
