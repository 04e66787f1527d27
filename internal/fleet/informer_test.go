package fleet_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/kinds"
)

func TestTheCacheReadsEveryPageOfOwnersAndWatchesFromTheirVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var watchedFrom string
		source := &toolscache.ListWatch{
			ListWithContextFunc: func(_ context.Context, options metav1.ListOptions) (runtime.Object, error) {
				assert.Empty(t, options.ResourceVersion)
				assert.Positive(t, options.Limit)
				page := capi.NewList(kinds.MachineDeployment.GroupVersionKind)
				page.SetResourceVersion("7")
				page.SetContinue(map[string]string{"": "next"}[options.Continue])
				page.Items = append(page.Items,
					*object(t, kinds.MachineDeployment, `{metadata: {namespace: shop, name: pool`+options.Continue+`}, spec: {clusterName: shop}}`))
				return page, nil
			},
			WatchFuncWithContext: func(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
				if options.SendInitialEvents != nil {
					return nil, errors.New("this API server cannot stream a list")
				}
				watchedFrom = options.ResourceVersion
				return watch.NewFake(), nil
			},
		}
		informer := fleet.CacheOptions().NewInformer(source, capi.New(kinds.MachineDeployment.GroupVersionKind), 0, toolscache.Indexers{})
		require.NoError(t, informer.SetTransform(fleet.Strip))
		go informer.RunWithContext(t.Context())
		require.True(t, toolscache.WaitForCacheSync(t.Context().Done(), informer.HasSynced))
		synctest.Wait()

		assert.ElementsMatch(t, []string{"shop/pool", "shop/poolnext"}, informer.GetStore().ListKeys())
		assert.Equal(t, "shop", informer.GetStore().List()[0].(*fleet.Owner).Cluster)
		assert.Equal(t, "7", watchedFrom)
	})
}
