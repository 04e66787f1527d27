// Package git reads the files of an earlier commit through the git program. It
// writes nothing to the repository: the work tree and the index stay as they are.
package git

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// run returns what git printed. An error is in git's own words, if it has any.
func run(dir string, args ...string) (string, error) { return runWith(nil, dir, args...) }

// runWith is run in an environment. Nil stands for ours.
func runWith(environment []string, dir string, args ...string) (string, error) {
	cmd := exec.Command("git", args...)
	cmd.Dir, cmd.Env = dir, environment
	output, err := cmd.Output()
	var exit *exec.ExitError
	if errors.As(err, &exit) && len(exit.Stderr) > 0 {
		err = errors.New(strings.TrimPrefix(string(bytes.TrimSpace(exit.Stderr)), "fatal: "))
	}
	return strings.TrimSuffix(string(output), "\n"), err
}

// MergeBase returns the files at the merge base of revision and HEAD, in the repository of the working directory.
func MergeBase(revision string) (*Tree, error) {
	root, err := run("", "rev-parse", "--show-toplevel")
	if errors.Is(err, exec.ErrNotFound) {
		return nil, errors.New("the git program is not on the PATH")
	} else if err != nil {
		return nil, fmt.Errorf("the working directory is not in a Git work tree that can be read: %w", err)
	}
	advice := ""
	if shallow, _ := run(root, "rev-parse", "--is-shallow-repository"); shallow == "true" {
		advice = ". This clone is shallow: fetch the history of both branches, with fetch-depth: 0 on GitHub or GIT_DEPTH: 0 on GitLab"
	}
	commit, err := run(root, "rev-parse", "--verify", "--quiet", "--end-of-options", revision+"^{commit}")
	if err != nil && revision == "HEAD" { // Before the first commit there are no files.
		if commit, err = run(root, "hash-object", "-t", "tree", "--stdin"); err == nil {
			return newTree(root, commit)
		}
	}
	if err != nil {
		if _, err := run(root, "rev-parse", "--verify", "--quiet", "--end-of-options", "origin/"+revision); err == nil {
			advice = "; did you mean origin/" + revision + "?"
		}
		return nil, fmt.Errorf("the repository has no such revision%s", advice)
	}
	if commit, err = run(root, "merge-base", commit, "HEAD"); err != nil {
		return nil, fmt.Errorf("it has no commit in common with HEAD%s", advice)
	}
	return newTree(root, commit)
}

// blobReader reads every file of one repository through one process.
type blobReader struct {
	cmd      *exec.Cmd
	requests io.WriteCloser
	answers  *bufio.Reader
}

func newBlobReader(dir string) (*blobReader, error) {
	cmd := exec.Command("git", "cat-file", "--batch")
	cmd.Dir = dir
	requests, errIn := cmd.StdinPipe()
	answers, errOut := cmd.StdoutPipe()
	if err := errors.Join(errIn, errOut); err != nil {
		return nil, err
	}
	return &blobReader{cmd, requests, bufio.NewReader(answers)}, cmd.Start()
}

// open returns a blob, which must be closed before the next is opened.
func (b *blobReader) open(id string) (io.ReadCloser, error) {
	_, errRequest := fmt.Fprintln(b.requests, id)
	header, errAnswer := b.answers.ReadString('\n')
	content := &blob{io.LimitedReader{R: b.answers}}
	if _, err := fmt.Sscanf(header, id+" blob %d", &content.N); errors.Join(errRequest, errAnswer, err) != nil {
		return nil, fmt.Errorf("git could not read the object %s", id)
	}
	return content, nil
}

type blob struct{ io.LimitedReader }

// Close passes over what was not read, and the newline that git puts after a blob.
func (b *blob) Close() error {
	_, err := io.CopyN(io.Discard, b.R, b.N+1)
	return err
}

// Touched has the absolute paths of the files that may differ from the commit, in submodules too, less those that Git ignores.
// It says of each whether Git tracks it. Some may only have a new time stamp: to rule those out, git would write the index.
func (t *Tree) Touched() (isTracked map[string]bool, _ error) {
	isTracked = map[string]bool{}
	return isTracked, addTouched(isTracked, t.Root, t.Commit)
}

func addTouched(isTracked map[string]bool, dir, commit string) error {
	tracked, errTracked := run(dir, "diff-index", "--name-only", "-z", "--no-renames", "--ignore-submodules=none", commit, "--")
	untracked, errUntracked := run(dir, "ls-files", "-z", "--others", "--exclude-standard")
	if err := cmp.Or(errTracked, errUntracked); err != nil {
		return err
	}
	for _, name := range linesOf(untracked) {
		isTracked[filepath.Join(dir, name)] = false
	}
	for _, name := range linesOf(tracked) {
		path := filepath.Join(dir, name)
		// A submodule that cannot be compared counts as a file.
		if _, err := os.Stat(filepath.Join(path, ".git")); err == nil {
			if pinned, err := run(dir, "rev-parse", commit+":"+name); err == nil && addTouched(isTracked, path, pinned) == nil {
				continue
			}
		}
		isTracked[path] = true
	}
	return nil
}

// Tracked has the top folder of the working directory's repository, and the files in its index. Outside one there are none.
func Tracked() (root string, names []string) {
	root, _ = run("", "rev-parse", "--show-toplevel")
	listing, _ := run(root, "ls-files", "-z")
	return root, linesOf(listing)
}

// linesOf splits what git prints with -z.
func linesOf(listing string) []string {
	return strings.FieldsFunc(listing, func(r rune) bool { return r == 0 })
}
