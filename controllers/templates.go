package controllers

import (
	"context"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	toolscache "k8s.io/client-go/tools/cache"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
)

// templateWatches follows the metadata of each kind of template that an owner
// refers to. The manager's cache would not do: providers come and go, and one
// that we may not read must not stop the server.
type templateWatches struct {
	client metadata.Interface
	cache  *fleet.Cache
	// reached is told of each owner whose template has changed.
	reached func(ownerKey)

	mu      sync.Mutex
	start   func(schema.GroupVersionResource, capi.Ref) *templateWatch
	running map[schema.GroupResource]*templateWatch
}

type templateWatch struct {
	stop context.CancelFunc
	// settled is closed when the watch has listed, or has failed to.
	settled <-chan struct{}
}

func newTemplateWatches(mgr ctrl.Manager, cache *fleet.Cache, reached func(ownerKey)) (*templateWatches, error) {
	client, err := metadata.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	return &templateWatches{client: client, cache: cache, reached: reached, running: map[schema.GroupResource]*templateWatch{}}, err
}

// Start makes it a source of the controller's, which calls it before any reconcile.
func (w *templateWatches) Start(ctx context.Context, queue ownerQueue) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.start = func(resource schema.GroupVersionResource, kind capi.Ref) *templateWatch {
		return w.run(ctx, queue, resource, kind)
	}
	return nil
}

// ensure follows the kinds of refs. It waits a little for a new watch, so that
// no change falls between the caller's read of a template and the first event.
func (w *templateWatches) ensure(ctx context.Context, refs []capi.Ref) {
	for _, ref := range refs {
		kind, err := capi.ContractKind(ctx, w.cache, ref.GroupKind())
		if err != nil || !strings.HasSuffix(ref.Kind, clusterv1.TemplateSuffix) {
			continue // The check reports it.
		}
		resource := capi.GroupResource(ref.GroupKind())
		w.mu.Lock()
		if w.running[resource] == nil {
			w.running[resource] = w.start(resource.WithVersion(kind.Version), ref)
		}
		watch := w.running[resource]
		w.mu.Unlock()
		select {
		case <-watch.settled:
		case <-time.After(2 * time.Second):
		}
	}
}

// forget ends the watch of a resource whose CRD has changed.
func (w *templateWatches) forget(resource schema.GroupResource) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if watch := w.running[resource]; watch != nil {
		watch.stop()
		delete(w.running, resource)
	}
}

func (w *templateWatches) run(ctx context.Context, queue ownerQueue, resource schema.GroupVersionResource, kind capi.Ref) *templateWatch {
	ctx, stop := context.WithCancel(ctx)
	settled, settle := context.WithCancel(ctx)
	changed := func(template any) {
		name, err := toolscache.DeletionHandlingObjectToName(template)
		if err != nil {
			return
		}
		owners, err := w.cache.OwnersOf(ctx, name.Namespace, capi.Ref{APIGroup: kind.APIGroup, Kind: kind.Kind, Name: name.Name})
		if err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "Could not find the owners of a template", "template", name.String())
		}
		for _, owner := range owners {
			w.reached(keyOf(owner))
		}
		soon.enqueue(queue, owners)
	}

	informer := metadatainformer.NewFilteredMetadataInformer(w.client, resource, metav1.NamespaceAll, 0, nil, nil).Informer()
	// These three fail only on an informer that has started.
	_ = informer.SetTransform(identityOnly)
	_ = informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, reflector *toolscache.Reflector, err error) {
		settle()
		toolscache.DefaultWatchErrorHandler(ctx, reflector, err)
	})
	handler, _ := informer.AddEventHandler(toolscache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(template any, initial bool) {
			// A first list that comes after a failure, when we have been granted the right, is news.
			if !initial || settled.Err() != nil {
				changed(template)
			}
		},
		UpdateFunc: func(before, after any) {
			if was, is := before.(*identity), after.(*identity); was.uid != is.uid || was.generation != is.generation {
				changed(after)
			}
		},
		DeleteFunc: changed,
	})
	go informer.RunWithContext(ctx)
	go func() {
		toolscache.WaitForCacheSync(ctx.Done(), handler.HasSynced)
		settle()
	}()
	return &templateWatch{stop: stop, settled: settled.Done()}
}

// identity is what tells that a template has changed. There are two templates for
// each owner, and even empty metadata would be four times the size.
type identity struct {
	namespace, name, resourceVersion string
	uid                              types.UID
	generation                       int64
}

// GetObjectMeta is how an informer asks for the key and the version.
func (i *identity) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Namespace: i.namespace, Name: i.name, ResourceVersion: i.resourceVersion}
}

func identityOnly(in any) (any, error) {
	if t, ok := in.(*metav1.PartialObjectMetadata); ok {
		return &identity{t.Namespace, t.Name, t.ResourceVersion, t.UID, t.Generation}, nil
	}
	return in, nil
}
