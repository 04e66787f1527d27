//go:build unix

package manifest

import (
	"os/exec"
	"syscall"
)

// cancelWithChildren has the end of a command's context kill the programs that it has started too.
func cancelWithChildren(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
