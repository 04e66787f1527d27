// Package memo spares the API server the repeated reads of one plugin command.
package memo

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Client reads each thing once, and can only dry-run. A thousand owners
// ask about the same few CRDs, policies and templates. A read that fails by
// chance or runs out of time fails only for the caller who sent it.
func Client(c client.Client) client.Client {
	return &memoized{Client: &bulk{Client: client.NewDryRunClient(c), asked: map[string]map[string]int{}}}
}

type memoized struct {
	client.Client
	reads answers[readResult]
}

type readResult struct {
	object runtime.Object
	err    error
}

func (m *memoized) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	return m.once(ctx, key.String(), into, func(object runtime.Object) error {
		return m.Client.Get(ctx, key, object.(client.Object), options...)
	})
}

func (m *memoized) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	return m.once(ctx, fmt.Sprint(options), into, func(list runtime.Object) error {
		return m.Client.List(ctx, list.(client.ObjectList), options...)
	})
}

func (m *memoized) once(ctx context.Context, key string, into runtime.Object, read func(runtime.Object) error) error {
	result, err := m.reads.get(ctx, typeOf(into)+" "+key, func() (readResult, bool) {
		object := into.DeepCopyObject()
		err := read(object)
		return readResult{object, err}, isLasting(err)
	})
	if err = cmp.Or(err, result.err); err == nil {
		copyInto(into, result.object)
	}
	return err
}

// isLasting reports whether a read would end the same way if it were sent again.
func isLasting(err error) bool {
	return err == nil || apierrors.IsNotFound(err) || apierrors.IsForbidden(err) || meta.IsNoMatchError(err)
}

func typeOf(object runtime.Object) string {
	return fmt.Sprintf("%T %s", object, object.GetObjectKind().GroupVersionKind())
}

func copyInto(into, from runtime.Object) {
	reflect.ValueOf(into).Elem().Set(reflect.ValueOf(from.DeepCopyObject()).Elem())
}

// answers keeps one answer for each key.
type answers[T any] struct{ slots sync.Map }

type slot[T any] struct {
	// turn is held by the caller who reads. Unlike a mutex, it can be waited for until a deadline.
	turn   chan struct{}
	answer T
	kept   bool
}

// get returns the answer that is kept for key, or else calls read. If read does
// not have its answer kept, only this caller gets it, and the next reads again.
// The error is that of ctx, if it ends during another caller's read.
func (a *answers[T]) get(ctx context.Context, key string, read func() (answer T, keep bool)) (T, error) {
	stored, _ := a.slots.LoadOrStore(key, &slot[T]{turn: make(chan struct{}, 1)})
	s := stored.(*slot[T])
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return *new(T), ctx.Err()
	}
	if !s.kept {
		s.answer, s.kept = read()
	}
	return s.answer, nil
}
