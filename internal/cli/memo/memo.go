// Package memo spares the API server the repeated reads of one plugin command.
package memo

import (
	"context"
	"fmt"
	"reflect"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Client reads each thing once, and can only dry-run. A thousand owners
// ask about the same few CRDs, policies and templates.
func Client(c client.Client) client.Client {
	return &memoized{Client: &bulk{Client: client.NewDryRunClient(c), asked: map[string]map[string]int{}}}
}

type memoized struct {
	client.Client
	reads sync.Map
}

func (m *memoized) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	return m.once(ctx, key.String(), into, func(ctx context.Context, object runtime.Object) error {
		return m.Client.Get(ctx, key, object.(client.Object), options...)
	})
}

func (m *memoized) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	return m.once(ctx, fmt.Sprint(options), into, func(ctx context.Context, list runtime.Object) error {
		return m.Client.List(ctx, list.(client.ObjectList), options...)
	})
}

func (m *memoized) once(ctx context.Context, key string, into runtime.Object, read func(context.Context, runtime.Object) error) error {
	first := into.DeepCopyObject()
	load, _ := m.reads.LoadOrStore(typeOf(into)+" "+key, sync.OnceValues(func() (runtime.Object, error) {
		// The answer is everyone's, so the deadline of the first to ask must not decide it.
		return first, read(context.WithoutCancel(ctx), first)
	}))
	object, err := load.(func() (runtime.Object, error))()
	if err == nil {
		copyInto(into, object)
	}
	return err
}

func typeOf(object runtime.Object) string {
	return fmt.Sprintf("%T %s", object, object.GetObjectKind().GroupVersionKind())
}

func copyInto(into, from runtime.Object) {
	reflect.ValueOf(into).Elem().Set(reflect.ValueOf(from.DeepCopyObject()).Elem())
}
