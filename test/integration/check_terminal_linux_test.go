package integration

import (
	"bufio"
	"context"
	"io"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

func TestALongCheckShowsABarOnlyOnATerminalAndEndsOnCtrlC(t *testing.T) {
	s := parallel(t)
	var held sync.RWMutex
	arrived := make(chan struct{}, 8)
	s.webhook(hook{resources: "awsmachines", more: "timeoutSeconds: 30", handle: func(context.Context, admission.Request) admission.Response {
		arrived <- struct{}{}
		held.RLock()
		defer held.RUnlock()
		return admission.Allowed("")
	}})
	held.Lock()
	release := sync.OnceFunc(held.Unlock)
	defer release()

	// untilBar starts a check on a terminal of its own, and returns once that shows the bar.
	untilBar := func() (keyboard io.Writer, rest io.Reader, end func() syscall.WaitStatus) {
		screen, terminal := openTerminal(t)
		defer terminal.Close()
		cmd := s.checkCommand("-f", "-")
		cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(workersInCluster().String()), terminal, terminal
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true, Ctty: 1}
		require.NoError(t, cmd.Start())
		terminal.Close()
		shown := bufio.NewReader(screen)
		for drawn := ""; !strings.Contains(drawn, "checking") || !strings.Contains(drawn, "/"); {
			var err error
			drawn, err = shown.ReadString(')')
			require.NoError(t, err, "it ended with no bar: %q", drawn)
		}
		return screen, shown, func() syscall.WaitStatus {
			_ = cmd.Wait() // The status tells.
			return cmd.ProcessState.Sys().(syscall.WaitStatus)
		}
	}

	// The piped run is held for longer than the two after it take to draw theirs.
	piped := make(chan run, 1)
	go func() { piped <- s.check(workersInCluster()) }()
	select {
	case <-arrived:
	case r := <-piped:
		t.Fatal("it sent no probe: ", r.stdout, r.stderr)
	}

	keyboard, _, end := untilBar()
	must(keyboard.Write([]byte{'C' - '@'}))
	assert.Equal(t, syscall.SIGINT, end().Signal(), "it ends while its probe is still held")

	_, rest, end := untilBar()
	release()
	shown, _ := io.ReadAll(rest) // A terminal ends with an error.
	assert.Zero(t, end().ExitStatus())
	assert.Regexp(t, `\r +\r+Admitted   MachineDeployment`, string(shown), "the bar is erased before the report")

	r := (<-piped).exits(0)
	assert.Empty(t, r.stderr)
	assert.NotContains(t, r.stdout, "\r")
}
