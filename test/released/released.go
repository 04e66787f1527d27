// Package released gives tests the source of the latest release, from Git.
package released

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
)

// Commit moves forward with each release.
const Commit = "86238f65cfe1728969fb37c4436384cf47980d66"

// Unpack puts the source into dir, in place of what is there. Root is this checkout.
// Go's build cache is keyed by the folder, so a fixed one builds faster.
func Unpack(ctx context.Context, root, dir string) error {
	git := func(args ...string) *exec.Cmd {
		return exec.CommandContext(ctx, "git", append([]string{"-C", root}, args...)...)
	}
	if out, err := git("cat-file", "-e", Commit+"^{commit}").CombinedOutput(); err != nil {
		return fmt.Errorf("this clone lacks the released commit %s; if it is shallow, run git fetch --unshallow: %w: %s", Commit, err, out)
	}
	archive, err := git("archive", Commit).Output()
	if err := errors.Join(err, os.RemoveAll(dir), os.MkdirAll(dir, 0o750)); err != nil {
		return err
	}
	untar := exec.CommandContext(ctx, "tar", "-xf", "-", "-C", dir)
	untar.Stdin = bytes.NewReader(archive)
	return untar.Run()
}
