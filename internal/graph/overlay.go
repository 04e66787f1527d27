package graph

import (
	"context"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Remembering returns a Reader that gets each object once, so that all who judge one change see the same.
// It is not safe for concurrent use.
func Remembering(r Reader) Reader {
	return remembering{r, map[Key]func() (*unstructured.Unstructured, error){}}
}

type remembering struct {
	Reader
	gets map[Key]func() (*unstructured.Unstructured, error)
}

func (r remembering) Get(ctx context.Context, key Key) (*unstructured.Unstructured, error) {
	if r.gets[key] == nil {
		r.gets[key] = sync.OnceValues(func() (*unstructured.Unstructured, error) { return r.Reader.Get(ctx, key) })
	}
	return r.gets[key]()
}

// Overlay is a Reader with some objects written over those of another, and some deleted. It lists in the order of keys.
type Overlay struct {
	base    Reader
	written *Set
	deleted map[Key]bool
}

// NewOverlay is the graph after a change to base.
func NewOverlay(base Reader, written []*unstructured.Unstructured, deleted []Key) Overlay {
	o := Overlay{base, NewSet(written...), map[Key]bool{}}
	for _, key := range deleted {
		if o.written.byKey[key] == nil {
			o.deleted[key] = true
		}
	}
	return o
}

// Deletes reports whether an object is deleted.
func (o Overlay) Deletes(key Key) bool { return o.deleted[key] }

// Written returns the object that is written over the base's, or nil.
func (o Overlay) Written(key Key) *unstructured.Unstructured { return o.written.byKey[key] }

// Changed are the keys of the objects that are written or deleted, in order.
func (o Overlay) Changed() []Key {
	return slices.SortedFunc(maps.Keys(sets.KeySet(o.written.byKey).Union(sets.KeySet(o.deleted))), Compare)
}

// Changes reports whether an object is written or deleted.
func (o Overlay) Changes(key Key) bool { return o.deleted[key] || o.written.byKey[key] != nil }

// Get implements Source.
func (o Overlay) Get(ctx context.Context, key Key) (*unstructured.Unstructured, error) {
	if o.Changes(key) {
		return o.written.byKey[key], nil
	}
	return o.base.Get(ctx, key)
}

// List implements Source.
func (o Overlay) List(ctx context.Context, kind schema.GroupKind, namespace string) ([]*unstructured.Unstructured, error) {
	below, err := o.base.List(ctx, kind, namespace)
	return o.merge(below, o.written.byScope[scope{kind, namespace}]), err
}

// Referrers implements Reader.
func (o Overlay) Referrers(ctx context.Context, kind schema.GroupKind, target Key) ([]*unstructured.Unstructured, error) {
	below, err := o.base.Referrers(ctx, kind, target)
	return o.merge(below, o.written.byTarget[link{kind, target}]), err
}

func (o Overlay) merge(below, written []*unstructured.Unstructured) []*unstructured.Unstructured {
	merged := slices.Clone(written)
	for _, object := range below {
		if !o.Changes(KeyOf(object)) {
			merged = append(merged, object)
		}
	}
	slices.SortFunc(merged, func(a, b *unstructured.Unstructured) int { return Compare(KeyOf(a), KeyOf(b)) })
	return merged
}
