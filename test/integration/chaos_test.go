package integration

import (
	"context"
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/capiguard/capiguard/test/lab"
	"github.com/capiguard/capiguard/test/lab/proc"
)

var (
	chaosWrites = flag.Int64("chaos.writes", 0, "Go on with TestChaos until so many writes were tried. With 0 it is short.")
	chaosSeed   = flag.Uint64("chaos.seed", 1, "Seed of the edits and of the order of the faults.")
)

// chaos is writers at work while faults come and go.
type chaos struct {
	*pair
	writes atomic.Int64
	// epoch is odd while a fault may make the API server skip us.
	epoch atomic.Int64
	// spare is a template that is there to be deleted during the next fault.
	spare id

	mu     sync.Mutex
	counts map[string]int
}

func (c *chaos) count(what string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts[what]++
}

// calmSince reports whether no fault has been at work since epoch.
func (c *chaos) calmSince(epoch int64) bool { return epoch%2 == 0 && epoch == c.epoch.Load() }

// letWrite waits for some more writes. A fault may hold up every writer, so it gives up in time.
func (c *chaos) letWrite(limit time.Duration) {
	target := c.writes.Load() + max(15, *chaosWrites/100)
	_ = wait.PollUntilContextTimeout(c.t.Context(), tick, limit, false, func(context.Context) (bool, error) {
		return c.writes.Load() >= target, nil
	})
}

// hold outlasts a probe's timeout and that of each of our webhooks.
const hold = 6 * time.Second

func (c *chaos) kill(processes ...*proc.Process) {
	for _, process := range processes {
		process.Kill()
	}
	if processes[0].Name != lab.APIServer {
		c.deleteSpare()
	}
	c.letWrite(hold)
	for _, process := range processes {
		require.NoError(c.t, process.Start(c.t.Context()))
	}
}

func (c *chaos) freeze(process *proc.Process) {
	process.Signal(syscall.SIGSTOP)
	defer process.Signal(syscall.SIGCONT)
	c.deleteSpare()
	c.letWrite(hold)
}

func (c *chaos) corruptCertificate() {
	path := filepath.Join(c.certDir, "tls.crt")
	whole := must(os.ReadFile(path))
	require.NoError(c.t, os.WriteFile(path, whole[:len(whole)/3], 0o600))
	c.letWrite(hold)
	require.NoError(c.t, os.WriteFile(path, whole, 0o600))
}

type disturbance struct {
	name string
	// harmless ones must leave every write checked and recorded.
	harmless bool
	// long ones are left out of the short run.
	long    bool
	inflict func(c *chaos)
}

var disturbances = []disturbance{
	{name: "kill the leader", long: true, inflict: func(c *chaos) { c.kill(c.leader().Process) }},
	{name: "kill a replica", long: true, inflict: func(c *chaos) { c.kill(c.replicas[0].Process) }},
	{name: "kill both replicas", inflict: func(c *chaos) { c.kill(c.replicas[0].Process, c.replicas[1].Process) }},
	{name: "freeze the leader", long: true, inflict: func(c *chaos) { c.freeze(c.leader().Process) }},
	{name: "freeze a replica", inflict: func(c *chaos) { c.freeze(c.replicas[1].Process) }},
	{name: "restart the API server", inflict: func(c *chaos) { c.kill(env.Process(lab.APIServer)) }},
	{name: "stop the provider's webhook", inflict: func(c *chaos) { c.kill(env.Process(lab.AWSWebhooks)) }},
	{name: "slow the provider's webhook", long: true, inflict: func(c *chaos) { c.freeze(env.Process(lab.AWSWebhooks)) }},
	{name: "remove the CRD of tombstones", inflict: (*chaos).removeTombstoneCRD},
	{name: "restart both replicas in turn", long: true, harmless: true, inflict: (*chaos).rollingRestart},
	{name: "corrupt the certificate", harmless: true, inflict: (*chaos).corruptCertificate},
	{name: "deny one probe with a failed look-up", harmless: true, inflict: func(c *chaos) {
		c.denyOneProbe("failed to get the identity: connection refused")
	}},
	{name: "deny one probe in plain words", harmless: true, inflict: func(c *chaos) { c.denyOneProbe("this key is not allowed") }},
	{name: "dry-run a class that runs away", harmless: true, inflict: (*chaos).dryRunRunawayClass},
	{name: "rotate templates under status --wait", harmless: true, inflict: (*chaos).rotateTemplates},
}

func TestChaos(t *testing.T) {
	long(t)
	c := &chaos{pair: alone(t).withShippedDeadlines().pair(), counts: map[string]int{}}
	var writers sync.WaitGroup
	var done atomic.Bool
	for i, kind := range []id{md, md, md, md, kcp, kcp} {
		w := c.newWriter(kind, rand.New(rand.NewPCG(*chaosSeed, uint64(i+1))))
		writers.Go(func() {
			for !done.Load() && !t.Failed() {
				w.step()
			}
		})
	}
	others := []func(){c.createAndDelete}
	for _, w := range c.newContentWriters() {
		others = append(others, w.step)
	}
	writers.Go(func() {
		for i := 0; !done.Load() && !t.Failed(); i++ {
			others[i%len(others)]()
		}
	})
	func() {
		defer writers.Wait()
		defer done.Store(true)
		c.disturb(rand.New(rand.NewPCG(*chaosSeed, 0)))
	}()
	c.checkTombstones()

	t.Logf("seed %d, %d writes: %v", *chaosSeed, c.writes.Load(), c.counts)
	if t.Failed() {
		return // The run was cut short, so the counts say nothing.
	}
	expected := []string{"refused", "recorded", "passing denial", "runaway stopped", "rotation", "deleted", "deleted during a fault",
		"recorded on a Cluster", "recorded on a ClusterClass", "recorded on a KubeadmConfigTemplate"}
	if *chaosWrites > 0 {
		expected = append(expected, "missed", "denied, and the condition followed")
	}
	for _, happened := range expected {
		assert.Positive(t, c.counts[happened], "a run that counts no %q proves too little", happened)
	}
}

// disturb inflicts every disturbance, in a random order, until enough has been written.
func (c *chaos) disturb(random *rand.Rand) {
	for {
		for _, i := range random.Perm(len(disturbances)) {
			d := disturbances[i]
			if d.long && *chaosWrites == 0 {
				continue
			}
			if c.letWrite(patience); c.t.Failed() {
				return
			}
			c.t.Logf("after %d writes: %s", c.writes.Load(), d.name)
			if d.harmless {
				d.inflict(c)
				continue
			}
			c.spare = c.newSpare()
			c.epoch.Add(1)
			d.inflict(c)
			c.recover()
			c.epoch.Add(1)
		}
		if c.writes.Load() >= *chaosWrites {
			return
		}
	}
}
