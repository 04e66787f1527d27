package manifest

import (
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// fileSystem is where sources are read: the disk, or a commit.
type fileSystem interface {
	// Type follows links.
	Type(path string) (fs.FileMode, error)
	IsLink(path string) bool
	// RealPath is absolute and has no links.
	RealPath(path string) (string, error)
	// List returns the names in a folder, sorted.
	List(folder string) ([]string, error)
	Open(path string) (io.ReadCloser, error)
}

type disk struct{}

func (disk) Type(path string) (fs.FileMode, error) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	return info.Mode().Type(), nil
}

func (disk) IsLink(path string) bool {
	_, err := os.Readlink(path)
	return err == nil
}

func (disk) RealPath(path string) (string, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(absolute)
}

func (disk) List(folder string) (names []string, err error) {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

func (disk) Open(path string) (io.ReadCloser, error) { return os.Open(path) }

// excludes reports whether a glob matches a file, or a folder that it is in. As in .gitignore, a glob with no slash
// before its end matches at any depth, and ** stands for any number of folders. Others start at the working directory.
func (s Sources) excludes(file string) bool {
	return slices.ContainsFunc(s.Exclude, func(glob string) bool {
		pattern := steps(glob)
		if !strings.Contains(strings.TrimSuffix(filepath.ToSlash(glob), "/"), "/") {
			pattern = append([]string{"**"}, pattern...)
		}
		return matchesStart(pattern, steps(file))
	})
}

// steps are the names that lead from the working directory to a path.
func steps(name string) []string {
	return strings.Split(filepath.ToSlash(fromWorkingDirectory(name)), "/")
}

// fromWorkingDirectory makes a path relative, if it can be.
func fromWorkingDirectory(name string) string {
	if filepath.IsAbs(name) {
		here, _ := disk{}.RealPath(".") // Without it, the path stays as it is.
		if relative, err := filepath.Rel(here, name); err == nil {
			return relative
		}
	}
	return filepath.Clean(name)
}

// matchesStart reports whether a pattern matches the first of some names.
func matchesStart(pattern, names []string) bool {
	switch {
	case len(pattern) == 0:
		return true
	case len(names) == 0:
		return false
	case pattern[0] == "**":
		return matchesStart(pattern[1:], names) || matchesStart(pattern, names[1:])
	}
	matches, _ := path.Match(pattern[0], names[0]) // The globs were validated.
	return matches && matchesStart(pattern[1:], names[1:])
}

// pathFrom returns the path from a folder to a file in it, at any depth, or to the folder itself.
func pathFrom(folder, path string) (relative string, ok bool) {
	relative, err := filepath.Rel(folder, path)
	return relative, err == nil && filepath.IsLocal(relative)
}

func isBelow(folder, path string) bool {
	_, ok := pathFrom(folder, path)
	return ok
}
