package manifest

import (
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

func validateGlobs(globs []string) error {
	for _, glob := range globs {
		if _, err := path.Match(glob, ""); err != nil || glob == "" {
			return fmt.Errorf("--exclude %q is not a valid glob", glob)
		}
	}
	return nil
}

// Excludes reports whether a glob matches a file, or a folder that it is in. As in .gitignore, a glob with no slash
// before its end matches at any depth, and ** stands for any number of folders. Others start at the working directory.
func (s Sources) Excludes(file string) bool {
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
