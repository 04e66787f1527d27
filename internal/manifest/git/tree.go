package git

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Tree is the disk as it would be with another commit checked out. It takes
// the paths that package os takes, and finds those outside the repository on the disk.
type Tree struct {
	// Commit is the commit's full name, and Root is the top folder of the work tree.
	Commit, Root string

	workingDirectory string
	// entries are by absolute path.
	entries map[string]*entry
	readers []*blobReader
}

type entry struct {
	mode fs.FileMode
	// id names a file's blob in reader, or the commit of a submodule that is not listed yet.
	id       string
	reader   *blobReader
	children []string
}

func newTree(root, commit string) (*Tree, error) {
	root, errRoot := filepath.EvalSymlinks(root)
	here, errHere := os.Getwd()
	here, errLinks := filepath.EvalSymlinks(here)
	if err := errors.Join(errRoot, errHere, errLinks); err != nil {
		return nil, err
	}
	t := &Tree{Commit: commit, Root: root, workingDirectory: here, entries: map[string]*entry{root: {mode: fs.ModeDir}}}
	return t, t.list(root, commit)
}

// list adds the files of the repository or submodule in dir.
func (t *Tree) list(dir, commit string) error {
	listing, err := run(dir, "ls-tree", "-r", "-t", "-z", "--full-tree", commit)
	if err != nil {
		return err
	}
	reader, err := newBlobReader(dir)
	if err != nil {
		return err
	}
	t.readers = append(t.readers, reader)
	for _, line := range linesOf(listing) {
		about, name, _ := strings.Cut(line, "\t")
		e := &entry{id: about[strings.LastIndex(about, " ")+1:], reader: reader}
		switch mode, _, _ := strings.Cut(about, " "); mode {
		case "040000":
			e = &entry{mode: fs.ModeDir}
		case "160000":
			e.mode = fs.ModeDir
		case "120000":
			e.mode = fs.ModeSymlink
		}
		path := filepath.Join(dir, name)
		parent := t.entries[filepath.Dir(path)]
		if parent == nil || !parent.mode.IsDir() {
			return fmt.Errorf("the commit %s has a path that git would not check out: %s", commit, name)
		}
		t.entries[path], parent.children = e, append(parent.children, filepath.Base(path))
	}
	return nil
}

// IsEmpty reports whether the commit has no file.
func (t *Tree) IsEmpty() bool { return len(t.entries) == 1 }

// Close ends the git processes.
func (t *Tree) Close() {
	for _, reader := range t.readers {
		_ = reader.requests.Close()
		_ = reader.cmd.Wait() // Each read has reported its own error.
	}
}

func (t *Tree) isInside(path string) bool {
	relative, err := filepath.Rel(t.Root, path)
	return err == nil && filepath.IsLocal(relative)
}

// Covers reports whether a path leads into the repository. The commit need not have it.
func (t *Tree) Covers(path string) bool {
	reached, _ := t.RealPath(path)
	return t.isInside(reached)
}

// RealPath is absolute and has no links. With an error, it is the path at which the search ended.
func (t *Tree) RealPath(path string) (string, error) {
	linksLeft := 40 // As on Linux.
	return t.resolve(absolute(t.workingDirectory, path), &linksLeft)
}

func (t *Tree) resolve(path string, linksLeft *int) (string, error) {
	if filepath.Dir(path) == path {
		return path, nil
	}
	parent, err := t.resolve(filepath.Dir(path), linksLeft)
	if err != nil {
		return parent, err
	}
	path = filepath.Join(parent, filepath.Base(path))
	if mode, err := t.ownType(path); err != nil || mode != fs.ModeSymlink {
		return path, err
	}
	*linksLeft--
	if *linksLeft < 0 {
		return path, fmt.Errorf("%s: too many links", path)
	}
	target, err := t.linkTarget(path)
	if err != nil {
		return path, err
	}
	return t.resolve(absolute(parent, target), linksLeft)
}

func absolute(from, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(from, path)
}

// ownType does not follow a link.
func (t *Tree) ownType(path string) (fs.FileMode, error) {
	if !t.isInside(path) {
		info, err := os.Lstat(path)
		if err != nil {
			return 0, err
		}
		return info.Mode().Type(), nil
	}
	e := t.entries[path]
	if e == nil {
		return 0, &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
	}
	if e.mode.IsDir() && e.id != "" {
		// A submodule that is not checked out is an empty folder on both sides.
		if present, err := os.ReadDir(path); err != nil || len(present) > 0 {
			if err := t.list(path, e.id); err != nil {
				// The error is not wrapped, so that it cannot pass for a file that the commit lacks.
				return 0, fmt.Errorf("the submodule %s cannot be read at %.7s: %s", path, e.id, err.Error())
			}
		}
		e.id = ""
	}
	return e.mode, nil
}

func (t *Tree) linkTarget(path string) (string, error) {
	e := t.entries[path]
	if e == nil {
		return os.Readlink(path)
	}
	content, err := e.reader.open(e.id)
	if err != nil {
		return "", err
	}
	defer content.Close()
	const longestPath = 4096
	target, err := io.ReadAll(io.LimitReader(content, longestPath))
	return string(target), err
}

// Type follows links.
func (t *Tree) Type(path string) (fs.FileMode, error) {
	path, err := t.RealPath(path)
	if err != nil {
		return 0, err
	}
	return t.ownType(path)
}

// List returns the names in a folder, sorted.
func (t *Tree) List(folder string) (names []string, err error) {
	if folder, err = t.RealPath(folder); err != nil {
		return nil, err
	}
	if e := t.entries[folder]; e != nil {
		return slices.Compact(slices.Sorted(slices.Values(e.children))), nil
	}
	return nil, fmt.Errorf("%s is outside the repository", folder)
}

// IsLink reports whether the last part of a path is a symbolic link.
func (t *Tree) IsLink(path string) bool {
	parent, _ := t.RealPath(filepath.Dir(path))
	mode, _ := t.ownType(filepath.Join(parent, filepath.Base(path)))
	return mode == fs.ModeSymlink
}

// Open returns a file's content, which must be closed before any other call.
func (t *Tree) Open(path string) (io.ReadCloser, error) {
	path, err := t.RealPath(path)
	switch e := t.entries[path]; {
	case err != nil:
		return nil, err
	case e == nil:
		return os.Open(path)
	case e.mode.IsDir():
		return nil, fmt.Errorf("%s is a folder", path)
	default:
		return e.reader.open(e.id)
	}
}
