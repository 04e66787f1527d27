package git

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Checkout is a commit's files in a temporary repository.
type Checkout struct {
	// Root is its top folder, and WorkingDirectory is the folder in it that stands for ours.
	Root, WorkingDirectory string
	// original is the top folder of the work tree that it stands for.
	original string
}

// CheckOut writes the commit to a new folder, with the submodules that the work tree has. The caller must remove it.
// Unlike "git worktree", it leaves no trace in the repository.
func (t *Tree) CheckOut() (Checkout, error) {
	root, err := os.MkdirTemp("", "capiguard-base-")
	if err != nil {
		return Checkout{}, err
	}
	here, err := filepath.Rel(t.Root, t.workingDirectory)
	c := Checkout{Root: root, WorkingDirectory: filepath.Join(root, here), original: t.Root}
	if err = errors.Join(err, c.write(t.Root, root, t.Commit), os.MkdirAll(c.WorkingDirectory, 0o700)); err != nil {
		c.Remove()
	}
	return c, err
}

// write checks out a commit of the repository or submodule in from.
func (c Checkout) write(from, into, commit string) error {
	environment := c.Environment()
	gitDir, err := runWith(environment, from, "rev-parse", "--absolute-git-dir")
	if err != nil {
		return err
	}
	// The clone is for renderers that ask Git for the top folder, or for a tag.
	if _, err := runWith(environment, from, "clone", "--quiet", "--shared", "--no-checkout", "--template=", ".", into); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(into, ".git", "HEAD"), []byte(commit+"\n"), 0o600); err != nil {
		return err
	}
	// The original writes the files, since only it has the filters of LFS and git-crypt, and the remote of a partial clone.
	_, err = runWith(append(environment, "GIT_INDEX_FILE="+filepath.Join(into, ".git", "index")), into,
		"--git-dir", gitDir, "--work-tree", into, "-c", "core.splitIndex=false", "-c", "core.fsmonitor=false",
		"-c", "core.hooksPath="+os.DevNull, "read-tree", "--reset", "-u", "--no-recurse-submodules", "--no-sparse-checkout", commit)
	if err != nil {
		return err
	}
	listing, err := runWith(environment, from, "ls-tree", "-r", "-z", "--full-tree", commit)
	for _, line := range linesOf(listing) {
		about, name, _ := strings.Cut(line, "\t")
		if pinned, isSubmodule := strings.CutPrefix(about, "160000 commit "); isSubmodule {
			if _, absent := os.Stat(filepath.Join(from, name, ".git")); absent == nil {
				err = errors.Join(err, c.write(filepath.Join(from, name), filepath.Join(into, name), pinned))
			}
		}
	}
	return err
}

// repositoryVariables are those by which Git tells a hook which repository it is in.
var repositoryVariables = []string{"GIT_COMMON_DIR", "GIT_DIR", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_WORK_TREE"}

// Environment is ours, for a program that is to see only the checkout. A variable
// that names the top of the work tree, such as GITHUB_WORKSPACE, names that of the checkout.
func (c Checkout) Environment() (environment []string) {
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		switch {
		case slices.Contains(repositoryVariables, name):
		case name == "PWD":
			environment = append(environment, name+"="+c.WorkingDirectory)
		case filepath.Clean(value) == c.original && name != "HOME":
			environment = append(environment, name+"="+c.Root)
		default:
			environment = append(environment, entry)
		}
	}
	return environment
}

// Remove deletes the checkout.
func (c Checkout) Remove() {
	_ = os.RemoveAll(c.Root) // What a renderer has made read-only is left to the system's own cleaning.
}
