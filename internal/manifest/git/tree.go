package git

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Tree is the disk as it would be with another commit checked out. It takes
// the paths that package os takes, and finds those outside the repository on the disk.
type Tree struct {
	// Commit is the commit's full name.
	Commit string

	root, workingDirectory string
	// entries are by absolute path.
	entries map[string]*entry
	readers []*blobReader
}

type entry struct {
	mode fs.FileMode
	// id names a file's blob in reader, or the commit of a submodule that is not listed yet.
	id       string
	reader   *blobReader
	children map[string]*entry
}

func newTree(root, commit string) (*Tree, error) {
	root, errRoot := filepath.EvalSymlinks(root)
	here, errHere := os.Getwd()
	here, errLinks := filepath.EvalSymlinks(here)
	if err := errors.Join(errRoot, errHere, errLinks); err != nil {
		return nil, err
	}
	t := &Tree{Commit: commit, root: root, workingDirectory: here, entries: map[string]*entry{root: {mode: fs.ModeDir, children: map[string]*entry{}}}}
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
	for line := range strings.FieldsFuncSeq(listing, func(r rune) bool { return r == 0 }) {
		about, name, _ := strings.Cut(line, "\t")
		e := &entry{id: about[strings.LastIndex(about, " ")+1:], reader: reader}
		switch mode, _, _ := strings.Cut(about, " "); mode {
		case "040000":
			e = &entry{mode: fs.ModeDir, children: map[string]*entry{}}
		case "160000":
			e.mode, e.children = fs.ModeDir, map[string]*entry{}
		case "120000":
			e.mode = fs.ModeSymlink
		}
		path := filepath.Join(dir, name)
		parent := t.entries[filepath.Dir(path)]
		if parent == nil || parent.children == nil {
			return fmt.Errorf("the commit %s has a path that git would not check out: %s", commit, name)
		}
		t.entries[path], parent.children[filepath.Base(path)] = e, e
	}
	return nil
}

// Close ends the git processes.
func (t *Tree) Close() {
	for _, reader := range t.readers {
		reader.close()
	}
}

func (t *Tree) absolute(path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(t.workingDirectory, path)
}

func (t *Tree) isInside(absolute string) bool {
	relative, err := filepath.Rel(t.root, absolute)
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
	return t.resolve(t.absolute(path), &linksLeft)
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
	if *linksLeft--; *linksLeft < 0 {
		return path, fmt.Errorf("%s: too many links", path)
	}
	target, err := t.linkTarget(path)
	if err != nil {
		return path, err
	}
	if !filepath.IsAbs(target) {
		target = filepath.Join(parent, target)
	}
	return t.resolve(filepath.Clean(target), linksLeft)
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
				return 0, fmt.Errorf("the submodule %s cannot be read at %.7s: %v", path, e.id, err) //nolint:errorlint // It must not pass for a file that the commit lacks.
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
		return slices.Sorted(maps.Keys(e.children)), nil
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
