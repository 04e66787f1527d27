package git

import (
	"cmp"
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
	original, commit string
}

// CheckOut writes the commit to a new folder, with the submodules that the work tree has. The caller must remove it.
// Unlike "git worktree", it leaves no trace in the repository.
func (t *Tree) CheckOut() (Checkout, error) {
	root, err := os.MkdirTemp("", "capiguard-base-")
	if err != nil {
		return Checkout{}, err
	}
	here, err := filepath.Rel(t.Root, t.workingDirectory)
	c := Checkout{Root: root, WorkingDirectory: filepath.Join(root, here), original: t.Root, commit: t.Commit}
	if err = errors.Join(err, write(t.Root, root, t.Commit), os.MkdirAll(c.WorkingDirectory, 0o700)); err != nil {
		c.Remove()
	}
	return c, err
}

// write checks out a commit of the repository or submodule in from.
func write(from, into, commit string) error {
	environment := withoutRepository()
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
				err = errors.Join(err, write(filepath.Join(from, name), filepath.Join(into, name), pinned))
			}
		}
	}
	return err
}

// repositoryVariables are those by which Git tells a hook which repository it is in.
var repositoryVariables = []string{"GIT_COMMON_DIR", "GIT_DIR", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_WORK_TREE"}

// Counterpart is the path in the checkout that an absolute one in the work tree stands for. It is "" for a
// path that leads elsewhere, or to something that Git does not track, such as a kubeconfig.
func (c Checkout) Counterpart(path string) string {
	relative := c.inWorkTree(path)
	if _, err := os.Lstat(filepath.Join(c.Root, relative)); err != nil || relative == "" {
		return ""
	}
	return filepath.Join(c.Root, relative)
}

// inWorkTree is the way from the top of the work tree to an absolute path in it, or "".
func (c Checkout) inWorkTree(path string) string {
	if !filepath.IsAbs(path) {
		return ""
	}
	// The change may have deleted the end of the path.
	existing, rest := filepath.Clean(path), ""
	resolved, err := filepath.EvalSymlinks(existing)
	for err != nil && existing != filepath.Dir(existing) {
		existing, rest = filepath.Dir(existing), filepath.Join(filepath.Base(existing), rest)
		resolved, err = filepath.EvalSymlinks(existing)
	}
	relative, err := filepath.Rel(c.original, filepath.Join(resolved, rest))
	if err != nil || !filepath.IsLocal(relative) {
		return ""
	}
	return relative
}

// Environment is ours, for a program that is to see only the checkout. A variable
// that names a place in the work tree, such as GITHUB_WORKSPACE, names its counterpart.
func (c Checkout) Environment() (environment []string) {
	for _, entry := range withoutRepository() {
		if name, value, _ := strings.Cut(entry, "="); name == "PATH" {
			entry = name + "=" + c.searchPath(value)
		} else if name != "HOME" {
			entry = name + "=" + cmp.Or(c.Counterpart(value), value)
		}
		environment = append(environment, entry)
	}
	return environment
}

// searchPath puts the counterpart of each folder before it. The folder stays for the tools that were downloaded into it,
// unless the change adds a file there: that may be a renderer, which would render the change.
func (c Checkout) searchPath(path string) string {
	var folders []string
	for _, folder := range filepath.SplitList(path) {
		if counterpart := c.Counterpart(folder); counterpart != "" {
			folders = append(folders, counterpart)
		}
		added := ""
		if relative := c.inWorkTree(folder); relative != "" {
			added, _ = run(c.original, "diff-index", "--name-only", "--diff-filter=A", c.commit, "--", relative) // In doubt, it stays.
		}
		if added == "" {
			folders = append(folders, folder)
		}
	}
	return strings.Join(folders, string(filepath.ListSeparator))
}

// withoutRepository is our environment, less what would lead Git to our own repository.
func withoutRepository() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(repositoryVariables, name)
	})
}

// Remove deletes the checkout.
func (c Checkout) Remove() {
	_ = os.RemoveAll(c.Root) // What a renderer has made read-only is left to the system's own cleaning.
}
