//go:build !unix

package manifest

import "os/exec"

// cancelWithChildren does nothing where there are no process groups: only the shell is killed.
func cancelWithChildren(*exec.Cmd) {}
