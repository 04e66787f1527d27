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

// effort is how hard a search tries.
type effort struct {
	// crowd is the number of objects of a kind from which a namespace is not listed.
	crowd int
	// quiet is the least silence that is taken for the end of a replay.
	quiet time.Duration
}

// Each crowd is about as many objects as can be listed and decoded in the time
// of its replay. What a search finds it has read live. That there is nothing to
// find is believed only of a list, or of a patient search.
var (
	quick   = effort{crowd: 10, quiet: 5 * time.Millisecond}
	patient = effort{crowd: 100, quiet: 100 * time.Millisecond}
)

// maxReplay leaves a handler that has used up a check's time enough to answer.
const maxReplay = 250 * time.Millisecond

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
	var searches []search
	for _, kind := range capi.OwnerKinds {
		searches = append(searches, search{kind, f.cache.owners[kind].Load(), namespace, template, capi.TemplateRefs})
	}
	return f.findAll(ctx, quick, searches...)
}

// ClusterOf implements View.
func (f fresh) ClusterOf(ctx context.Context, owner *unstructured.Unstructured) (*clusterv1.Cluster, error) {
	if capi.ClusterName(owner) != "" {
		return f.Live.ClusterOf(ctx, owner)
	}
	found, err := f.findAll(ctx, quick, search{capi.Cluster, f.cache.clusters, owner.GetNamespace(), capi.RefTo(owner),
		func(cluster *unstructured.Unstructured) []capi.Ref {
			return []capi.Ref{capi.RefAt(cluster, "spec.controlPlaneRef")}
		},
	})
	if err != nil || len(found) == 0 {
		return nil, err
	}
	return capi.Typed[clusterv1.Cluster](found[0])
}

// search is for the objects of one kind that refer to another.
type search struct {
	kind   schema.GroupVersionKind
	cached interface {
		recall(ctx context.Context, namespace string, target capi.Ref) (memory, bool)
	}
	namespace string
	target    capi.Ref
	refs      func(*unstructured.Unstructured) []capi.Ref
}

func (s search) matches(object *unstructured.Unstructured) bool {
	return slices.Contains(s.refs(object), s.target)
}

// findAll returns them as they are now, in order of search and then of name.
func (f fresh) findAll(ctx context.Context, e effort, searches ...search) ([]*unstructured.Unstructured, error) {
	found, narrowed := make([][]*unstructured.Unstructured, len(searches)), make([]bool, len(searches))
	var group errgroup.Group
	for i, s := range searches {
		group.Go(func() (err error) {
			var names []string
			if names, narrowed[i] = f.candidates(ctx, e, s); narrowed[i] {
				found[i], err = f.get(ctx, s, names)
			} else {
				found[i], err = f.list(ctx, s)
			}
			found[i] = slices.DeleteFunc(found[i], func(object *unstructured.Unstructured) bool { return !s.matches(object) })
			return ignoreNoControlPlanes(s.kind, err)
		})
	}
	err := group.Wait()
	all := slices.Concat(found...)
	if err == nil && len(all) == 0 && e != patient && slices.Contains(narrowed, true) {
		return f.findAll(ctx, patient, searches...)
	}
	return all, err
}

func (f fresh) list(ctx context.Context, s search) (objects []*unstructured.Unstructured, _ error) {
	list := capi.NewList(s.kind)
	err := f.List(ctx, list, client.InNamespace(s.namespace))
	for i := range list.Items {
		objects = append(objects, &list.Items[i])
	}
	return objects, err
}

// get leaves an object that is gone empty.
func (f fresh) get(ctx context.Context, s search, names []string) ([]*unstructured.Unstructured, error) {
	objects := make([]*unstructured.Unstructured, len(names))
	var group errgroup.Group
	group.SetLimit(8)
	for i, name := range names {
		objects[i] = capi.New(s.kind)
		group.Go(func() error {
			return client.IgnoreNotFound(f.Get(ctx, client.ObjectKey{Namespace: s.namespace, Name: name}, objects[i]))
		})
	}
	return objects, group.Wait()
}

// candidates names each object that matches in the cache or in a later change.
// It is not ok where a list does as well, or if the cache is too far behind.
func (f fresh) candidates(ctx context.Context, e effort, s search) (names []string, ok bool) {
	known, ok := s.cached.recall(ctx, s.namespace, s.target)
	if !ok || known.neighbours < e.crowd {
		return nil, false
	}
	names, err := f.changedSince(ctx, known.version, e, s)
	return slices.Compact(slices.Sorted(slices.Values(append(names, known.referrers...)))), err == nil
}

// changedSince names the matching objects that were written after a resource version.
//
// A watch starts with those changes, but nothing marks their end. So it is read
// until it has been quiet for at least twice the time that it took to open,
// which grows with the API server's load as the delay of an event does.
func (f fresh) changedSince(ctx context.Context, version string, e effort, s search) (names []string, _ error) {
	// An API server that serves consistent lists from its watch cache first has that catch up with etcd. No object has this name.
	if err := f.List(ctx, capi.NewList(s.kind), client.InNamespace(s.namespace), client.MatchingFields{metav1.ObjectNameField: "-"}); err != nil {
		return nil, err
	}
	start := time.Now()
	watch, err := f.client.Watch(ctx, capi.NewList(s.kind), &client.ListOptions{Namespace: s.namespace, Raw: &metav1.ListOptions{ResourceVersion: version}})
	if err != nil {
		return nil, err
	}
	defer watch.Stop()
	quiet := max(2*time.Since(start), e.quiet)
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
