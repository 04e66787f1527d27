package timeline

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// Cluster is the objects of a cluster that have a history.
type Cluster struct {
	// Itself is the Cluster. It has a history only if it has a topology.
	Itself *Object
	// Classes are the one that it uses, and any that it did.
	Classes []*Object
	// Templates are those of the classes and of the owners that no topology maintains, now or in a revision that is kept.
	Templates []*Object
	// Owners has the control plane first.
	Owners []*Object
	// Unread says what the caller may not read.
	Unread []string
}

// Groups are the objects in the order in which to restore them.
func (c *Cluster) Groups() [][]*Object {
	if graph.Topology.In(c.Itself.Object) == nil {
		return [][]*Object{c.Templates, c.Classes, c.Owners}
	}
	return [][]*Object{c.Templates, c.Classes, {c.Itself}, c.Owners}
}

// Objects is [Cluster.Groups] in one list.
func (c *Cluster) Objects() []*Object { return slices.Concat(c.Groups()...) }

// Gather reads a Cluster's objects.
func Gather(ctx context.Context, reader client.Client, object *unstructured.Unstructured) (*Cluster, error) {
	typed, err := capi.Typed[clusterv1.Cluster](object)
	if err != nil {
		return nil, err
	}
	c := &Cluster{Itself: Open(object)}
	live := fleet.Live{Reader: reader, Unlisted: func(kind *kinds.Kind, err error) { c.cannotRead(kind.Kind+"s", err) }}
	members, err := live.Members(ctx, typed)
	if err != nil {
		return nil, err
	}
	for _, owner := range members {
		c.Owners = append(c.Owners, Open(fleet.InRecordedVersion(ctx, reader, owner)))
	}
	var classes []client.ObjectKey
	for _, state := range c.Itself.statesEver("classRef") {
		var decoded map[string]any
		_ = json.Unmarshal(state, &decoded) // A revision that is lost names no class.
		key, class := ClassIn(decoded, object.GetNamespace()), capi.New(capi.ClusterClass)
		if key.Name == "" || slices.Contains(classes, key) {
			continue
		}
		classes = append(classes, key)
		if err := reader.Get(ctx, key, class); err == nil {
			c.Classes = append(c.Classes, Open(class))
		} else if err := c.skip("clusterclass/"+key.Name, err); err != nil {
			return nil, err
		}
	}
	for _, key := range templatesEver(slices.Concat(c.Classes, c.Owners)) {
		if template, err := Get(ctx, reader, key.Namespace, key.Ref()); err == nil {
			c.Templates = append(c.Templates, Open(template))
		} else if err := c.skip(key.String(), err); err != nil {
			return nil, err
		}
	}
	return c, nil
}

// templatesEver are the templates that some objects refer to, or did in a kept revision. A topology's copies are left out.
func templatesEver(users []*Object) (keys []graph.Key) {
	for _, user := range users {
		if capi.TopologyOwned(user) {
			continue
		}
		for _, state := range user.statesEver("name") {
			for _, ref := range changedReferences(nil, state) {
				if key := graph.KeyAt(user.GetNamespace(), ref.To); !slices.Contains(keys, key) {
					keys = append(keys, key)
				}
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
