package timeline

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/preflight"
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

// HasTopology reports whether the Cluster uses a class.
func (c *Cluster) HasTopology() bool { return c.Itself.Kind().Content.Path.In(c.Itself.Object) != nil }

// Objects are all of them, in the order in which to restore them.
func (c *Cluster) Objects() []*Object {
	objects := slices.Concat(c.Templates, c.Classes)
	if c.HasTopology() {
		objects = append(objects, c.Itself)
	}
	return append(objects, c.Owners...)
}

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
		c.Owners = append(c.Owners, Open(InRecordedVersion(ctx, reader, owner)))
	}
	for _, key := range c.classesEver() {
		class := capi.New(capi.ClusterClass)
		if err := reader.Get(ctx, key, class); err == nil {
			c.Classes = append(c.Classes, Open(class))
		} else if err := c.skip("clusterclass/"+key.Name, err); err != nil {
			return nil, err
		}
	}
	seen := sets.New[graph.Key]()
	for _, user := range slices.Concat(c.Classes, c.Owners) {
		if capi.TopologyOwned(user) {
			continue
		}
		for _, ref := range user.templatesEver() {
			key := graph.Key{GroupKind: ref.GroupKind(), Namespace: user.GetNamespace(), Name: ref.Name}
			if seen.Has(key) {
				continue
			}
			seen.Insert(key)
			if template, err := Get(ctx, reader, key.Namespace, ref); err == nil {
				c.Templates = append(c.Templates, Open(template))
			} else if err := c.skip(key.String(), err); err != nil {
				return nil, err
			}
		}
	}
	return c, nil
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
	_, why := preflight.Explain(err)
	c.Unread = append(c.Unread, what+": "+why)
}

func (c *Cluster) classesEver() (keys []client.ObjectKey) {
	add := func(cluster map[string]any) {
		if key := ClassIn(cluster, c.Itself.GetNamespace()); key.Name != "" && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	if add(c.Itself.Object); c.Itself.History == nil {
		return keys
	}
	for _, entry := range c.Itself.History.Revisions {
		if bytes.Contains(entry.Prior, []byte(`"classRef"`)) {
			var earlier map[string]any
			fields, _ := c.Itself.History.At(entry.Revision - 1) // One that is not kept names no class.
			_ = json.Unmarshal(fields, &earlier)
			add(earlier)
		}
	}
	return keys
}

// ClassIn names the class of a decoded Cluster of a namespace. It has no name if there is none.
func ClassIn(cluster map[string]any, namespace string) client.ObjectKey {
	object := &unstructured.Unstructured{Object: cluster}
	return client.ObjectKey{Namespace: cmp.Or(capi.StringAt(object, "spec.topology.classRef.namespace"), namespace), Name: capi.StringAt(object, "spec.topology.classRef.name")}
}
