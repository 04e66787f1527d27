package undo

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
)

const inClassOrVariables = "the ClusterClass, its templates or the Cluster's variables: change it there"

// topologyFields maps an owner's fields to where its entry in a Cluster's
// topology holds them. Its entry in the ClusterClass has them in the same place.
var topologyFields = map[string]string{
	"spec.template.metadata":             "metadata",
	"spec.template.spec.taints":          "taints",
	"spec.template.spec.readinessGates":  "readinessGates",
	"spec.template.spec.deletion":        "deletion",
	"spec.template.spec.failureDomain":   "failureDomain",
	"spec.template.spec.minReadySeconds": "minReadySeconds",
	"spec.deletion.order":                "deletion.order",
	"spec.rollout.strategy":              "rollout.strategy",
	"spec.remediation.maxInFlight":       "healthCheck.remediation.maxInFlight",

	"spec.machineTemplate.metadata":            "metadata",
	"spec.machineTemplate.spec.taints":         "taints",
	"spec.machineTemplate.spec.readinessGates": "readinessGates",
	"spec.machineTemplate.spec.deletion":       "deletion",
}

func (p *planner) topologyPath(change history.Change) []string {
	if capi.IsKCP(p.owner) && change.Path[1] != "machineTemplate" {
		return nil
	}
	for n := range change.Path {
		if to, ok := topologyFields[strings.Join(change.Path[:n+1], ".")]; ok {
			return append(strings.Split(to, "."), change.Path[n+1:]...)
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
	if err := p.client.Get(ctx, client.ObjectKey{Namespace: p.owner.GetNamespace(), Name: p.owner.GetLabels()[clusterv1.ClusterNameLabel]}, before); err != nil {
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
	if capi.IsKCP(p.owner) && len(entry) == 0 {
		unstructured.RemoveNestedField(after.Object, "spec", "topology", "controlPlane")
	}
	p.Before, p.After = before, after
	return nil
}

func (p *planner) refuseThroughTopology(reasons []string) error {
	hint := ""
	if !p.InPlaceOnly && (p.Rollout() || p.Changes == nil) {
		hint = ". --in-place-only leaves out what replaces machines"
	}
	return refuse("%s is managed by the topology of Cluster %s, and %s%s",
		capi.Short(p.owner), p.owner.GetLabels()[clusterv1.ClusterNameLabel], strings.Join(reasons, "; "), hint)
}

// setByTopology reports whether the topology controller has a say in a change.
// It has none in a field that someone set on the owner by hand.
func (p *planner) setByTopology(change history.Change) bool {
	if change.From == nil {
		return true
	}
	var path []string
	for _, name := range change.Path {
		path = append(path, gjson.Escape("f:"+name))
	}
	return slices.ContainsFunc(p.owner.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == capi.TopologyManager && capi.ManagedFields(entry).Get(strings.Join(path, ".")).Exists()
	})
}

// entries are the owner's parts of the Cluster and of its class, not copies.
func (p *planner) entries(cluster, class *unstructured.Unstructured) (entry, classEntry map[string]any, err error) {
	topology := child(child(cluster.Object, "spec"), "topology")
	if capi.IsKCP(p.owner) {
		return child(topology, "controlPlane"), child(child(class.Object, "spec"), "controlPlane"), nil
	}
	name := p.owner.GetLabels()[clusterv1.ClusterTopologyMachineDeploymentNameLabel]
	if entry = pool(topology, "name", name); entry == nil {
		return nil, nil, refuse("Cluster %s no longer has the pool %s in its topology", cluster.GetName(), name)
	}
	return entry, pool(child(class.Object, "spec"), "class", entry["class"]), nil
}

// child returns a member that is an object, and adds it if need be.
func child(parent map[string]any, name string) map[string]any {
	member, ok := parent[name].(map[string]any)
	if !ok {
		member = map[string]any{}
		parent[name] = member
	}
	return member
}

func pool(parent map[string]any, key string, value any) map[string]any {
	pools, _ := child(parent, "workers")["machineDeployments"].([]any)
	for _, item := range pools {
		if item, _ := item.(map[string]any); item[key] == value {
			return item
		}
	}
	return nil
}

// restoreIn makes a change in the owner's entry, or says why it cannot be made there.
func (p *planner) restoreIn(entry, classEntry map[string]any, change history.Change, class string) (why string, err error) {
	path, whole := p.topologyPath(change), false
	switch {
	case change.Path[len(change.Path)-1] == "version":
		return "comes from spec.topology.version: change it there", nil
	case path == nil:
		return "comes from " + inClassOrVariables, nil
	case path[0] == "rollout":
		// The Cluster's strategy replaces the class's as a whole.
		path, change.To, whole = path[:2], valueAt(p.restored.Object, "spec", "rollout", "strategy"), true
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
