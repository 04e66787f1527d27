//go:build unix

package isolate

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"
)

type report struct {
	PID  int
	Text string
}

// perform does each task as a step of its own.
func perform(tasks []string, step func(string)) report {
	out := report{PID: os.Getpid()}
	for _, task := range tasks {
		step(task)
		switch task {
		case "hang":
			select {}
		case "grow":
			for kept := []string{}; ; {
				kept = append(kept, strings.Repeat("x", 1<<10))
			}
		case "churn":
			for range 4 * maxMemory >> 20 {
				out.Text = strings.Repeat("x", 1<<20)
			}
		case "flood":
			out.Text = strings.Repeat("x", maxResult)
		case "print":
			fmt.Println(`{"level":"info"}`)
		case "panic":
			panic("on purpose")
		}
	}
	return out
}

func TestMain(m *testing.M) {
	NewPool("test", perform).ServeIfChild()
	m.Run()
}

func TestAProgramWithoutTheHookStartsNoChild(t *testing.T) {
	_, err := NewPool("test", perform).Run(t.Context(), nil)
	require.ErrorIs(t, err, errNoHook)
}

func newPool(t *testing.T) *Pool[[]string, report] {
	p := NewPool("test", perform)
	p.ServeIfChild()
	t.Cleanup(func() {
		for c, ok := p.takeIdle(); ok; c, ok = p.takeIdle() {
			_ = c.stop()
		}
	})
	return p
}

func pidOfChild(t *testing.T, p *Pool[[]string, report]) int {
	t.Helper()
	out, err := p.Run(t.Context(), nil)
	require.NoError(t, err)
	require.NotEqual(t, os.Getpid(), out.PID)
	return out.PID
}

func exists(pid int) bool { return syscall.Kill(pid, 0) == nil }

func TestAChildServesOneCallAfterAnother(t *testing.T) {
	p := newPool(t)
	first := pidOfChild(t, p)
	for _, task := range []string{"print", "churn"} {
		out, err := p.Run(t.Context(), []string{task})
		require.NoError(t, err, task)
		assert.Equal(t, first, out.PID)
	}
}

func TestAChildThatFailsIsGoneAndTheErrorNamesTheStep(t *testing.T) {
	for _, test := range []struct {
		name, task, want string
		isLimit          bool
	}{
		{"it grows without end", "grow", "grow needs more than 128 MiB of memory", true},
		{"its result is too large", "flood", "flood makes more than 16 MiB of output", true},
		{"it crashes", "panic", "the child process ended during panic: exit status 2: panic: on purpose", false},
	} {
		t.Run(test.name, func(t *testing.T) {
			p := newPool(t)
			pid := pidOfChild(t, p)
			_, err := p.Run(t.Context(), []string{"before", test.task, "after"})
			require.EqualError(t, err, test.want)
			_, isLimit := err.(*LimitError) //nolint:errorlint // Run does not wrap it.
			assert.Equal(t, test.isLimit, isLimit)
			assert.False(t, exists(pid))
			assert.NotEqual(t, pid, pidOfChild(t, p))
		})
	}
}

func TestAStepThatOutlastsTheDeadlineIsNamed(t *testing.T) {
	const want = "hang was still running when time ran out"
	p := newPool(t)
	var pid int
	var err error
	// On a slow machine, time can run out before the step has begun.
	for timeout := 4 * slowStep; fmt.Sprint(err) != want && timeout < time.Minute; timeout *= 2 {
		pid = pidOfChild(t, p)
		ctx, cancel := context.WithTimeout(t.Context(), timeout)
		_, err = p.Run(ctx, []string{"before", "hang"})
		cancel()
	}
	require.EqualError(t, err, want)
	assert.False(t, exists(pid))
}

func TestNoStepIsBlamedWhenTheCallerGivesUp(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(2*slowStep, cancel)
	_, err := newPool(t).Run(ctx, []string{"hang"})
	require.ErrorIs(t, err, context.Canceled)
}

func TestABurstSharesAFewChildren(t *testing.T) {
	p := newPool(t)
	pids := make([]int, 10*maxChildren)
	var group sync.WaitGroup
	for i := range pids {
		group.Go(func() {
			out, err := p.Run(t.Context(), nil)
			assert.NoError(t, err)
			pids[i] = out.PID
		})
	}
	group.Wait()
	assert.LessOrEqual(t, sets.New(pids...).Len(), maxChildren)
}

func TestAnIdleChildIsRetired(t *testing.T) {
	p := newPool(t)
	p.maxIdle = time.Millisecond
	pid := pidOfChild(t, p)
	require.Eventually(t, func() bool { return !exists(pid) }, time.Minute, 10*time.Millisecond)
	assert.NotEqual(t, pid, pidOfChild(t, p))
}

func TestAChildThatWasKilledWhileIdleCostsNoCall(t *testing.T) {
	p := newPool(t)
	pid := pidOfChild(t, p)
	require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
	assert.NotEqual(t, pid, pidOfChild(t, p))
}

// The system closes a parent's end of the pipe however it dies.
func TestABusyChildEndsWhenItsParentsPipeCloses(t *testing.T) {
	c, err := startChild(newPool(t).flag)
	require.NoError(t, err)
	_, err = io.WriteString(c.stdin, `["hang"]`+"\n")
	for m := (message[report]{}); m.Step == ""; m, err = receive[report](c.stdout) {
		require.NoError(t, err)
	}
	require.NoError(t, c.stdin.Close())
	var exit *exec.ExitError
	require.ErrorAs(t, c.cmd.Wait(), &exit)
	assert.Equal(t, 1, exit.ExitCode())
}
