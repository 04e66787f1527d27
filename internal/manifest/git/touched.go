package git

import (
	"os"
	"path/filepath"
	"strings"
)

// Touched is a file of the work tree, or of the commit, that may differ between the two.
type Touched struct {
	// Path is absolute.
	Path string
	// Untracked says that Git was never told of it.
	Untracked bool
}

// Touched lists the files that may differ from the commit, in submodules too, less those that Git ignores.
// Some may only have a new time stamp: to rule those out, git would write the index.
func (t *Tree) Touched() ([]Touched, error) { return touchedIn(t.root, t.Commit) }

func touchedIn(dir, commit string) (touched []Touched, _ error) {
	tracked, err := run(dir, "diff-index", "--name-only", "-z", "--no-renames", "--ignore-submodules=none", commit, "--")
	if err != nil {
		return nil, err
	}
	untracked, err := run(dir, "ls-files", "-z", "--others", "--exclude-standard")
	if err != nil {
		return nil, err
	}
	for _, name := range namesIn(tracked) {
		if inner, isSubmodule := touchedInSubmodule(dir, commit, name); isSubmodule {
			touched = append(touched, inner...)
		} else {
			touched = append(touched, Touched{Path: filepath.Join(dir, name)})
		}
	}
	for _, name := range namesIn(untracked) {
		touched = append(touched, Touched{Path: filepath.Join(dir, name), Untracked: true})
	}
	return touched, nil
}

// touchedInSubmodule is not ok for a file, or for a submodule that cannot be compared.
func touchedInSubmodule(dir, commit, name string) (_ []Touched, ok bool) {
	submodule := filepath.Join(dir, name)
	if _, err := os.Stat(filepath.Join(submodule, ".git")); err != nil {
		return nil, false
	}
	pinned, err := run(dir, "rev-parse", commit+":"+name)
	if err != nil {
		return nil, false
	}
	touched, err := touchedIn(submodule, pinned)
	return touched, err == nil
}

func namesIn(listing string) []string {
	return strings.FieldsFunc(listing, func(r rune) bool { return r == 0 })
}

// Root is the top folder of the work tree.
func (t *Tree) Root() string { return t.root }
