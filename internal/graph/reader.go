// Package graph is a cluster's objects as one value: one key, the references between them, and
// who belongs to whom. A [Reader] serves them from the server's cache, the API server or files,
// and an [Overlay] is the same objects after a change. What could not be read is an error, never an empty list.
package graph

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/capiguard/capiguard/internal/capi"
)

// Key names an object.
type Key struct {
	schema.GroupKind
	Namespace, Name string
}

// KeyOf is the key of an object.
func KeyOf(object *unstructured.Unstructured) Key {
	return Key{object.GroupVersionKind().GroupKind(), object.GetNamespace(), object.GetName()}
}

// KeyAt is the key of the object that a reference names in a namespace.
func KeyAt(namespace string, ref capi.Ref) Key { return Key{ref.GroupKind(), namespace, ref.Name} }

// ClusterKey is the key of a Cluster.
func ClusterKey(namespace, name string) Key { return Key{ClusterKind, namespace, name} }

// Ref is the reference that names the object in its namespace.
func (k Key) Ref() capi.Ref { return capi.Ref{APIGroup: k.Group, Kind: k.Kind, Name: k.Name} }

// String names the object in a message.
func (k Key) String() string { return k.Kind + " " + k.Name }

// Compare orders keys as we report on them.
func Compare(a, b Key) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name),
		cmp.Compare(a.Group, b.Group))
}

// Source reads objects. An error means "not known", and never "absent": the rule
// that asked is skipped. A kind that is not installed has no objects.
//
// Cluster API's own kinds come in v1beta2. Of a Secret, only the metadata is
// read. The rules change no object, so a Source may hand out its own.
type Source interface {
	// Get returns nil, and no error, if the object does not exist.
	Get(ctx context.Context, key Key) (*unstructured.Unstructured, error)
	List(ctx context.Context, kind schema.GroupKind, namespace string) ([]*unstructured.Unstructured, error)
}

// Reader is a Source with an index. [Indexed] makes one of any Source.
type Reader interface {
	Source
	// Referrers are the objects of a kind, in the namespace of target, whose [Targets] include it.
	Referrers(ctx context.Context, kind schema.GroupKind, target Key) ([]*unstructured.Unstructured, error)
}

// Indexed lists each kind at most once in each namespace, and finds referrers
// in constant time. It is safe for concurrent use, and never sees a later change.
func Indexed(source Source) Reader { return &indexed{Source: source} }

type indexed struct {
	Source
	// lists holds a func() (*Set, error) for each scope.
	lists sync.Map
}

func (i *indexed) listed(ctx context.Context, kind schema.GroupKind, namespace string) (*Set, error) {
	load, _ := i.lists.LoadOrStore(scope{kind, namespace}, sync.OnceValues(func() (*Set, error) {
		objects, err := i.Source.List(ctx, kind, namespace)
		return NewSet(objects...), err
	}))
	return load.(func() (*Set, error))()
}

func (i *indexed) List(ctx context.Context, kind schema.GroupKind, namespace string) ([]*unstructured.Unstructured, error) {
	set, err := i.listed(ctx, kind, namespace)
	return set.byScope[scope{kind, namespace}], err
}

func (i *indexed) Referrers(ctx context.Context, kind schema.GroupKind, target Key) ([]*unstructured.Unstructured, error) {
	set, err := i.listed(ctx, kind, target.Namespace)
	return set.byTarget[link{kind, target}], err
}

// Set is a Reader over objects in memory. What it lacks is absent.
type Set struct {
	byKey    map[Key]*unstructured.Unstructured
	byScope  map[scope][]*unstructured.Unstructured
	byTarget map[link][]*unstructured.Unstructured
}

type scope struct {
	kind      schema.GroupKind
	namespace string
}

type link struct {
	from schema.GroupKind
	to   Key
}

// NewSet indexes objects. Of two with the same key, the last counts.
func NewSet(objects ...*unstructured.Unstructured) *Set {
	s := &Set{map[Key]*unstructured.Unstructured{}, map[scope][]*unstructured.Unstructured{}, map[link][]*unstructured.Unstructured{}}
	for _, object := range slices.Backward(objects) {
		key := KeyOf(object)
		if s.byKey[key] != nil {
			continue
		}
		s.byKey[key] = object
		in := scope{key.GroupKind, key.Namespace}
		s.byScope[in] = append(s.byScope[in], object)
		for _, target := range Targets(object) {
			if to := (link{key.GroupKind, target}); target.Namespace == key.Namespace {
				s.byTarget[to] = append(s.byTarget[to], object)
			}
		}
	}
	return s
}

// Get implements Source.
func (s *Set) Get(_ context.Context, key Key) (*unstructured.Unstructured, error) {
	return s.byKey[key], nil
}

// List implements Source.
func (s *Set) List(_ context.Context, kind schema.GroupKind, namespace string) ([]*unstructured.Unstructured, error) {
	return s.byScope[scope{kind, namespace}], nil
}

// Referrers implements Reader.
func (s *Set) Referrers(_ context.Context, kind schema.GroupKind, target Key) ([]*unstructured.Unstructured, error) {
	return s.byTarget[link{kind, target}], nil
}
