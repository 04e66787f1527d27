// Package manifest reads Kubernetes objects from users' files as kubectl does,
// and remembers where each came from.
package manifest

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the limit on all input together.
const MaxSize = 64 << 20

var errTooLarge = fmt.Errorf("the input is larger than the limit of %d MiB", MaxSize>>20)

// Sources say where to read.
type Sources struct {
	// Paths are files, folders, and "-" for Stdin.
	Paths     []string
	Recursive bool
	// Kustomization is a folder to build.
	Kustomization string
	Stdin         io.Reader
	// Progress, if set, is told how many bytes have been parsed.
	Progress func(done, total int)
}

// Input is what was read. Problems do not stop the reading, so that they all come at once.
type Input struct {
	Documents []*Document
	Problems  []Problem
	// Deleted are the objects that an earlier version of the input had, and that will be pruned.
	Deleted []*Document

	size, aliased int
}

// Problem is a part of the input that cannot be used.
type Problem struct {
	Location
	Message string
}

// Read returns an error only for a source that cannot be read at all.
func Read(sources Sources) (*Input, error) {
	files, err := expand(sources.Paths, sources.Recursive)
	if err != nil {
		return nil, err
	}
	in := &Input{}
	// Everything is loaded first, so that too much is refused before any time goes into parsing.
	var loaded []*file
	for _, path := range files {
		f, err := in.loadPath(path, sources.Stdin)
		if err != nil {
			return nil, err
		}
		loaded = append(loaded, f)
	}
	if dir := sources.Kustomization; dir != "" {
		f, err := in.build(dir)
		if err != nil {
			return nil, fmt.Errorf("building %s: %w", dir, err)
		}
		loaded = append(loaded, f)
	}
	done, total := 0, 0
	for _, f := range loaded {
		total += len(f.text)
	}
	for _, f := range loaded {
		in.decode(f, func(size int) {
			if done += size; sources.Progress != nil {
				sources.Progress(done, total)
			}
		})
	}
	return in, nil
}

// expand replaces each folder by its manifests, in order of name.
func expand(paths []string, recursive bool) (files []string, err error) {
	for _, root := range paths {
		if info, err := os.Stat(root); root == "-" || err != nil || !info.IsDir() {
			files = append(files, root)
			continue
		}
		// The separator has a link to a folder followed.
		root = filepath.Clean(root) + string(filepath.Separator)
		if err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			// Hidden ones are other tools' settings, such as .github and .gitlab-ci.yml.
			switch hidden := strings.HasPrefix(entry.Name(), "."); {
			case entry.IsDir() && path != root && (!recursive || hidden):
				return filepath.SkipDir
			case !entry.IsDir() && !hidden && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
				files = append(files, path)
			}
			return nil
		}); err != nil {
			return nil, err
		}
	}
	return files, nil
}

// file is a source as UTF-8 text.
type file struct {
	name string
	text []byte
	// built says that its lines are those of a kustomization's output.
	built bool
}

func (in *Input) loadPath(path string, stdin io.Reader) (*file, error) {
	if path == "-" {
		return in.load("<stdin>", stdin)
	}
	source, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	return in.load(path, source)
}

func (in *Input) load(name string, source io.Reader) (*file, error) {
	content, err := io.ReadAll(io.LimitReader(source, int64(MaxSize-in.size)+1))
	if in.size += len(content); err == nil && in.size > MaxSize {
		err = errTooLarge
	}
	if err == nil {
		content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return &file{name: name, text: content}, nil
}
