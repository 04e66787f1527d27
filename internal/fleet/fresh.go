package fleet

import (
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
)

const (
	// crowd is about as many objects as can be listed and decoded in the time of a probe.
	crowd = 10
	// minQuiet is several times what an idle API server takes to send an event.
	minQuiet = 5 * time.Millisecond
	// maxReplay leaves a handler that has used up a check's time enough to answer.
	maxReplay = 250 * time.Millisecond
)

// fresh is Live, except that it never lists a crowded namespace: the API server
// cannot select by reference, and a thousand clusters take seconds to send.
// There it asks only for what has changed since the cache last heard.
type fresh struct {
	Live
	client client.WithWatch
	cache  *Cache
}

// NewFresh returns a View that is as new as the API server's, at a cost that does not grow with the fleet.
func NewFresh(c client.WithWatch, cache *Cache) View { return fresh{Live{c}, c, cache} }

// OwnersOf implements View.
func (f fresh) OwnersOf(ctx context.Context, namespace string, template capi.Ref) ([]*unstructured.Unstructured, error) {
	found := make([][]*unstructured.Unstructured, len(capi.OwnerKinds))
	var group errgroup.Group
	for i, kind := range capi.OwnerKinds {
		group.Go(func() (err error) {
			found[i], err = find(ctx, f.client, f.cache.owners[kind].Load(), search{kind, namespace, template, capi.TemplateRefs})
			return ignoreNoControlPlanes(kind, err)
		})
	}
	err := group.Wait()
	return slices.Concat(found...), err
}

// ClusterOf implements View.
func (f fresh) ClusterOf(ctx context.Context, owner *unstructured.Unstructured) (*clusterv1.Cluster, error) {
	if capi.ClusterName(owner) != "" {
		return f.Live.ClusterOf(ctx, owner)
	}
	found, err := find(ctx, f.client, f.cache.clusters, search{capi.Cluster, owner.GetNamespace(), capi.RefTo(owner),
		func(cluster *unstructured.Unstructured) []capi.Ref { return []capi.Ref{capi.ControlPlaneRef(cluster)} },
	})
	if err != nil || len(found) == 0 {
		return nil, err
	}
	return capi.Typed[clusterv1.Cluster](found[0])
}

// search is for the objects of one kind that refer to another.
type search struct {
	kind      schema.GroupVersionKind
	namespace string
	target    capi.Ref
	refs      func(*unstructured.Unstructured) []capi.Ref
}

func (s search) matches(object *unstructured.Unstructured) bool {
	return slices.Contains(s.refs(object), s.target)
}

// find returns them as they are now, in order of name. Cached may be nil.
func find[T client.Object](ctx context.Context, c client.WithWatch, cached *index[T], s search) (found []*unstructured.Unstructured, _ error) {
	names, narrowed := candidates(ctx, c, cached, s)
	if !narrowed {
		list := capi.NewList(s.kind)
		err := c.List(ctx, list, client.InNamespace(s.namespace))
		for i := range list.Items {
			if s.matches(&list.Items[i]) {
				found = append(found, &list.Items[i])
			}
		}
		return found, err
	}
	found = make([]*unstructured.Unstructured, len(names))
	var group errgroup.Group
	group.SetLimit(8)
	for i, name := range names {
		found[i] = capi.New(s.kind)
		group.Go(func() error {
			return client.IgnoreNotFound(c.Get(ctx, client.ObjectKey{Namespace: s.namespace, Name: name}, found[i]))
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(found, func(object *unstructured.Unstructured) bool { return !s.matches(object) }), err
}

// candidates names each object that matches in the cache or in a later change.
// It is not ok where a list does as well, or if the cache is too far behind.
func candidates[T client.Object](ctx context.Context, c client.WithWatch, cached *index[T], s search) (names []string, ok bool) {
	if cached == nil {
		return nil, false
	}
	informer, errInformer := cached.informer(ctx)
	neighbours, errNeighbours := cached.in(ctx, s.namespace)
	if errInformer != nil || errNeighbours != nil || len(neighbours) < crowd {
		return nil, false
	}
	names, errChanged := changedSince(ctx, c, informer.LastSyncResourceVersion(), s)
	// After the watch, since the cache stores a change a moment after it has heard of it.
	known, errKnown := cached.referringTo(ctx, s.namespace, s.target)
	for _, object := range known {
		names = append(names, object.GetName())
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), errChanged == nil && errKnown == nil
}

// changedSince names the matching objects that were written after a resource version.
//
// A watch starts with those changes, but nothing marks their end. So it is read
// until it has been quiet for twice the time that it took to open, which grows
// with the API server's load as the delay of an event does.
func changedSince(ctx context.Context, c client.WithWatch, version string, s search) (names []string, _ error) {
	// An API server that serves consistent lists from its watch cache first has that catch up with etcd. No object has this name.
	if err := c.List(ctx, capi.NewList(s.kind), client.InNamespace(s.namespace), client.MatchingFields{metav1.ObjectNameField: "-"}); err != nil {
		return nil, err
	}
	start := time.Now()
	watch, err := c.Watch(ctx, capi.NewList(s.kind), &client.ListOptions{Namespace: s.namespace, Raw: &metav1.ListOptions{ResourceVersion: version}})
	if err != nil {
		return nil, err
	}
	defer watch.Stop()
	quiet := max(2*time.Since(start), minQuiet)
	// A busy namespace is never quiet, and what is written now is not ours to wait for.
	for end := time.After(maxReplay); ; {
		select {
		case <-end:
			return names, nil
		case <-time.After(quiet):
			return names, nil
		case event := <-watch.ResultChan():
			object, ok := event.Object.(*unstructured.Unstructured)
			if !ok || object.GetKind() != s.kind.Kind {
				return nil, errors.New("the watch ended")
			}
			if s.matches(object) {
				names = append(names, object.GetName())
			}
		}
	}
}
