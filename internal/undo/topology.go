package undo

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/timeline"
)

const comesFromClass = "comes from the ClusterClass, its templates or the Cluster's variables: change it there"

// routeThroughTopology has the undo of an owner written to the Cluster, if that owns the
// changed fields. The topology controller would put a write to the owner back.
func (p *planner) routeThroughTopology(ctx context.Context) error {
	if !p.kind.IsOwner() || !capi.TopologyOwned(p.Object) || !slices.ContainsFunc(p.Changes, p.setByTopology) {
		return nil
	}
	cluster, class := capi.New(capi.Cluster), capi.New(capi.ClusterClass)
	if err := p.client.Get(ctx, client.ObjectKey{Namespace: p.Object.GetNamespace(), Name: capi.ClusterName(p.Object)}, cluster); err != nil {
		return err
	}
	if err := p.client.Get(ctx, timeline.ClassIn(cluster.Object, cluster.GetNamespace()), class); err != nil {
		return err
	}
	return p.restoreInCluster(cluster, class)
}

// restoreInCluster makes the changes in the owner's entry in a Cluster's topology.
func (p *planner) restoreInCluster(cluster, class *unstructured.Unstructured) error {
	p.Before, p.After = cluster, cluster.DeepCopy()
	inCluster, inClass := graph.Topology.Child(p.kind.Topology.Entry), kinds.Path("spec").Child(p.kind.Topology.Entry)
	var entry, classEntry map[string]any
	if label := p.kind.Topology.NameLabel; label == "" {
		entry, classEntry = objectAt(p.After.Object, inCluster), objectAt(class.Object, inClass)
	} else {
		name := p.Object.GetLabels()[label]
		entry = itemWith(inCluster.In(p.After.Object), "name", name)
		if entry == nil {
			return refuse("Cluster %s no longer has the pool %s in its topology", cluster.GetName(), name)
		}
		classEntry = itemWith(inClass.In(class.Object), "class", entry["class"])
	}
	var refused []string
	for _, change := range p.Changes {
		if why := p.restoreInEntry(entry, classEntry, class, change); why != "" {
			refused = append(refused, change.Field()+" "+why)
		}
	}
	if refused != nil {
		return p.refuseThroughTopology(strings.Join(refused, "; "))
	}
	if len(entry) == 0 { // The schema refuses an empty object.
		unstructured.RemoveNestedField(p.After.Object, inCluster.Names()...)
	}
	return nil
}

func (p *planner) refuseThroughTopology(why string) error {
	if !p.options.InPlaceOnly && (p.Rollout() || p.Changes == nil) {
		why += ". --in-place-only leaves out what replaces machines"
	}
	return refuse("%s is managed by the topology of Cluster %s, and %s", p.name, capi.ClusterName(p.Object), why)
}

// restoreInEntry makes one change, or says why it cannot be made there.
func (p *planner) restoreInEntry(entry, classEntry map[string]any, class *unstructured.Unstructured, change history.Change) (why string) {
	path, whole := p.pathInEntry(change.Path), false
	switch {
	case p.kind.KubernetesVersion.Covers(change.Path) && isOlder(unquoted(change.To), unquoted(change.From)):
		return "comes from spec.topology.version: " + noTopologyDowngrade
	case p.kind.KubernetesVersion.Covers(change.Path):
		return "comes from spec.topology.version: change it there"
	case path == nil:
		return comesFromClass
	case p.kind.RolloutStrategy.Covers(change.Path):
		// The Cluster's strategy replaces the class's as a whole.
		strategy := p.kind.RolloutStrategy.Names()
		path, change.To, whole = p.pathInEntry(strategy), valueAt(p.Restored.Object, strategy...), true
		if valueAt(entry, "rollout", "after") != nil {
			classEntry = nil // That alone hides the class's strategy.
		}
	}
	override, fromClass := valueAt(entry, path...), valueAt(classEntry, path...)
	switch {
	case override != nil && !whole && !bytes.Equal(override, change.From) && !bytes.Equal(override, change.To):
		return "has a newer value there, which is in no revision yet: wait for it to arrive, or change it there"
	case change.To == nil && !p.setByTopology(change):
		return "was added by hand: remove it from " + p.name + " first"
	case change.To == nil && (fromClass != nil || override == nil):
		return "is supplied by ClusterClass " + class.GetName() + ": remove it there"
	case bytes.Equal(change.To, fromClass):
		change.To = nil // The class gives this value again once nothing overrides it.
	// A value that an edit of the Cluster took away is only put back.
	case override == nil && (change.From != nil || p.changeSinceRevision(class) != ""):
		pinned := fmt.Sprintf("%s is now pinned in the Cluster as an override: changes to it in ClusterClass %s will not reach %s",
			history.Change{Path: path}.Field(), class.GetName(), p.name)
		p.Warnings = slices.Compact(append(p.Warnings, pinned))
	}
	_ = history.Change{Path: path, To: change.To}.Apply(entry) // We have encoded the value.
	return ""
}

// pathInEntry is where the owner's entries in a Cluster's topology and in the ClusterClass have one of its fields, or nil.
func (p *planner) pathInEntry(field []string) []string {
	for inOwner, inEntry := range p.kind.Topology.Fields {
		if inOwner.Covers(field) {
			return append(inEntry.Names(), field[len(inOwner.Names()):]...)
		}
	}
	return nil
}

// setByTopology reports whether the topology controller has a say in a change.
// It has none in a field that someone set on the owner by hand.
func (p *planner) setByTopology(change history.Change) bool {
	return change.From == nil || p.isHeld(change.Path, true)
}

// isHeld reports whether the topology controller, or else any other field manager, holds a field.
func (p *planner) isHeld(path []string, byTopology bool) bool {
	return slices.ContainsFunc(p.Object.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return (entry.Manager == capi.TopologyManager) == byTopology && capi.Holds(entry, path...)
	})
}

// leaveToTopology cuts the plan down to what someone has set in place on a topology's owner: the Cluster's step takes back the rest.
// What only a rollout would take back is lost. The plan could not count its Machines, since it renders the owner from the Cluster.
func (p *planner) leaveToTopology() {
	p.Changes, p.Unrestorable = slices.DeleteFunc(p.Changes, p.setByTopology), nil
	p.restore()
	byHand := sets.New[string]()
	for _, change := range p.difference.Changes {
		if change.Effect == history.Rollout && !p.setByTopology(change) {
			byHand.Insert(change.Field())
		}
	}
	for _, entry := range p.undone {
		for _, field := range entry.AlsoChanged {
			if entry.Manager != capi.TopologyManager && p.isHeld(kinds.Path(field).Names(), false) {
				byHand.Insert(field)
			}
		}
	}
	for _, field := range sets.List(byHand) {
		p.lose("%s was changed on the object itself, and not through the topology: take it back there", field)
	}
}
