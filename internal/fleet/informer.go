package fleet

import (
	"context"
	"time"

	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// newInformer lists owners a page at a time, and strips each page before it reads the next. Where the API server cannot
// stream a first list, a plain informer decodes all owners before it strips any, which triples a starting replica's memory.
func newInformer(
	source toolscache.ListerWatcher, watched runtime.Object, resync time.Duration, indexers toolscache.Indexers,
) toolscache.SharedIndexInformer {
	if _, isOwner := watched.(*unstructured.Unstructured); isOwner {
		source = strippingPages(toolscache.ToListerWatcherWithContext(source))
	}
	return toolscache.NewSharedIndexInformer(source, watched, resync, indexers)
}

func strippingPages(source toolscache.ListerWatcherWithContext) *toolscache.ListWatch {
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		if options.ResourceVersion == "0" {
			options.ResourceVersion = "" // With "0", the API server ignores the size of a page.
		}
		listed, err := source.ListWithContext(ctx, options)
		page, isUntyped := listed.(*unstructured.UnstructuredList)
		if err != nil || !isUntyped {
			return listed, err
		}
		stripped := &metainternalversion.List{ListMeta: metav1.ListMeta{ResourceVersion: page.GetResourceVersion(), Continue: page.GetContinue()}}
		for i := range page.Items {
			item, _ := Strip(&page.Items[i]) // It never fails.
			stripped.Items = append(stripped.Items, item.(runtime.Object))
		}
		return stripped, nil
	}
	return &toolscache.ListWatch{ListWithContextFunc: list, WatchFuncWithContext: source.WatchWithContext}
}

// CacheOptions keep the cache to what is read from it.
func CacheOptions() cache.Options {
	controlPlane, _ := labels.Parse(clusterv1.MachineControlPlaneLabel) // It is a constant.
	return cache.Options{
		DefaultTransform:            Strip,
		NewInformer:                 newInformer,
		ByObject:                    map[client.Object]cache.ByObject{&clusterv1.Machine{}: {Label: controlPlane}},
		ReaderFailOnMissingInformer: true,
	}
}
