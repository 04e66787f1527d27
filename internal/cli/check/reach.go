package check

import (
	"cmp"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// objectKey identifies an object, whatever its API version.
type objectKey struct {
	namespace string
	capi.Ref
}

func keyOfKind(kind schema.GroupVersionKind, namespace, name string) objectKey {
	return objectKey{namespace, capi.Ref{APIGroup: kind.Group, Kind: kind.Kind, Name: name}}
}

// namespaceKey puts a Namespace in itself, whatever Kustomize or a default would have it be in.
func namespaceKey(name string) objectKey { return keyOfKind(capi.Namespace, name, name) }

// keyOf gives an object that names no namespace the run's.
func (r *Run) keyOf(object *unstructured.Unstructured) objectKey {
	if object.GroupVersionKind() == capi.Namespace {
		return namespaceKey(object.GetName())
	}
	return objectKey{cmp.Or(object.GetNamespace(), r.Namespace), capi.RefTo(object)}
}

// inClusterAPI reports whether the kind is one of Cluster API's or, by its group or its name, a provider's.
func (k objectKey) inClusterAPI() bool {
	return strings.HasSuffix(k.APIGroup, clusterv1.GroupVersion.Group) || kinds.IsMachineTemplate(k.Kind)
}

// isShared reports whether many Clusters may use the object.
func (k objectKey) isShared() bool {
	return k.GroupKind() == capi.ClusterClass.GroupKind() || kinds.IsTemplate(k.Kind)
}

// Reach is the objects, in the input or live, on which a change has a bearing. A nil Reach has every object.
type Reach sets.Set[objectKey]

// Has reports whether the change reaches an object.
func (r Reach) Has(namespace string, ref capi.Ref) bool {
	return r == nil || sets.Set[objectKey](r).Has(objectKey{namespace, ref})
}

// graph says which objects depend on which. A Cluster and its parts depend on
// each other, so a change to one part reaches them all. A template or a class
// depends on none of its users, so a change to one user reaches no other.
type graph struct {
	uses, usedBy map[objectKey][]objectKey
}

func newGraph() graph { return graph{map[objectKey][]objectKey{}, map[objectKey][]objectKey{}} }

// add takes an object in any API version, valid or not. It reads references by
// their shape, so that it follows those of kinds that we do not know too.
func (g graph) add(key objectKey, object *unstructured.Unstructured) {
	g.link(key, namespaceKey(key.namespace))
	for _, used := range referencesIn(object.Object["spec"], key.namespace) {
		g.link(key, used)
	}
	for _, part := range partners(key, object) {
		g.link(key, part)
		g.link(part, key)
	}
	if key.GroupKind() == capi.Cluster.GroupKind() {
		inTopology := func(path ...string) string {
			return capi.String(object, append([]string{"spec", "topology"}, path...)...)
		}
		if class := cmp.Or(inTopology("classRef", "name"), inTopology("class")); class != "" {
			g.link(key, keyOfKind(capi.ClusterClass, cmp.Or(inTopology("classRef", "namespace"), inTopology("classNamespace"), key.namespace), class))
		}
	}
}

func (g graph) link(user, used objectKey) {
	g.uses[user], g.usedBy[used] = append(g.uses[user], used), append(g.usedBy[used], user)
}

// partners are a Cluster's control plane and infrastructure, or the Cluster that another object claims.
func partners(key objectKey, object *unstructured.Unstructured) []objectKey {
	spec, _ := object.Object["spec"].(map[string]any)
	if key.GroupKind() == capi.Cluster.GroupKind() {
		return referencesIn([]any{spec["controlPlaneRef"], spec["infrastructureRef"]}, key.namespace)
	}
	name := cmp.Or(capi.String(object, "spec", "clusterName"), capi.String(object, "metadata", "labels", clusterv1.ClusterNameLabel))
	if name == "" || !key.inClusterAPI() || key.isShared() {
		return nil
	}
	return []objectKey{keyOfKind(capi.Cluster, key.namespace, name)}
}

// referencesIn finds every value with a kind, a name, and an API group or version.
func referencesIn(value any, namespace string) (keys []objectKey) {
	switch value := value.(type) {
	case map[string]any:
		if ref := capi.RefIn(value); ref.APIGroup != "" && ref.Kind != "" && ref.Name != "" {
			return []objectKey{{namespace, ref}}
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
func closure(start sets.Set[objectKey], edges map[objectKey][]objectKey) sets.Set[objectKey] {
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
