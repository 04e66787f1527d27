package consistency

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// remembering is a Reader that gets each object once, so that all the rules of one judgement see the same.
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

// overlay is a Reader with some objects written over those of another, and some deleted. It lists in the order of keys.
type overlay struct {
	base    Reader
	written *Set
	deleted map[Key]bool
}

func newOverlay(base Reader, written []*unstructured.Unstructured, deleted []Key) overlay {
	o := overlay{base, NewSet(written...), map[Key]bool{}}
	for _, key := range deleted {
		if o.written.byKey[key] == nil {
			o.deleted[key] = true
		}
	}
	return o
}

// covers reports whether the base's object of that key is hidden.
func (o overlay) covers(key Key) bool { return o.deleted[key] || o.written.byKey[key] != nil }

func (o overlay) Get(ctx context.Context, key Key) (*unstructured.Unstructured, error) {
	if o.covers(key) {
		return o.written.byKey[key], nil
	}
	return o.base.Get(ctx, key)
}

func (o overlay) List(ctx context.Context, kind schema.GroupKind, namespace string) ([]*unstructured.Unstructured, error) {
	below, err := o.base.List(ctx, kind, namespace)
	return o.merge(below, o.written.byScope[scope{kind, namespace}]), err
}

func (o overlay) Referrers(ctx context.Context, kind schema.GroupKind, target Key) ([]*unstructured.Unstructured, error) {
	below, err := o.base.Referrers(ctx, kind, target)
	return o.merge(below, o.written.byTarget[link{kind, target}]), err
}

func (o overlay) merge(below, written []*unstructured.Unstructured) []*unstructured.Unstructured {
	merged := slices.Clone(written)
	for _, object := range below {
		if !o.covers(KeyOf(object)) {
			merged = append(merged, object)
		}
	}
	slices.SortFunc(merged, func(a, b *unstructured.Unstructured) int { return compareKeys(KeyOf(a), KeyOf(b)) })
	return merged
}
