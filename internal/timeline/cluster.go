package timeline

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Cluster is the objects of a cluster that have a history, the deleted ones too.
type Cluster struct {
	// Itself is the Cluster. It has a history only if it has a topology.
	Itself *Object
	// Classes are the one that it uses, and any that it did.
	Classes []*Object
	// Templates are those of the classes and of the owners that no topology maintains, now or in a revision that is kept.
	// The infrastructure of MachinePools is among them.
	Templates []*Object
	// Owners has the control plane first, even one without Machines, and MachinePools last.
	Owners []*Object
	// Others are the infrastructure cluster and the health checks.
	Others []*Object
	// Unread says what the caller may not read.
	Unread []string
}

// Groups are the objects in the order in which to restore them.
func (c *Cluster) Groups() [][]*Object {
	if !c.Itself.hasTopology() {
		return [][]*Object{c.Templates, c.Classes, c.Owners, c.Others}
	}
	return [][]*Object{c.Templates, c.Classes, {c.Itself}, c.Owners, c.Others}
}

func (o *Object) hasTopology() bool { return graph.Topology.In(o.Object) != nil }

// Objects is [Cluster.Groups] in one list.
func (c *Cluster) Objects() []*Object { return slices.Concat(c.Groups()...) }

// Gather reads a Cluster's objects.
func (a *Archive) Gather(ctx context.Context, cluster *Object) (*Cluster, error) {
	c := &Cluster{Itself: cluster}
	if a.Forbidden != "" {
		c.Unread = []string{a.Forbidden}
	}
	if err := a.gatherMembers(ctx, c); err != nil {
		return nil, err
	}
	var classes []graph.Key
	for _, state := range cluster.statesEver("classRef") {
		var decoded map[string]any
		_ = json.Unmarshal(state, &decoded) // A revision that is lost names no class.
		if class := ClassIn(decoded, cluster.GetNamespace()); class.Name != "" {
			classes = append(classes, graph.Key{GroupKind: graph.ClassKind, Namespace: class.Namespace, Name: class.Name})
		}
	}
	if err := a.gatherNamed(ctx, c, classes); err != nil {
		return nil, err
	}
	return c, a.gatherNamed(ctx, c, templatesEver(slices.Concat(c.Classes, c.Owners)))
}

// gatherMembers reads the objects that name the Cluster, or that it names.
func (a *Archive) gatherMembers(ctx context.Context, c *Cluster) error {
	typed, err := capi.Typed[clusterv1.Cluster](c.Itself.Unstructured)
	if err != nil {
		return err
	}
	live := fleet.Live{Reader: a.Client, Unlisted: func(kind *kinds.Kind, err error) { c.cannotRead(kind.Kind+"s", err) }}
	members, err := live.Members(ctx, typed)
	if err != nil {
		return err
	}
	key := graph.KeyOf(c.Itself.Unstructured)
	for _, kind := range []schema.GroupKind{capi.MachinePool.GroupKind(), graph.HealthCheckKind} {
		found, err := a.live.Referrers(ctx, kind, key)
		if err := c.skip(kind.Kind+"s", err); err != nil {
			return err
		}
		members = append(members, found...)
	}
	for _, member := range members {
		c.add(a.Open(ctx, member))
	}
	named := slices.Clone(a.members[key])
	for _, ref := range graph.Defined([]graph.Reference{
		graph.ReferenceAt(c.Itself.Unstructured, graph.ControlPlaneRef), graph.ReferenceAt(c.Itself.Unstructured, graph.InfrastructureRef),
	}) {
		named = append(named, ref.Target)
	}
	err = a.gatherNamed(ctx, c, named)
	slices.SortStableFunc(c.Owners, func(a, b *Object) int { return cmp.Compare(a.rank(), b.rank()) })
	return err
}

// rank orders the owners of a cluster.
func (o *Object) rank() int {
	switch kind := o.Kind(); {
	case kind.Role == kinds.ControlPlane:
		return 0
	case kind.IsOwner():
		return 1
	default:
		return 2
	}
}

// gatherNamed adds the objects that the cluster does not have yet.
func (a *Archive) gatherNamed(ctx context.Context, c *Cluster, keys []graph.Key) error {
	seen := sets.New[graph.Key]()
	for _, object := range c.Objects() {
		seen.Insert(graph.KeyOf(object.Unstructured))
	}
	for _, key := range keys {
		if seen.Has(key) {
			continue
		}
		seen.Insert(key)
		object, err := a.Find(ctx, key)
		if err == nil {
			c.add(object)
		} else if err := c.skip(key.String(), err); err != nil {
			return err
		}
	}
	return nil
}

// add puts an object in its group. It passes over a kind that has no history.
func (c *Cluster) add(o *Object) {
	switch kind := o.Kind(); {
	case kind == nil:
	case kind.GroupVersionKind == capi.ClusterClass:
		c.Classes = append(c.Classes, o)
	case kind.IsReferredTo():
		c.Templates = append(c.Templates, o)
	case kind.IsOwner(), kind.KubernetesVersion != "":
		c.Owners = append(c.Owners, o)
	default:
		c.Others = append(c.Others, o)
	}
}

// templatesEver are the templates that some objects refer to, or did in a kept revision. A topology's copies are left out.
func templatesEver(users []*Object) (keys []graph.Key) {
	for _, user := range users {
		if capi.TopologyOwned(user) {
			continue
		}
		for _, state := range user.statesEver("name") {
			for _, ref := range changedReferences(nil, state) {
				keys = append(keys, graph.KeyAt(user.GetNamespace(), ref.To))
			}
		}
	}
	return keys
}

// skip passes over an object that is gone or may not be read, and returns any other error.
func (c *Cluster) skip(name string, err error) error {
	if apierrors.IsForbidden(err) {
		c.cannotRead(name, err)
	} else if !IsGone(err) {
		return err
	}
	return nil
}

func (c *Cluster) cannotRead(what string, err error) {
	c.Unread = append(c.Unread, what+": "+Explain(err))
}

// ClassIn names the class of a decoded Cluster of a namespace. It has no name if there is none.
func ClassIn(cluster map[string]any, namespace string) client.ObjectKey {
	name, _ := graph.Topology.Child("classRef.name").In(cluster).(string)
	own, _ := graph.Topology.Child("classRef.namespace").In(cluster).(string)
	return client.ObjectKey{Namespace: cmp.Or(own, namespace), Name: name}
}
