package timeline

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
)

// Fleet is the revisions of many clusters. An object that several share is in it once.
type Fleet struct {
	Revisions []*Revision
	// Clusters counts those that were selected.
	Clusters int
	// Unread says what the caller may not read, and WithoutHistory counts the objects that have none.
	Unread         []string
	WithoutHistory int

	clusterOf map[graph.Key]string
}

// ClusterOf names the first Cluster that uses an object, or is "".
func (f *Fleet) ClusterOf(object *Object) string {
	return f.clusterOf[graph.KeyOf(object.Unstructured)]
}

func (f *Fleet) has(object *Object) bool {
	_, has := f.clusterOf[graph.KeyOf(object.Unstructured)]
	return has
}

func (f *Fleet) add(cluster *Cluster) {
	revisions, _ := cluster.Revisions() // The objects that have none are counted below.
	f.Revisions = append(f.Revisions, slices.DeleteFunc(revisions, func(r *Revision) bool { return f.has(r.Object) })...)
	for _, object := range slices.DeleteFunc(cluster.Objects(), f.has) {
		f.clusterOf[graph.KeyOf(object.Unstructured)] = cluster.Itself.GetName()
		if object.Err != nil {
			f.WithoutHistory++
		}
	}
	f.clusterOf[graph.KeyOf(cluster.Itself.Unstructured)] = cluster.Itself.GetName()
	f.Unread = append(f.Unread, cluster.Unread...)
}

// GatherFleet reads the selected Clusters, the deleted ones too. The archive's client should remember what it has read.
func (a *Archive) GatherFleet(ctx context.Context, selector labels.Selector) (*Fleet, error) {
	selected, err := a.clusters(ctx)
	if err != nil {
		return nil, err
	}
	selected = slices.DeleteFunc(selected, func(c *Object) bool { return !selector.Matches(labels.Set(c.GetLabels())) })
	clusters := make([]*Cluster, len(selected))
	var group errgroup.Group
	group.SetLimit(12)
	for i := range clusters {
		group.Go(func() (err error) {
			clusters[i], err = a.Gather(ctx, selected[i])
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	f := &Fleet{Clusters: len(clusters), clusterOf: map[graph.Key]string{}}
	for _, cluster := range clusters {
		f.add(cluster)
	}
	if selector.Empty() {
		rest, err := a.unattached(ctx, f)
		if err != nil {
			return nil, err
		}
		f.add(rest)
	}
	slices.SortStableFunc(f.Revisions, byTime)
	f.Revisions, f.Unread = underCauses(f.Revisions), slices.Compact(slices.Sorted(slices.Values(f.Unread)))
	return f, nil
}

// clusters are the live ones, and then the deleted ones.
func (a *Archive) clusters(ctx context.Context) (all []*Object, _ error) {
	list := capi.NewList(capi.Cluster)
	if err := a.Client.List(ctx, list, client.InNamespace(a.namespace)); err != nil {
		return nil, err
	}
	live := sets.New[graph.Key]()
	for i := range list.Items {
		all = append(all, a.Open(ctx, &list.Items[i]))
		live.Insert(graph.KeyOf(&list.Items[i]))
	}
	for _, key := range slices.SortedFunc(maps.Keys(a.deleted), graph.Compare) {
		if key.GroupKind == graph.ClusterKind && !live.Has(key) {
			all = append(all, a.deleted[key])
		}
	}
	return all, nil
}

// unattached has the owners, classes and deleted objects that belong to no Cluster of a fleet.
func (a *Archive) unattached(ctx context.Context, f *Fleet) (*Cluster, error) {
	rest := &Cluster{Itself: Open(capi.New(capi.Cluster))}
	if a.Forbidden != "" {
		rest.Unread = []string{a.Forbidden}
	}
	live, err := fleet.Live{Reader: a.Client}.Owners(ctx, client.InNamespace(a.namespace))
	classes := capi.NewList(capi.ClusterClass)
	errClasses := a.Client.List(ctx, classes, client.InNamespace(a.namespace))
	for i := range classes.Items {
		live = append(live, &classes.Items[i])
	}
	objects := maps.Clone(a.deleted)
	maps.DeleteFunc(objects, func(_ graph.Key, object *Object) bool { return f.has(object) })
	for _, object := range live {
		if !f.has(&Object{Unstructured: object}) {
			objects[graph.KeyOf(object)] = a.Open(ctx, object)
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(objects), graph.Compare) {
		rest.add(objects[key])
	}
	return rest, cmp.Or(err, rest.skip("ClusterClasses", errClasses))
}
