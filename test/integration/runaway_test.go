package integration

import (
	"context"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// runaway is a patch that cannot be rendered within our limits.
// No stored Cluster may ever use one: Cluster API's own controller would run it.
type runaway struct{ template, words string }

var runaways = []runaway{
	{"{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}", `the patch "extra" was still running when time ran out`},
	// No system grants this much, so it fails before any page is filled.
	{`{{ repeat 200000000000000 "x" }}`, `the patch "extra" needs more than 128 MiB of memory`},
	// The machine's speed decides whether this meets the limit on memory or the deadline first.
	{`{{ range until 100000 }}{{ range until 100000 }}{{ repeat 1000000 "x" }}{{ end }}{{ end }}`,
		`rendering was stopped: in ClusterClass standard, the patch "extra"`},
}

func (r runaway) class() *unstructured.Unstructured {
	return withPatch(topology(), workerPatch("true", "sshKeyName", r.template))
}

// awaitWarning repeats a dry run, since on a busy machine time can run out before the patch has begun. It must never be refused.
func (s *sandbox) awaitWarning(words string, dryRun func() *outcome) {
	s.t.Helper()
	var told string
	_ = wait.PollUntilContextTimeout(s.t.Context(), tick, patience, true, func(context.Context) (bool, error) {
		o := dryRun()
		require.NoError(s.t, o.err)
		told = o.told()
		return strings.Contains(told, words), nil
	})
	require.Contains(s.t, told, words)
}

// usageOf sums up a process and its live children.
func usageOf(t require.TestingT, pid int) (cpu time.Duration, residentMiB int) {
	processes, err := procfs.AllProcs()
	require.NoError(t, err)
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil && (stat.PID == pid || stat.PPID == pid) {
			cpu += time.Duration(stat.CPUTime() * float64(time.Second))
			residentMiB += stat.ResidentMemory() >> 20
		}
	}
	return cpu, residentMiB
}

func TestARunawayClassIsStoppedAndTheServerComesBackToRest(t *testing.T) {
	long(t)
	if runtime.GOOS != "linux" {
		t.Skip("it reads /proc")
	}
	inUse := alone(t).givenClass(topology().get(class))
	inUse.create(topology().with(depot, pausedCluster).get(depot)).allowed()
	inUse.withShippedDeadlines()
	_, memoryBefore := usageOf(t, env.Server.PID())

	for _, r := range runaways {
		inUse.awaitWarning(r.words, func() *outcome { return inUse.editClass(r.class(), client.DryRunAll) })
		unused := alone(t).givenClass(r.class())
		unused.awaitWarning(r.words, func() *outcome { return unused.create(topology().get(depot), client.DryRunAll) })
		inUse.check(manifests{r.class()}).exits(3, r.words)
	}

	// A loop that was left running would take some CPU in every period, however busy the machine is.
	const period = time.Second
	var previous time.Duration
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		cpu, memory := usageOf(c, env.Server.PID())
		t.Logf("%v of CPU in the last period; %d MiB, from %d", cpu-previous, memory, memoryBefore)
		assert.Less(c, (cpu - previous).Abs(), period/50)
		assert.Less(c, memory, memoryBefore+64)
		previous = cpu
	}, patience, period)
}
