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

	source "github.com/capiguard/capiguard/test/released"

	"github.com/stretchr/testify/require"
)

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
	dir := checkout(t).path("bin/.compat/" + folder)
	t.Cleanup(func() { os.RemoveAll(dir) })
	require.NoError(t, source.Unpack(t.Context(), string(checkout(t)), dir))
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
