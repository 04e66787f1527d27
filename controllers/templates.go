package controllers

import (
	"context"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// templateWatches follows the metadata of each kind of template that an owner
// refers to. The manager's cache would not do: providers come and go, and one
// that we may not read must not stop the server.
type templateWatches struct {
	mu      sync.Mutex
	start   func(schema.GroupVersionKind) *templateWatch
	running map[schema.GroupResource]*templateWatch
}

type templateWatch struct {
	stop context.CancelFunc
	// settled is closed when the watch has listed, or has failed to.
	settled <-chan struct{}
}

func (a *admissible) watchTemplates(mgr ctrl.Manager) error {
	c, err := metadata.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	a.templates.running = map[schema.GroupResource]*templateWatch{}
	return a.onStart(func(ctx context.Context, q queue) {
		a.templates.start = func(kind schema.GroupVersionKind) *templateWatch {
			return startWatch(ctx, c, capi.GroupResource(kind.GroupKind()).WithVersion(kind.Version), func(template any) {
				name, _ := toolscache.DeletionHandlingObjectToName(template) // Whatever an informer holds has a name.
				owners, err := a.Cache.OwnersOf(ctx, name.Namespace, capi.Ref{APIGroup: kind.Group, Kind: kind.Kind, Name: name.Name})
				if err != nil {
					ctrl.LoggerFrom(ctx).Error(err, "Could not find the owners of a template", "template", name.String())
				}
				a.soon(q, keysWhere(owners, anyOwner))
				if strings.HasSuffix(kind.Kind, kinds.BootstrapSuffix) {
					a.onBootstrapChange(owners)
				}
			})
		}
	})
}

// ensure follows the kinds of refs. It waits a little for a new watch, so that
// no change falls between the caller's read of a template and the first event.
func (w *templateWatches) ensure(ctx context.Context, crds client.Reader, refs []capi.Ref) {
	for _, ref := range refs {
		kind, err := capi.ContractKind(ctx, crds, ref.GroupKind())
		if err != nil || !kinds.IsTemplate(ref.Kind) {
			continue // The check reports it.
		}
		resource := capi.GroupResource(ref.GroupKind())
		w.mu.Lock()
		if w.running[resource] == nil {
			w.running[resource] = w.start(kind)
		}
		settled := w.running[resource].settled
		w.mu.Unlock()
		select {
		case <-settled:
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

func startWatch(ctx context.Context, c metadata.Interface, resource schema.GroupVersionResource, changed func(any)) *templateWatch {
	ctx, stop := context.WithCancel(ctx)
	settled, settle := context.WithCancel(ctx)
	informer := metadatainformer.NewFilteredMetadataInformer(c, resource, metav1.NamespaceAll, 0, nil, nil).Informer()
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
			if !capi.SameSpec(before.(metav1.Object), after.(metav1.Object)) {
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

// identityOnly keeps what tells that a template has changed. There are two templates for each owner.
func identityOnly(in any) (any, error) {
	if t, ok := in.(*metav1.PartialObjectMetadata); ok {
		return &metav1.ObjectMeta{
			Namespace: t.Namespace, Name: t.Name, ResourceVersion: t.ResourceVersion, UID: t.UID, Generation: t.Generation,
		}, nil
	}
	return in, nil
}
