package timeline

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
)

// Fleet is the revisions of many clusters. An object that several share is in it once.
type Fleet struct {
	Revisions []*Revision
	// Clusters counts those that were selected.
	Clusters int
	// Unread says what the caller may not read, and WithoutHistory counts the objects that have none.
	Unread         []string
	WithoutHistory int

	clusterOf map[types.UID]string
}

// ClusterOf names the first Cluster that uses an object, or is "".
func (f *Fleet) ClusterOf(object *Object) string { return f.clusterOf[object.GetUID()] }

func (f *Fleet) has(object *Object) bool {
	_, has := f.clusterOf[object.GetUID()]
	return has
}

// GatherFleet reads the selected Clusters of a namespace, or of all for "". The reader should remember what it has read.
func GatherFleet(ctx context.Context, reader client.Client, namespace string, selector labels.Selector) (*Fleet, error) {
	list := capi.NewList(capi.Cluster)
	if err := reader.List(ctx, list, client.InNamespace(namespace)); err != nil {
		return nil, err
	}
	list.Items = slices.DeleteFunc(list.Items, func(c unstructured.Unstructured) bool { return !selector.Matches(labels.Set(c.GetLabels())) })
	clusters := make([]*Cluster, len(list.Items))
	var group errgroup.Group
	group.SetLimit(12)
	for i := range clusters {
		group.Go(func() (err error) {
			clusters[i], err = Gather(ctx, reader, &list.Items[i])
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	f := &Fleet{Clusters: len(clusters), clusterOf: map[types.UID]string{}}
	if selector.Empty() {
		rest, err := unattached(ctx, reader, namespace)
		if err != nil {
			return nil, err
		}
		clusters = append(clusters, rest)
	}
	for _, cluster := range clusters {
		revisions, _ := cluster.Revisions() // The objects that have none are counted below.
		f.Revisions = append(f.Revisions, slices.DeleteFunc(revisions, func(r *Revision) bool { return f.has(r.Object) })...)
		for _, object := range slices.DeleteFunc(cluster.Objects(), f.has) {
			f.clusterOf[object.GetUID()] = cluster.Itself.GetName()
			if object.Err != nil {
				f.WithoutHistory++
			}
		}
		f.Unread = append(f.Unread, cluster.Unread...)
	}
	slices.SortStableFunc(f.Revisions, byTime)
	f.Revisions, f.Unread = underCauses(f.Revisions), slices.Compact(slices.Sorted(slices.Values(f.Unread)))
	return f, nil
}

// unattached has every owner and class, for the sake of those that belong to no Cluster.
func unattached(ctx context.Context, reader client.Reader, namespace string) (*Cluster, error) {
	rest := &Cluster{Itself: &Object{Unstructured: capi.New(capi.Cluster)}}
	owners, err := fleet.Live{Reader: reader}.Owners(ctx, client.InNamespace(namespace))
	for _, owner := range owners {
		rest.Owners = append(rest.Owners, Open(owner))
	}
	classes := capi.NewList(capi.ClusterClass)
	if errClasses := reader.List(ctx, classes, client.InNamespace(namespace)); errClasses != nil {
		err = cmp.Or(err, rest.skip("ClusterClasses", errClasses))
	}
	for i := range classes.Items {
		rest.Classes = append(rest.Classes, Open(&classes.Items[i]))
	}
	return rest, err
}
