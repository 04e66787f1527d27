package integration

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/internal/capi"
)

// openTerminal returns the two ends of a pseudo-terminal.
func openTerminal(t *testing.T) (screen, terminal *os.File) {
	screen = must(os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0))
	t.Cleanup(func() { screen.Close() })
	var unlocked, number uint32
	for request, argument := range map[uintptr]*uint32{syscall.TIOCSPTLCK: &unlocked, syscall.TIOCGPTN: &number} {
		_, _, errno := syscall.Syscall(syscall.SYS_IOCTL, screen.Fd(), request, uintptr(unsafe.Pointer(argument)))
		require.Zero(t, errno)
	}
	return screen, must(os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0))
}

// onTerminal runs a command with a pseudo-terminal as its standard output.
func onTerminal(t *testing.T, cmd *exec.Cmd) string {
	screen, terminal := openTerminal(t)
	cmd.Stdout = terminal
	require.NoError(t, cmd.Start())
	terminal.Close()
	shown, _ := io.ReadAll(screen) // A terminal ends with an error.
	require.NoError(t, cmd.Wait())
	return string(shown)
}

func TestADiffIsColouredOnATerminalUnlessTheUserSaysNo(t *testing.T) {
	s := parallel(t)
	s.given(shop().only(md))
	s.edit(md, tier("batch")).allowed()
	diff := func(noColor string) string {
		cmd := s.command(env.Kubectl(), "capiguard", "diff", "md/shop-workers", "-n", s.ns)
		cmd.Env = append(cmd.Env, "NO_COLOR="+noColor)
		return onTerminal(t, cmd)
	}

	assertHolds(t, diff(""), "\x1b[31m-        node.cluster.x-k8s.io/tier: web\x1b[0m",
		"\x1b[32m+        node.cluster.x-k8s.io/tier: batch\x1b[0m")
	assert.Contains(t, diff("1"), "\n+        node.cluster.x-k8s.io/tier: batch\r\n")
}

func TestTheUndoOfAClusterAsksOnATerminalBeforeItReplacesAMachine(t *testing.T) {
	long(t)
	s := parallel(t)
	s.given(shop().with(md, eagerMD).templatesFirst())
	s.given(manifests{copyOf(mdTemplate, "next")})
	hasMachines := func(n int) func(*assert.CollectT) {
		return func(c *assert.CollectT) { assert.EqualValues(c, n, number(s.get(md), "status", "replicas")) }
	}
	s.eventually("the pool has its Machines", hasMachines(2))
	then := s.mark()
	s.edit(md, pointMD("next")).allowed()
	s.eventually("a third is made from the new template", hasMachines(3))
	answering := func(answer string) run {
		keyboard, terminal := openTerminal(t)
		defer terminal.Close()
		must(keyboard.WriteString(answer + "\n"))
		cmd := s.command(env.Kubectl(), "capiguard", "undo", "cluster/shop", "--to-time", then, "-n", s.ns)
		cmd.Stdin = terminal
		return s.run(cmd)
	}

	answering("").exits(1, "and delete 1? [y/N]", "nothing was written")
	require.Equal(t, "next", capi.InfrastructureRef(s.get(md)).Name)
	answering("y").exits(0, "rolled back")
	assert.Equal(t, mdTemplate.name, capi.InfrastructureRef(s.get(md)).Name)
}
