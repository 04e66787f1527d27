package integration

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/test/lab"
)

// pair is two replicas behind a Service, in place of the lab's one.
type pair struct {
	*sandbox
	replicas []*lab.Replica
	service  *lab.Service
	certDir  string
}

func (s *sandbox) pair() *pair {
	p := &pair{sandbox: s, certDir: s.t.TempDir()}
	require.NoError(s.t, os.CopyFS(p.certDir, os.DirFS(env.CertDir())))
	s.t.Cleanup(func() { require.NoError(s.t, env.InstallConfig(context.Background(), "webhook", env.Server.Webhook)) })
	s.stop(lab.Capiguard)
	for range 2 {
		replica := must(env.NewReplica(unique(lab.Capiguard), "--webhook-cert-dir="+p.certDir, "--shutdown-delay=2s"))
		// A leader that stops in order hands its Lease back, so the lab's own server takes over at once.
		s.t.Cleanup(replica.Stop)
		p.replicas = append(p.replicas, replica)
	}
	p.service = must(lab.NewService(s.t.Context(), p.replicas...))
	s.given(shop().only(mdTemplate, kcpTemplate, configTemplate))
	s.given(manifests{copyOf(mdTemplate, deniedTemplate, `spec: {template: {spec: {marketType: CapacityBlock}}}`)})
	require.NoError(s.t, env.InstallConfig(s.t.Context(), "webhook", p.service.Port))
	p.recover()
	return p
}

const deniedTemplate = "denied"

// recover restarts what has exited, as a kubelet would, and waits until writes are checked.
func (p *pair) recover() {
	p.eventually("both replicas serve", func(c *assert.CollectT) {
		for _, replica := range p.replicas {
			require.NoError(c, replica.Start(p.t.Context()))
		}
		assert.Len(c, p.service.Endpoints(), len(p.replicas))
	})
	p.eventually("a faulty pool is refused", func(c *assert.CollectT) {
		assert.ErrorContains(c, p.create(copyOf(md, "canary", pointMD(deniedTemplate)), client.DryRunAll).err, "capacityReservationID")
	})
}

func (p *pair) leader() (leader *lab.Replica) {
	p.eventually("one replica leads", func(c *assert.CollectT) {
		i := slices.IndexFunc(p.replicas, func(r *lab.Replica) bool {
			leads, err := env.Metric(p.t.Context(), r, "leader_election_master_status")
			return err == nil && leads == 1
		})
		require.NotEqual(c, -1, i)
		leader = p.replicas[i]
	})
	return leader
}

func (p *pair) rollingRestart() {
	for _, replica := range p.replicas {
		replica.Stop()
		p.recover()
	}
}

func TestARollingRestartUnderLoadLeavesNoWriteUnchecked(t *testing.T) {
	long(t)
	p := alone(t).pair()
	skipped := func() float64 {
		return must(env.APIServerMetric(t.Context(), "apiserver_admission_webhook_fail_open_count{", "capiguard.io"))
	}
	before := skipped()

	var writers sync.WaitGroup
	var done atomic.Bool
	var writes atomic.Int32
	for range 3 {
		pool := md.named(unique("pool"))
		p.given(manifests{copyOf(md, pool.name)})
		writers.Go(func() {
			const most = 5000
			for n := 2; n < most && !done.Load(); n++ {
				assert.Contains(t, p.edit(pool, pointMD(deniedTemplate)).told(), "denied the request")
				sound := p.edit(pool, tier(fmt.Sprint("t", n)))
				assert.Empty(t, sound.told())
				assert.Equal(t, fmt.Sprint(n), sound.object.GetAnnotations()["capiguard.io/revision"])
				writes.Add(2)
			}
		})
	}
	func() {
		defer writers.Wait()
		defer done.Store(true)
		p.rollingRestart()
	}()

	t.Logf("%d writes", writes.Load())
	assert.Greater(t, writes.Load(), int32(12))
	assert.InDelta(t, before, skipped(), 0, "the API server skipped no webhook of ours")
}

func TestTheLeaderOutlastsAPauseOfItsAPIServer(t *testing.T) {
	long(t)
	s := alone(t)
	s.awaitLeader()
	apiServer := env.Process(lab.APIServer)
	func() {
		apiServer.Signal(syscall.SIGSTOP)
		defer apiServer.Signal(syscall.SIGCONT)
		assert.Never(t, func() bool { return !env.Server.Running() }, 25*time.Second, tick)
	}()

	resumed := time.Now()
	s.eventually("it has renewed its Lease", func(c *assert.CollectT) {
		var lease coordinationv1.Lease
		require.NoError(c, env.Client.Get(t.Context(), installed, &lease))
		assert.True(c, lease.Spec.RenewTime.After(resumed))
	})
	assert.True(t, env.Server.Running())
	assert.InDelta(t, 1, s.metric("leader_election_master_status"), 0)
}
