// Package manifest reads Kubernetes objects from users' files as kubectl does,
// and remembers where each came from.
package manifest

import (
	"fmt"
	"io"
	"path/filepath"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/manifest/git"
)

// MaxSize is the limit on all input together.
const MaxSize = 64 << 20

var errTooLarge = fmt.Errorf("the input is larger than the limit of %d MiB", MaxSize>>20)

// Sources say where to read.
type Sources struct {
	// Paths are files, folders, and "-" for Stdin.
	Paths     []string
	Recursive bool
	// Kustomizations are folders to build.
	Kustomizations []string
	// LoadAnywhere lets a kustomization read files outside its folder.
	LoadAnywhere bool
	// Exclude are globs of files that make no cluster. In a folder they are not read, and a change to one is no concern.
	Exclude []string
	// BaseRevision, if set, has the same sources also read at its merge base with HEAD.
	BaseRevision string
	Stdin        io.Reader
	// Progress, if set, is told how many bytes have been parsed.
	Progress func(done, total int)
}

// Input is what was read. Problems do not stop the reading, so that they all come at once.
type Input struct {
	Documents []*Document
	Problems  []Problem
	// Skipped are the files in folders that are no manifests.
	Skipped []string
	// Excluded are the files that Sources.Exclude kept from being read, or from being among Unrendered.
	Excluded []string
	// Unrendered are the files that differ from Base, that may make clusters, and whose change Documents do not show.
	Unrendered []Unrendered
	// Outside are the other changed files outside the sources. Only a renderer can tie one to clusters.
	Outside []OutsideFile
	// Root is the top folder of the repository, if there is a base.
	Root string
	// Base is the input as it was at the merge base, if Sources asked for that.
	Base *Input
	// Deleted are the objects that Base has and Documents lack, and that will be pruned. Package check works them out.
	Deleted []*Document
	// IsPublished reports whether Git has some text. It is nil if all the input was piped.
	IsPublished func(text string) bool
}

// Problem is a part of the input that cannot be used.
type Problem struct {
	finding.Location
	Message string
}

// reader reads one version of the sources.
type reader struct {
	Sources
	Input
	files fileSystem
	// commit is the short name of the commit that files are from, if they are not from the disk.
	commit string
	// values are by the text that they were parsed from. Nearly all of a base is text that has been parsed already.
	values map[string]any

	loaded []*file
	// built are the real paths of the files that a kustomization read.
	built []string
	// size and aliased count towards the limits.
	size, aliased int
}

// Read returns an error only for a source that cannot be read at all.
func Read(sources Sources) (*Input, error) {
	if err := validateGlobs(sources.Exclude); err != nil {
		return nil, err
	}
	r := &reader{Sources: sources, files: disk{}, values: map[string]any{}}
	if sources.BaseRevision != "" {
		return r.readWithBase()
	}
	return r.read("")
}

// published is nil unless a source is on the disk. It goes by the repository of the first.
func (s Sources) published(base string) func(string) bool {
	for _, path := range slices.Concat(s.Paths, s.Kustomizations) {
		if mode, err := (disk{}).Type(path); err == nil && mode.IsRegular() {
			return git.Published(filepath.Dir(path), base)
		} else if mode.IsDir() {
			return git.Published(path, base)
		}
	}
	return nil
}

// read takes the commit of the base, or "".
func (r *reader) read(base string) (*Input, error) {
	r.IsPublished = r.published(base)
	// Everything is loaded first, so that too much is refused before any time goes into parsing.
	for _, path := range r.Paths {
		if err := r.loadPath(path); err != nil {
			return nil, err
		}
	}
	for _, dir := range r.Kustomizations {
		if err := r.loadKustomization(dir); err != nil {
			return nil, err
		}
	}
	return r.decodeLoaded(), nil
}

func (r *reader) decodeLoaded() *Input {
	done, total := 0, 0
	for _, f := range r.loaded {
		total += len(f.text)
	}
	for _, f := range r.loaded {
		r.decode(f, func(size int) {
			if done += size; r.Progress != nil {
				r.Progress(done, total)
			}
		})
	}
	return new(r.Input)
}

// file is a source as UTF-8 text.
type file struct {
	name, commit string
	text         []byte
	// inFolder says that the user named only its folder, and inChartTemplates that this is a Helm chart's.
	inFolder, inChartTemplates bool
	// built says that it is a kustomization's output, and origins are what that was made from.
	built   bool
	origins []*origin
}

// loadPath opens whatever is named outright, be it a pipe.
func (r *reader) loadPath(path string) (err error) {
	var f *file
	if path == "-" {
		f, _, err = r.load("<stdin>", r.Stdin)
	} else if mode, _ := r.files.Type(path); mode.IsDir() {
		return r.loadFolder(path, false)
	} else {
		f, err = r.loadFile(path)
	}
	if err == nil {
		r.loaded = append(r.loaded, f)
	}
	return err
}

func (r *reader) loadFile(path string) (*file, error) {
	source, err := r.files.Open(path)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	f, _, err := r.load(path, source)
	return f, err
}

// load also returns the bytes as they were.
func (r *reader) load(name string, source io.Reader) (f *file, raw []byte, err error) {
	f = &file{name: name, commit: r.commit}
	raw, err = io.ReadAll(io.LimitReader(source, int64(MaxSize-r.size)+1))
	if r.size += len(raw); err == nil && r.size > MaxSize {
		err = errTooLarge
	}
	if err == nil {
		f.text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", name, err)
	}
	return f, raw, nil
}
