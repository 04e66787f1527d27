package integration

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	toolswatch "k8s.io/client-go/tools/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
)

// The disturbances here break nothing. Each tempts capiguard into a false alarm, or into work without end.

// watchAlarms collects the messages of each False MachinesAdmissible on an owner, until its result is called.
func (s *sandbox) watchAlarms() (stop func() []string) {
	ctx, cancel := context.WithCancel(s.t.Context())
	var watchers sync.WaitGroup
	var mu sync.Mutex
	var alarms []string
	for _, kind := range kinds.All() {
		list := capi.NewList(kind.GroupVersionKind)
		require.NoError(s.t, env.Client.List(ctx, list, client.InNamespace(s.ns)))
		// An API server that has just restarted ends watches of custom resources.
		changes := must(toolswatch.NewRetryWatcherWithContext(ctx, list.GetResourceVersion(), &toolscache.ListWatch{
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				return env.Client.Watch(ctx, capi.NewList(kind.GroupVersionKind), &client.ListOptions{Namespace: s.ns, Raw: &options})
			},
		}))
		watchers.Go(func() {
			defer changes.Stop()
			for change := range changes.ResultChan() {
				owner, ok := change.Object.(*unstructured.Unstructured)
				if !ok {
					continue
				}
				if condition := meta.FindStatusCondition(capi.Conditions(owner), admissible); condition != nil &&
					condition.Status == metav1.ConditionFalse {
					mu.Lock()
					alarms = append(alarms, condition.Message)
					mu.Unlock()
				}
			}
			assert.Error(s.t, ctx.Err(), "the watch ended early, and may have missed an alarm")
		})
	}
	return func() []string {
		cancel()
		watchers.Wait()
		return alarms
	}
}

// denyOneProbe has a webhook deny a single probe of each sound clone. The writers see to it that no write is refused for that.
func (c *chaos) denyOneProbe(words string) {
	stopWatching := c.watchAlarms()
	var denied sync.Map
	var denials atomic.Int32
	webhook := c.webhook(hook{resources: "awsmachines", handle: func(_ context.Context, r admission.Request) admission.Response {
		if capi.String(objectIn(r), "spec", "marketType") == "CapacityBlock" {
			return admission.Allowed("")
		}
		if _, before := denied.LoadOrStore(r.Name, true); before {
			return admission.Allowed("")
		}
		denials.Add(1)
		c.count("passing denial")
		return admission.Denied(words)
	}})
	c.eventually("several probes were denied", func(c *assert.CollectT) { assert.GreaterOrEqual(c, denials.Load(), int32(3)) })
	c.letWrite(patience)
	webhook.lift()
	assert.NotContains(c.t, strings.Join(stopWatching(), "\n"), words)
}

// withTopology runs a scene in a namespace of its own, which holds the example's class and Cluster.
func (c *chaos) withTopology(name string, scene func(s *sandbox)) {
	c.t.(*testing.T).Run(name, func(t *testing.T) {
		s := alone(t).givenClass(topology().get(class))
		s.given(topology().only(depot))
		scene(s)
	})
}

func (c *chaos) dryRunRunawayClass() {
	c.withTopology("a runaway class", func(s *sandbox) {
		for _, r := range runaways {
			s.awaitWarning(r.words, func() *outcome { return s.editClass(r.class(), client.DryRunAll) })
			c.count("runaway stopped")
		}
		s.eventually("a topology is judged again", func(c *assert.CollectT) {
			assert.ErrorContains(c, s.edit(depot, throughput(50), client.DryRunAll).err, tooSlow)
		})
	})
}

// rotateTemplates changes a variable, so that Cluster API replaces and deletes the templates that status --wait is reading.
func (c *chaos) rotateTemplates() {
	c.withTopology("rotations", func(s *sandbox) {
		pool := s.pool()
		s.await(pool, admissible, "True", "Admitted")
		stopWatching := s.watchAlarms()

		output := must(os.Create(filepath.Join(s.t.TempDir(), "output")))
		defer output.Close()
		cmd := s.command(env.Kubectl(), "capiguard", "status", "cluster/"+depot.name, "--wait", "--timeout=1h", "--namespace", s.ns)
		cmd.Stdout, cmd.Stderr = output, output
		require.NoError(s.t, cmd.Start())
		w := waiter{s: s, output: output.Name()}
		w.says(pool.name)

		for i := range max(2, *chaosWrites/200) {
			before := capi.InfrastructureRef(s.get(pool))
			s.edit(depot, throughput(300+int(i))).allowed()
			s.eventually(fmt.Sprint("rotation ", i), func(c *assert.CollectT) { assert.NotEqual(c, before, capi.InfrastructureRef(s.get(pool))) })
			c.count("rotation")
		}
		s.await(pool, admissible, "True", "Admitted")

		// Nothing brings this cluster to life, so only a false alarm could have ended the wait.
		_ = cmd.Process.Kill()
		require.EqualError(s.t, cmd.Wait(), "signal: killed", w.printed())
		assert.NotContains(s.t, w.printed(), "Blocked")
		assert.Empty(s.t, stopWatching())
	})
}
