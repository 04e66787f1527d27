package manifest

import (
	"io"
	"io/fs"
	"os"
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

// loadFolder loads the files that may be manifests, in order of name. As in
// kubectl, a link to a file is followed, and a link to a folder is not.
func (r *reader) loadFolder(folder string, inChartTemplates bool) error {
	names, err := r.files.List(folder)
	if err != nil {
		return err
	}
	for _, name := range names {
		if strings.HasPrefix(name, ".") {
			continue // Other tools' settings, such as .github and .gitlab-ci.yml.
		}
		path := filepath.Join(folder, name)
		switch mode, err := r.files.Type(path); {
		case mode.IsDir():
			if r.Recursive && !r.files.IsLink(path) {
				if err := r.loadFolder(path, inChartTemplates || name == "templates" && slices.Contains(names, chartFile)); err != nil {
					return err
				}
			}
		case !hasManifestExtension(name):
		case r.Excludes(path):
			r.Excluded = append(r.Excluded, path)
		case err != nil:
			return err
		case !mode.IsRegular():
			r.Skipped = append(r.Skipped, path) // To open a FIFO is to wait for a writer.
		default:
			f, err := r.loadFile(path)
			if err != nil {
				return err
			}
			f.inFolder, f.inChartTemplates = true, inChartTemplates
			r.loaded = append(r.loaded, f)
		}
	}
	return nil
}

func hasManifestExtension(name string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}
