package undo

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

const (
	topology kinds.Path = "spec.topology"

	inClassOrVariables = "the ClusterClass, its templates or the Cluster's variables: change it there"
)

// topologyPath is where the owner's entry in a Cluster's topology has a field,
// or nil. Its entry in the ClusterClass has it in the same place.
func (p *planner) topologyPath(field []string) []string {
	for inOwner, inEntry := range p.kind.Topology.Fields {
		if inOwner.Covers(field) {
			return append(inEntry.Names(), field[len(inOwner.Names()):]...)
		}
	}
	return nil
}

// routeThroughTopology has the undo written to the Cluster, if that owns the
// changed fields. The topology controller would put a write to the owner back.
func (p *planner) routeThroughTopology(ctx context.Context) error {
	if !capi.TopologyOwned(p.owner) || !slices.ContainsFunc(p.Changes, p.setByTopology) {
		return nil
	}
	before, class := capi.New(capi.Cluster), capi.New(capi.ClusterClass)
	if err := p.client.Get(ctx, client.ObjectKey{Namespace: p.owner.GetNamespace(), Name: capi.ClusterName(p.owner)}, before); err != nil {
		return err
	}
	cluster, err := capi.Typed[clusterv1.Cluster](before)
	if err != nil {
		return err
	}
	if err := p.client.Get(ctx, cluster.GetClassKey(), class); err != nil {
		return err
	}
	after := before.DeepCopy()
	entry, classEntry, err := p.entries(after, class)
	if err != nil {
		return err
	}

	p.classChangedSinceRevision = p.changeSinceRevision(class) != ""
	var refused []string
	for _, change := range p.Changes {
		if why, err := p.restoreIn(entry, classEntry, change, class.GetName()); err != nil {
			return err
		} else if why != "" {
			refused = append(refused, change.Field()+" "+why)
		}
	}
	if refused != nil {
		return p.refuseThroughTopology(refused)
	}
	if len(entry) == 0 { // The schema refuses an empty object.
		unstructured.RemoveNestedField(after.Object, topology.Child(p.kind.Topology.Entry).Names()...)
	}
	p.Before, p.After, p.cluster = before, after, cluster
	return nil
}

func (p *planner) refuseThroughTopology(reasons []string) error {
	hint := ""
	if !p.InPlaceOnly && (p.Rollout() || p.Changes == nil) {
		hint = ". --in-place-only leaves out what replaces machines"
	}
	return refuse("%s is managed by the topology of Cluster %s, and %s%s",
		capi.Short(p.owner), capi.ClusterName(p.owner), strings.Join(reasons, "; "), hint)
}

// setByTopology reports whether the topology controller has a say in a change.
// It has none in a field that someone set on the owner by hand.
func (p *planner) setByTopology(change history.Change) bool {
	return change.From == nil || slices.ContainsFunc(p.owner.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == capi.TopologyManager && capi.Holds(entry, change.Path...)
	})
}

// entries are the owner's parts of the Cluster and of its class, not copies.
func (p *planner) entries(cluster, class *unstructured.Unstructured) (entry, classEntry map[string]any, err error) {
	place := p.kind.Topology
	inCluster, inClass := topology.Child(place.Entry), kinds.Path("spec").Child(place.Entry)
	if place.NameLabel == "" {
		return objectAt(cluster.Object, inCluster), objectAt(class.Object, inClass), nil
	}
	name := p.owner.GetLabels()[place.NameLabel]
	if entry = itemWith(inCluster.In(cluster.Object), "name", name); entry == nil {
		return nil, nil, refuse("Cluster %s no longer has the pool %s in its topology", cluster.GetName(), name)
	}
	return entry, itemWith(inClass.In(class.Object), "class", entry["class"]), nil
}

// objectAt returns a field that is an object, and adds it if need be.
func objectAt(object map[string]any, path kinds.Path) map[string]any {
	for _, name := range path.Names() {
		if _, ok := object[name].(map[string]any); !ok {
			object[name] = map[string]any{}
		}
		object = object[name].(map[string]any)
	}
	return object
}

// itemWith returns the item of a list whose key has a value, or nil.
func itemWith(list any, key string, value any) map[string]any {
	items, _ := list.([]any)
	for _, item := range items {
		if item, _ := item.(map[string]any); item[key] == value {
			return item
		}
	}
	return nil
}

// restoreIn makes a change in the owner's entry, or says why it cannot be made there.
func (p *planner) restoreIn(entry, classEntry map[string]any, change history.Change, class string) (why string, err error) {
	path, whole := p.topologyPath(change.Path), false
	switch {
	case p.kind.KubernetesVersion.Covers(change.Path) && isOlder(unquoted(change.To), unquoted(change.From)):
		return "comes from spec.topology.version: " + noTopologyDowngrade, nil
	case p.kind.KubernetesVersion.Covers(change.Path):
		return "comes from spec.topology.version: change it there", nil
	case path == nil:
		return "comes from " + inClassOrVariables, nil
	case p.kind.RolloutStrategy.Covers(change.Path):
		// The Cluster's strategy replaces the class's as a whole.
		strategy := p.kind.RolloutStrategy.Names()
		path, change.To, whole = p.topologyPath(strategy), valueAt(p.restored.Object, strategy...), true
		if valueAt(entry, "rollout", "after") != nil {
			classEntry = nil // That alone hides the class's strategy.
		}
	}
	override, fromClass := valueAt(entry, path...), valueAt(classEntry, path...)
	overridden := override != nil
	switch {
	case overridden && !whole && !bytes.Equal(override, change.From) && !bytes.Equal(override, change.To):
		return "has a newer value there, which is in no revision yet: wait for it to arrive, or change it there", nil
	case change.To == nil && !p.setByTopology(change):
		return "was added by hand: remove it from " + capi.Short(p.owner) + " first", nil
	case change.To == nil && (fromClass != nil || !overridden):
		return fmt.Sprintf("is supplied by ClusterClass %s: remove it there", class), nil
	case bytes.Equal(change.To, fromClass):
		change.To = nil // The class gives this value again once nothing overrides it.
	case !overridden:
		pinned := fmt.Sprintf("%s is now pinned in the Cluster as an override: changes to it in ClusterClass %s will not reach %s",
			history.Change{Path: path}.Field(), class, capi.Short(p.owner))
		// A value that an edit of the Cluster took away is only put back.
		if (change.From != nil || p.classChangedSinceRevision) && !slices.Contains(p.Warnings, pinned) {
			p.warn("%s", pinned)
		}
	}
	return "", history.Change{Path: path, To: change.To}.Apply(entry)
}

func valueAt(object map[string]any, path ...string) json.RawMessage {
	value, found, _ := unstructured.NestedFieldNoCopy(object, path...)
	if !found {
		return nil
	}
	text, _ := json.Marshal(value) // It was decoded from JSON.
	return text
}
