// Package offline stands in for a management cluster, so that a check needs none. Its [Server] holds the base of a
// change as if that had been applied and had converged, and answers dry runs with Cluster API's own webhooks.
package offline

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/apply"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/capi/convert"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/text"
)

// Options say what a [Server] knows.
type Options struct {
	// Base are the manifests that count as applied, each under its key. They are not changed.
	Base map[graph.Key]*unstructured.Unstructured
	// Elsewhere are objects that the base refers to and lacks. They must be live, and nothing more is known of them.
	Elsewhere sets.Set[graph.Key]
	// Kinds are those of the base and then those of the input. Of several versions, the last is the one that Cluster API uses.
	Kinds []schema.GroupVersionKind
	// Referred are the kinds that the base or the input refers to.
	Referred sets.Set[schema.GroupKind]
	Schemas  Schemas
}

// Server is a client that can read, and dry-run a create or a patch. It stores no write, and is safe for concurrent use.
type Server struct {
	client.Client
	options Options
	scheme  *runtime.Scheme
	mapper  meta.RESTMapper
	// misspelt are the kinds of the manifests that count as not installed, and those of their clones.
	misspelt sets.Set[schema.GroupVersionKind]
	// versions are those that Cluster API uses, by the name of each CRD.
	versions map[string]string
	// clusterOfControlPlane has the names of the Clusters in the base.
	clusterOfControlPlane map[graph.Key]string
	webhooks              map[schema.GroupKind]webhook

	// objects and byScope change only in [Server.MakeTopologies].
	objects map[graph.Key]storedObject
	byScope map[scope][]graph.Key
	// listings has a func() (listing, error) for each scope that was asked for.
	listings sync.Map

	mu sync.Mutex
	// withoutSchema are the kinds that were dry-run with no CRD, and untried is what else could not be answered.
	withoutSchema, untried sets.Set[string]
}

// storedObject defaults an object when it is first read, since a change reaches little of a large base.
type storedObject func() *unstructured.Unstructured

type scope struct {
	kind      schema.GroupKind
	namespace string
}

// New makes the control planes among the kinds known to the process, as discovery does.
func New(options Options) (_ *Server, err error) {
	s := &Server{
		options: options, objects: map[graph.Key]storedObject{}, byScope: map[scope][]graph.Key{},
		clusterOfControlPlane: map[graph.Key]string{}, withoutSchema: sets.New[string](), untried: sets.New[string](),
	}
	if s.scheme, err = convert.Scheme(); err != nil {
		return nil, err
	}
	if s.webhooks, err = clusterAPIWebhooks(s); err != nil {
		return nil, err
	}
	s.discover()
	for key, manifest := range options.Base {
		s.store(key, sync.OnceValue(func() *unstructured.Unstructured { return s.applied(key, manifest) }))
		if key.GroupKind == graph.ClusterKind {
			s.clusterOfControlPlane[graph.KeyAt(key.Namespace, capi.RefAt(manifest, graph.ControlPlaneRef))] = key.Name
		}
	}
	return s, nil
}

func (s *Server) store(key graph.Key, object storedObject) {
	if s.objects[key] == nil {
		for _, in := range []scope{{key.GroupKind, key.Namespace}, {key.GroupKind, corev1.NamespaceAll}} {
			s.byScope[in] = append(s.byScope[in], key)
		}
	}
	s.objects[key] = object
}

// applied is a manifest as kubectl would have left it, so that a field which the change drops is removed.
func (s *Server) applied(key graph.Key, manifest *unstructured.Unstructured) *unstructured.Unstructured {
	object := apply.Sendable(manifest, key.Namespace)
	recorded, _ := json.Marshal(object.Object) // It was decoded from JSON.
	object.SetAnnotations(labels.Merge(object.GetAnnotations(), labels.Set{corev1.LastAppliedConfigAnnotation: string(recorded)}))
	return s.converged(object)
}

func uidOf(key graph.Key) types.UID {
	return types.UID(key.GroupKind.String() + "/" + key.Namespace + "/" + key.Name)
}

// find returns nil, and no error, for an object that is certainly not live. The result must not be changed.
func (s *Server) find(key graph.Key) (*unstructured.Unstructured, error) {
	if key.GroupKind == capi.Namespace.GroupKind() {
		key.Namespace = key.Name
	}
	switch {
	case s.objects[key] != nil:
		return s.objects[key](), nil
	case key.GroupKind == graph.SecretKind, key.GroupKind == capi.Namespace.GroupKind():
		return nil, capi.ErrOffline // Few repositories have these.
	case s.options.Elsewhere.Has(key):
		return nil, s.cannotTry("all that needs " + key.String() + ", which the base refers to and lacks")
	default:
		return nil, nil
	}
}

func (s *Server) cannotTry(what string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.untried.Insert(what)
	return capi.ErrOffline
}

// Untried names what a management cluster would have judged too, of all that the server has been asked.
func (s *Server) Untried() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	untried := []string{"admission policies, providers' webhooks, quotas and Secrets"}
	if len(s.withoutSchema) > 0 {
		untried = append(untried, fmt.Sprintf("the schemas of %s, which need their CRDs in --crds", text.Few(sets.List(s.withoutSchema), 5)))
	}
	return append(untried, sets.List(s.untried)...)
}

func notFound(key graph.Key) error {
	return apierrors.NewNotFound(capi.GroupResource(key.GroupKind), key.Name)
}

// inVersion converts Cluster API's kinds. A provider's conversion is its webhook's, so its fields stay as they are.
func inVersion(ctx context.Context, object *unstructured.Unstructured, version string) (*unstructured.Unstructured, error) {
	kind := object.GroupVersionKind()
	if convert.Knows(kind.GroupKind()) || kind.Version == version {
		return convert.To(ctx, object, version)
	}
	relabelled := object.DeepCopy()
	relabelled.SetGroupVersionKind(kind.GroupKind().WithVersion(version))
	return relabelled, nil
}
