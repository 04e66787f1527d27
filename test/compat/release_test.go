// Package compat compares this checkout with the latest release. Whatever the
// release offered to programs, scripts and stored data must still be offered.
//
// Both sides are read by the same code, and the released one comes from Git, so
// there is no snapshot to keep current.
package compat

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// releasedCommit moves forward with each release.
const releasedCommit = "86238f65cfe1728969fb37c4436384cf47980d66"

const module = "github.com/capiguard/capiguard"

// tree is the folder that holds one version of the source.
type tree string

func checkout(t *testing.T) tree {
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	return tree(root)
}

// released unpacks the released commit until the test ends. The folder's name
// is fixed because Go's build cache is keyed by it.
func released(t *testing.T, folder string) tree {
	root := checkout(t)
	if out, err := exec.CommandContext(t.Context(), "git", "cat-file", "-e", releasedCommit+"^{commit}").CombinedOutput(); err != nil {
		require.FailNow(t, "This clone lacks the released commit "+releasedCommit+". If it is shallow, run: git fetch --unshallow", "%v\n%s", err, out)
	}
	dir := root.path("bin/.compat/" + folder)
	require.NoError(t, os.RemoveAll(dir))
	require.NoError(t, os.MkdirAll(dir, 0o750))
	t.Cleanup(func() { os.RemoveAll(dir) })

	archive := filepath.Join(t.TempDir(), "released.tar")
	root.run(t, "git", "archive", "--output", archive, releasedCommit)
	tree(dir).run(t, "tar", "-xf", archive)
	return tree(dir)
}

func (tr tree) path(name string) string { return filepath.Join(string(tr), name) }

func (tr tree) read(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile(tr.path(name))
	require.NoError(t, err)
	return string(content)
}

// run runs a program at the top of the tree, and returns its standard output.
func (tr tree) run(t *testing.T, program string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Stderr = string(tr), &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%s %s in %s:\n%s", program, strings.Join(args, " "), tr, &stderr)
	return string(out)
}
