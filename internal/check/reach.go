package check

import (
	"cmp"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

func keyOfKind(kind schema.GroupVersionKind, namespace, name string) graph.Key {
	return graph.Key{GroupKind: kind.GroupKind(), Namespace: namespace, Name: name}
}

// namespaceKey puts a Namespace in itself, whatever Kustomize or a default would have it be in.
func namespaceKey(name string) graph.Key { return keyOfKind(capi.Namespace, name, name) }

// keyOf gives an object that names no namespace the run's.
func (r *Run) keyOf(object *unstructured.Unstructured) graph.Key {
	if object.GroupVersionKind() == capi.Namespace {
		return namespaceKey(object.GetName())
	}
	return graph.KeyAt(cmp.Or(object.GetNamespace(), r.Namespace), capi.RefTo(object))
}

// inClusterAPI reports whether the kind is one of Cluster API's or, by its group or its name, a provider's.
func inClusterAPI(k graph.Key) bool {
	return strings.HasSuffix(k.Group, clusterv1.GroupVersion.Group) || kinds.IsMachineTemplate(k.Kind)
}

// isShared reports whether many Clusters may use the object.
func isShared(k graph.Key) bool {
	return k.GroupKind == capi.ClusterClass.GroupKind() || kinds.IsTemplate(k.Kind)
}

// Reach is the objects, in the input or live, on which a change has a bearing. A nil Reach has every object.
type Reach sets.Set[graph.Key]

// Has reports whether the change reaches an object.
func (r Reach) Has(namespace string, ref capi.Ref) bool {
	return r == nil || sets.Set[graph.Key](r).Has(graph.KeyAt(namespace, ref))
}

// dependencies say which objects depend on which. A Cluster and its parts depend on
// each other, so a change to one part reaches them all. A template or a class
// depends on none of its users, so a change to one user reaches no other.
type dependencies struct {
	uses, usedBy map[graph.Key][]graph.Key
}

func newDependencies() dependencies {
	return dependencies{map[graph.Key][]graph.Key{}, map[graph.Key][]graph.Key{}}
}

// add takes an object in any API version, valid or not. It reads references by
// their shape, so that it follows those of kinds that we do not know too.
func (g dependencies) add(key graph.Key, object *unstructured.Unstructured) {
	g.link(key, namespaceKey(key.Namespace))
	for _, used := range referencesIn(object.Object["spec"], key.Namespace) {
		g.link(key, used)
	}
	for _, part := range partners(key, object) {
		g.link(key, part)
		g.link(part, key)
	}
	if key.GroupKind == capi.Cluster.GroupKind() {
		inTopology := func(path ...string) string {
			return capi.String(object, append([]string{"spec", "topology"}, path...)...)
		}
		if class := cmp.Or(inTopology("classRef", "name"), inTopology("class")); class != "" {
			g.link(key, keyOfKind(capi.ClusterClass, cmp.Or(inTopology("classRef", "namespace"), inTopology("classNamespace"), key.Namespace), class))
		}
	}
}

func (g dependencies) link(user, used graph.Key) {
	g.uses[user], g.usedBy[used] = append(g.uses[user], used), append(g.usedBy[used], user)
}

// partners are a Cluster's control plane and infrastructure, or the Cluster that another object claims.
func partners(key graph.Key, object *unstructured.Unstructured) []graph.Key {
	spec, _ := object.Object["spec"].(map[string]any)
	if key.GroupKind == capi.Cluster.GroupKind() {
		return referencesIn([]any{spec["controlPlaneRef"], spec["infrastructureRef"]}, key.Namespace)
	}
	name := cmp.Or(capi.String(object, "spec", "clusterName"), capi.String(object, "metadata", "labels", clusterv1.ClusterNameLabel))
	if name == "" || !inClusterAPI(key) || isShared(key) {
		return nil
	}
	return []graph.Key{keyOfKind(capi.Cluster, key.Namespace, name)}
}

// referencesIn finds every value with a kind, a name, and an API group or version.
func referencesIn(value any, namespace string) (keys []graph.Key) {
	switch value := value.(type) {
	case map[string]any:
		if ref := capi.RefIn(value); ref.APIGroup != "" && ref.Kind != "" && ref.Name != "" {
			return []graph.Key{graph.KeyAt(namespace, ref)}
		}
		for _, member := range value {
			keys = append(keys, referencesIn(member, namespace)...)
		}
	case []any:
		for _, item := range value {
			keys = append(keys, referencesIn(item, namespace)...)
		}
	}
	return keys
}

// closure is start, and all that edges lead to from there.
func closure(start sets.Set[graph.Key], edges map[graph.Key][]graph.Key) sets.Set[graph.Key] {
	found := start.Clone()
	for queue := start.UnsortedList(); len(queue) > 0; queue = queue[1:] {
		for _, next := range edges[queue[0]] {
			if !found.Has(next) {
				found.Insert(next)
				queue = append(queue, next)
			}
		}
	}
	return found
}
