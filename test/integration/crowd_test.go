package integration

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
)

// crowded returns a namespace with more pools and Clusters than the server would list.
func crowded(t *testing.T) *sandbox {
	s := parallel(t)
	s.given(shop().only(configTemplate, mdTemplate, kcpTemplate))
	const crowd = 10
	for i := range crowd {
		name := fmt.Sprint("crowd-", i)
		s.create(copyOf(md, name)).silent()
		s.create(copyOf(cluster, name, pausedCluster, `spec: {controlPlaneRef: {name: `+name+`}}`)).silent()
	}
	s.await(md.named(fmt.Sprint("crowd-", crowd-1)), admissible, "True", "Admitted")
	return s
}

func TestInACrowdedNamespaceWhatWasWrittenAMomentAgoCounts(t *testing.T) {
	s := crowded(t)
	for i := range 3 {
		name := fmt.Sprint("new-", i)
		s.create(copyOf(md, name, pointMD(name))).silent()
		s.create(copyOf(mdTemplate, name, badKey)).refused("MachineDeployment " + name + " could not")
		s.edit(md.named(name), pointMD(mdTemplate.name)).silent()
		s.create(copyOf(mdTemplate, name, badKey)).warned("nothing refers to the template yet")
	}
	s.create(shop().with(kcp, unbilledKCP).get(kcp)).refused("cost-center")
	s.create(shop().with(cluster, pausedCluster).get(cluster)).silent()
	s.create(shop().with(kcp, unbilledKCP).get(kcp)).warned("Cluster shop is paused")
}

// frozenCache is the server's cache, filled and then stopped.
func frozenCache(t *testing.T) *fleet.Cache {
	options := fleet.CacheOptions()
	options.Scheme = capi.NewScheme()
	informers := must(cache.New(env.Config, options))
	frozen := must(fleet.NewCache(t.Context(), informers))
	require.NoError(t, frozen.Track(t.Context(), capi.MD))
	running, stop := context.WithCancel(t.Context())
	stopped := make(chan error)
	go func() { stopped <- informers.Start(running) }()
	require.True(t, informers.WaitForCacheSync(running))
	stop()
	require.NoError(t, <-stopped)
	return frozen
}

func TestInACrowdedNamespaceWhatTheCacheHasMissedIsFoundWithoutAList(t *testing.T) {
	s := crowded(t)
	large := capi.Ref{APIGroup: mdTemplate.kind.Group, Kind: mdTemplate.kind.Kind, Name: "large"}
	for _, name := range []string{"crowd-0", "crowd-1", "crowd-2"} {
		s.edit(md.named(name), pointMD(large.Name)).warned("does not exist")
	}
	frozen := frozenCache(t)
	s.edit(md.named("crowd-1"), pointMD(mdTemplate.name)).silent()
	s.edit(md.named("crowd-3"), pointMD(large.Name)).warned("does not exist")
	s.create(copyOf(md, "new", pointMD(large.Name))).silent()

	view := fleet.NewFresh(interceptor.NewClient(env.Client, interceptor.Funcs{
		List: func(ctx context.Context, c client.WithWatch, list client.ObjectList, options ...client.ListOption) error {
			err := c.List(ctx, list, options...)
			assert.Zero(t, meta.LenList(list), "a list of the crowd")
			return err
		},
		Watch: watchWithBacklog,
	}), frozen)
	names := func(owners []*unstructured.Unstructured, err error) (names []string) {
		require.NoError(t, err)
		for _, owner := range owners {
			names = append(names, owner.GetName())
		}
		return names
	}
	assert.Equal(t, []string{"crowd-0", "crowd-1", "crowd-2"}, names(frozen.OwnersOf(t.Context(), s.ns, large)))
	assert.Equal(t, []string{"crowd-0", "crowd-2", "crowd-3", "new"}, names(view.OwnersOf(t.Context(), s.ns, large)))
}

// watchWithBacklog opens a watch, and hands it over once it has brought the pool "new", so that no stall can end the replay early.
func watchWithBacklog(ctx context.Context, c client.WithWatch, list client.ObjectList, options ...client.ListOption) (watch.Interface, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	live, err := c.Watch(ctx, list, options...)
	if err != nil {
		return nil, err
	}
	defer live.Stop()
	backlog := watch.NewRaceFreeFake()
	for event := range live.ResultChan() {
		backlog.Action(event.Type, event.Object)
		if object, ok := event.Object.(client.Object); !ok || object.GetName() == "new" {
			break
		}
	}
	return backlog, nil
}

func TestInACrowdedNamespaceASlowWatchIsNotTakenForNoNews(t *testing.T) {
	s := crowded(t)
	frozen := frozenCache(t)
	large := capi.Ref{APIGroup: mdTemplate.kind.Group, Kind: mdTemplate.kind.Kind, Name: "large"}
	s.create(copyOf(md, "new", pointMD(large.Name))).silent()
	s.create(shop().with(cluster, pausedCluster).get(cluster)).silent()
	view := fleet.NewFresh(interceptor.NewClient(env.Client, interceptor.Funcs{
		Watch: func(context.Context, client.WithWatch, client.ObjectList, ...client.ListOption) (watch.Interface, error) {
			return watch.NewFake(), nil
		},
	}), frozen)

	owners := must(view.OwnersOf(t.Context(), s.ns, large))
	require.Len(t, owners, 1)
	assert.Equal(t, "new", owners[0].GetName())

	controlPlane := shop().get(kcp)
	controlPlane.SetNamespace(s.ns)
	assert.Nil(t, must(frozen.ClusterOf(t.Context(), controlPlane)))
	found := must(view.ClusterOf(t.Context(), controlPlane))
	require.NotNil(t, found)
	assert.Equal(t, cluster.name, found.Name)
}
