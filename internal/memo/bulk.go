package memo

import (
	"context"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
)

// singleReads is how many reads of a kind are sent one by one. It spares the check of
// one cluster a list of the fleet, and the check of a fleet thousands of requests.
const singleReads = 50

// bulk answers from one list once a kind has been read often in a namespace, or
// in many namespaces. A caller who may not list goes on reading one by one.
type bulk struct {
	client.Client
	mu sync.Mutex
	// asked counts the reads of each kind in each namespace.
	asked map[string]map[string]int
	// listings has one for each kind and namespace.
	listings answers[listing]
}

// listing has each object under every query that finds it. It is nil if the list failed.
type listing map[query][]runtime.Object

// query has a name, or one label as key=value, or neither.
type query struct{ namespace, name, label string }

func (b *bulk) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	kind, err := b.GroupVersionKindFor(into)
	if err != nil {
		return err
	}
	all := b.listed(ctx, b.listOf(kind, into), key.Namespace)
	if all == nil {
		return b.Client.Get(ctx, key, into, options...)
	}
	found := all[query{namespace: key.Namespace, name: key.Name}]
	if found == nil {
		return apierrors.NewNotFound(capi.GroupResource(kind.GroupKind()), key.Name)
	}
	copyInto(into, found[0])
	return nil
}

func (b *bulk) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	if q, ok := queryOf(options); ok {
		if all := b.listed(ctx, into, q.namespace); all != nil {
			return meta.SetList(into, all[q])
		}
	}
	return b.Client.List(ctx, into, options...)
}

func queryOf(options []client.ListOption) (q query, ok bool) {
	o := (&client.ListOptions{}).ApplyOptions(options)
	if o.LabelSelector != nil {
		if wanted, _ := o.LabelSelector.Requirements(); len(wanted) != 1 || wanted[0].Operator() != selection.Equals {
			return q, false
		}
		q.label = o.LabelSelector.String()
	}
	q.namespace = o.Namespace
	return q, o.Namespace != "" && o.FieldSelector == nil
}

// listOf returns an empty list for objects of the same Go type as item, or nil.
func (b *bulk) listOf(kind schema.GroupVersionKind, item client.Object) client.ObjectList {
	switch item.(type) {
	case *unstructured.Unstructured:
		return capi.NewList(kind)
	case *metav1.PartialObjectMetadata:
		return capi.MetadataList(kind)
	default:
		typed, _ := b.Scheme().New(capi.NewList(kind).GroupVersionKind())
		list, _ := typed.(client.ObjectList)
		return list
	}
}

// listed counts a read, and returns a listing that covers it, or nil.
func (b *bulk) listed(ctx context.Context, empty client.ObjectList, namespace string) listing {
	if empty == nil {
		return nil
	}
	kind := typeOf(empty)
	for _, scope := range b.scopesWorthListing(kind, namespace) {
		// A list that failed is not sent again: single reads give the same answers, and report a deadline that has passed.
		all, _ := b.listings.get(ctx, kind+" "+scope, func() (listing, bool) { return b.list(ctx, empty, scope), true })
		if all != nil {
			return all
		}
	}
	return nil
}

func (b *bulk) scopesWorthListing(kind, namespace string) (scopes []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.asked[kind] == nil {
		b.asked[kind] = map[string]int{}
	}
	b.asked[kind][namespace]++
	if len(b.asked[kind]) > singleReads {
		scopes = append(scopes, metav1.NamespaceAll)
	}
	if b.asked[kind][namespace] > singleReads {
		scopes = append(scopes, namespace)
	}
	return scopes
}

func (b *bulk) list(ctx context.Context, empty client.ObjectList, namespace string) listing {
	list := empty.DeepCopyObject().(client.ObjectList)
	if b.Client.List(ctx, list, client.InNamespace(namespace)) != nil {
		return nil
	}
	all := listing{}
	_ = meta.EachListItem(list, func(item runtime.Object) error { // It is a list, and no visit fails.
		object := item.(client.Object)
		queries := []query{{}, {name: object.GetName()}}
		for key, value := range object.GetLabels() {
			queries = append(queries, query{label: key + "=" + value})
		}
		for _, q := range queries {
			q.namespace = object.GetNamespace()
			all[q] = append(all[q], item)
		}
		return nil
	})
	return all
}
