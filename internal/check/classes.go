package check

import (
	"cmp"
	"context"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/preflight"
)

// classOf is the class of a Cluster's topology. It is zero if there is none, and for nil.
func classOf(cluster *unstructured.Unstructured) graph.Key {
	if cluster != nil {
		for _, target := range graph.Targets(cluster) {
			if target.GroupKind == graph.ClassKind {
				return target
			}
		}
	}
	return graph.Key{}
}

// findTopologies finds the Clusters to render: those in the input, and the live ones, in any namespace,
// whose class or its templates are in the input. It returns a row for each such class that no Cluster uses.
func (c *checker) findTopologies(ctx context.Context) (unused []*row) {
	changed, used := c.changedClasses(ctx), sets.New[graph.Key]()
	for key, in := range c.input {
		if key.GroupKind == graph.ClusterKind && graph.Topology.In(in.Object) != nil {
			c.topologies[key] = in
			used.Insert(classOf(in.Unstructured))
		}
	}
	for _, cluster := range c.possibleUsersOf(ctx, changed) {
		key, class := graph.KeyOf(cluster), classOf(cluster)
		if changed[class] == nil || c.input[key] != nil || isBeingDeleted(cluster) {
			continue
		}
		used.Insert(class)
		if c.reaches(key) {
			c.topologies[key] = changed[class]
		}
	}
	for class, in := range changed {
		if !used.Has(class) {
			r := newRow(in.key, in)
			r.worsen(preflight.Unchecked)
			r.add(warningAt(r.Location, "UnusedClass",
				"no Cluster uses the class, and its templates are complete only with a Cluster's variables; add one to the input"))
			unused = append(unused, r)
		}
	}
	return unused
}

// changedClasses has each class that the input changes, with the object that does. It also finds the placeholders.
func (c *checker) changedClasses(ctx context.Context) map[graph.Key]*inputObject {
	withTemplates := sets.New[string]()
	for key := range c.input {
		if kinds.IsTemplate(key.Kind) {
			withTemplates.Insert(key.Namespace)
		}
	}
	classes, changed := map[graph.Key]*unstructured.Unstructured{}, map[graph.Key]*inputObject{}
	for _, namespace := range sets.List(withTemplates) {
		live, err := c.list(ctx, capi.ClusterClass, namespace)
		c.noteUnlisted("ClusterClasses", namespace, err)
		for _, class := range live {
			classes[graph.KeyOf(class)] = class
		}
	}
	for key, in := range c.input {
		if key.GroupKind == graph.ClassKind {
			classes[key], changed[key] = in.Unstructured, in
		}
	}
	for key, class := range classes {
		for _, template := range graph.Targets(class) {
			if in := c.input[template]; in != nil {
				in.isPlaceholder = true
				c.placeholders[key], changed[key] = append(c.placeholders[key], in), cmp.Or(changed[key], in)
			}
		}
	}
	return changed
}

// possibleUsersOf lists every Cluster or, failing that, those in the namespaces of some classes.
func (c *checker) possibleUsersOf(ctx context.Context, classes map[graph.Key]*inputObject) []*unstructured.Unstructured {
	if len(classes) == 0 {
		return nil
	}
	clusters, err := c.list(ctx, capi.Cluster, metav1.NamespaceAll)
	if err == nil {
		return clusters
	}
	c.note(uncheckedBy(nil, err, "the live Clusters that use a class from another namespace were left out"))
	for _, class := range slices.SortedFunc(maps.Keys(classes), graph.Compare) {
		local, err := c.list(ctx, capi.Cluster, class.Namespace)
		c.noteUnlisted("Clusters", class.Namespace, err)
		clusters = append(clusters, local...)
	}
	return clusters
}
