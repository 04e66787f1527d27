package offline

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/cluster-api/util/index"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/graph"
)

// Get implements client.Reader.
func (s *Server) Get(ctx context.Context, name client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	kind, err := s.GroupVersionKindFor(into)
	if err != nil {
		return err
	}
	if kind == capi.CRD {
		s.readDefinition(name.Name, into)
		return nil
	}
	key := graph.Key{GroupKind: kind.GroupKind(), Namespace: name.Namespace, Name: name.Name}
	object, err := s.find(key)
	if object == nil {
		return cmp.Or(err, notFound(key))
	}
	return copyInto(ctx, into, kind, object)
}

// List implements client.Reader. The one field that it can select by is a Cluster's class, which Cluster API's webhooks ask for.
func (s *Server) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	kind, err := s.GroupVersionKindFor(into)
	if err != nil {
		return err
	}
	kind.Kind = strings.TrimSuffix(kind.Kind, "List")
	query := (&client.ListOptions{}).ApplyOptions(options)
	listed, err := s.listed(scope{kind.GroupKind(), query.Namespace})
	if err != nil {
		return err
	}
	var items []runtime.Object
	for _, object := range listed.matching(query.LabelSelector) {
		item := s.newItem(into, kind)
		if err := copyInto(ctx, item, kind, object); err != nil {
			return err
		}
		cluster, isCluster := item.(*clusterv1.Cluster)
		if query.FieldSelector == nil ||
			isCluster && query.FieldSelector.Matches(fields.Set{index.ClusterClassRefPath: cluster.GetClassKey().String()}) {
			items = append(items, item)
		}
	}
	return meta.SetList(into, items)
}

func (s *Server) newItem(list client.ObjectList, kind schema.GroupVersionKind) runtime.Object {
	switch list.(type) {
	case *unstructured.UnstructuredList:
		return capi.New(kind)
	case *metav1.PartialObjectMetadataList:
		return capi.Metadata(kind)
	default:
		item, _ := s.scheme.New(kind) // The scheme has its list.
		return item
	}
}

func copyInto(ctx context.Context, into runtime.Object, kind schema.GroupVersionKind, object *unstructured.Unstructured) error {
	object, err := inVersion(ctx, object, kind.Version)
	if err != nil {
		return err
	}
	if untyped, isUntyped := into.(*unstructured.Unstructured); isUntyped {
		object.DeepCopyInto(untyped)
		return nil
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, into)
}

// listing has the objects of one scope under each of their labels, as key=value, and all of them under "".
type listing map[string][]*unstructured.Unstructured

func (s *Server) listed(in scope) (listing, error) {
	load, _ := s.listings.LoadOrStore(in, sync.OnceValues(func() (listing, error) {
		objects, err := s.madeByOwners(in)
		for _, key := range slices.SortedFunc(slices.Values(s.byScope[in]), graph.Compare) {
			if object := s.objects[key](); object != nil {
				objects = append(objects, object)
			}
		}
		all := listing{"": objects}
		for _, object := range objects {
			for key, value := range object.GetLabels() {
				all[key+"="+value] = append(all[key+"="+value], object)
			}
		}
		return all, err
	}))
	return load.(func() (listing, error))()
}

// matching returns the objects that a selector picks, or all of them if it is nil.
func (l listing) matching(selector labels.Selector) []*unstructured.Unstructured {
	if selector == nil {
		return l[""]
	}
	candidates := l[""]
	requirements, _ := selector.Requirements()
	for _, requirement := range requirements {
		if labelled := l[requirement.String()]; requirement.Operator() == selection.Equals && len(labelled) < len(candidates) {
			candidates = labelled
		}
	}
	return slices.DeleteFunc(slices.Clone(candidates), func(object *unstructured.Unstructured) bool {
		return !selector.Matches(labels.Set(object.GetLabels()))
	})
}
