// Package manifest reads Kubernetes objects from users' files as kubectl does,
// and remembers where each came from.
package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"sigs.k8s.io/kustomize/api/konfig"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/manifest/git"
)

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
	// Renderers are shell commands that print manifests. Each may run for RenderTimeout.
	Renderers     []string
	RenderTimeout time.Duration
	// BaseRevision, if set, has the same sources also read at its merge base with HEAD.
	BaseRevision string
	// BaseFiles are the base as a renderer has printed it, in place of BaseRevision.
	BaseFiles []string
	Stdin     io.Reader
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
	Outside []Unrendered
	// HasSameSources says that the files were compared with those of Base, and that none is Unrendered or Outside.
	HasSameSources bool
	// Base is the input as it was at the merge base, if Sources asked for that.
	Base *Input
	// Deleted are the objects that Base has and Documents lack, and that will be pruned. Package check works them out.
	Deleted []*Document
	// IsPublished reports whether Git has some text. It is nil if all the input was piped.
	IsPublished func(text string) bool
	// root is the top folder of the repository, if there is a base.
	root string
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

	// outputs are those of the renderers, for this version.
	outputs []output
	loaded  []*file
	// built are the real paths of the files that a kustomization read.
	built []string
	// size and aliased count towards the limits, and parsed is the part of size that is done.
	size, aliased, parsed int
}

// subreader reads files that are no input themselves, and so has limits of its own.
func (r *reader) subreader() *reader {
	return &reader{files: r.files, commit: r.commit, values: r.values}
}

// Read returns an error only for a source that cannot be read at all.
func Read(sources Sources) (*Input, error) {
	for _, glob := range sources.Exclude {
		if _, err := path.Match(glob, ""); err != nil || glob == "" {
			return nil, fmt.Errorf("--exclude %q is not a valid glob", glob)
		}
	}
	r := &reader{Sources: sources, files: disk{}, values: map[string]any{}}
	if sources.BaseRevision != "" {
		return r.readWithBase()
	}
	var err error
	if r.outputs, _, err = r.render(nil); err != nil {
		return nil, err
	}
	r.IsPublished = r.published("")
	in, err := r.read()
	if err != nil || sources.BaseFiles == nil {
		return in, err
	}

	base := &reader{Sources: Sources{Paths: r.BaseFiles, BaseFiles: r.BaseFiles, Recursive: r.Recursive, Exclude: r.Exclude, Stdin: r.Stdin}}
	base.files, base.values = r.files, r.values
	if in.Base, err = base.read(); err != nil {
		return nil, fmt.Errorf("--base-file: %w", err)
	}
	in.refuseBase(func(Problem) bool { return true })
	return in, nil
}

// refuseBase makes some problems of the base the input's own. A broken file in Git may be what the change repairs,
// but output that cannot be read comes from the pipeline, and would hide every deletion.
func (in *Input) refuseBase(isOfOutput func(Problem) bool) {
	for _, problem := range in.Base.Problems {
		if isOfOutput(problem) {
			in.Problems = append(in.Problems, Problem{problem.Location, "in the base: " + problem.Message})
		}
	}
}

// readWithBase reads the sources as they are, and as they were at the merge base.
func (r *reader) readWithBase() (*Input, error) {
	tree, err := git.MergeBase(r.BaseRevision)
	if err != nil {
		return nil, fmt.Errorf("--base %s: %w", r.BaseRevision, err)
	}
	defer tree.Close()
	for _, path := range slices.Concat(r.Paths, r.Kustomizations) {
		if mode, _ := r.files.Type(path); path == "-" || !mode.IsDir() && !mode.IsRegular() {
			return nil, errors.New("--base needs files that Git tracks: standard input and pipes have no earlier version. " +
				"Give the command with --render, or its output for the base with --base-file")
		} else if !tree.Covers(path) {
			return nil, fmt.Errorf("--base needs files that Git tracks: %s is outside the working directory's repository", path)
		}
	}
	base := &reader{Sources: r.Sources, files: tree, commit: tree.Commit[:7], values: r.values}
	base.Progress = nil
	base.Paths, base.Kustomizations = without(r.Paths, base.lacks), without(r.Kustomizations, base.lacksKustomization)
	// A source that only the base has was deleted by the change. One that neither has is a mistake, which read reports.
	isDeleted := func(path string) bool {
		return r.lacks(path) && (slices.Contains(base.Paths, path) || slices.Contains(base.Kustomizations, path))
	}
	r.Paths, r.Kustomizations = without(r.Paths, isDeleted), without(r.Kustomizations, isDeleted)
	r.IsPublished, r.root = r.published(tree.Commit), tree.Root
	if r.outputs, base.outputs, err = r.render(tree); err != nil {
		return nil, err
	}
	in, err := r.read()
	if err != nil {
		return nil, err
	}
	if in.Base, err = base.read(); err != nil {
		return nil, fmt.Errorf("in the base: %w", err)
	}
	if r.Renderers != nil { // Any file may be one that a renderer has read.
		in.refuseBase(func(p Problem) bool { return p.Built || strings.HasPrefix(p.File, "<") })
		return in, nil
	}
	touched, err := tree.Touched()
	if err != nil {
		return nil, fmt.Errorf("--base %s: %w", r.BaseRevision, err)
	}
	newComparison(base, r).addUnrendered(in, touched)
	in.HasSameSources = len(in.Unrendered)+len(in.Outside) == 0
	return in, nil
}

func without[T any](items []T, drop func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), drop)
}

// realPath is for a file that has just been read.
func (r *reader) realPath(name string) string {
	path, _ := r.files.RealPath(name)
	return path
}

func (r *reader) isDir(path string) bool {
	mode, _ := r.files.Type(path)
	return mode.IsDir()
}

func (r *reader) lacks(path string) bool {
	_, err := r.files.Type(path)
	return errors.Is(err, fs.ErrNotExist)
}

func (r *reader) lacksKustomization(dir string) bool {
	isThere := func(name string) bool { return !r.lacks(filepath.Join(dir, name)) }
	return !slices.ContainsFunc(konfig.RecognizedKustomizationFileNames(), isThere)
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

func (r *reader) read() (*Input, error) {
	// Everything is loaded first, so that too much is refused before any time goes into parsing.
	for i, source := range slices.Concat(r.Paths, r.Kustomizations) {
		load := r.loadPath
		if i >= len(r.Paths) {
			load = r.loadKustomization
		}
		if err := load(source); err != nil && r.commit == "" {
			return nil, err
		} else if err != nil { // The change may be the repair of its base.
			r.Problems = append(r.Problems, Problem{finding.Location{File: source, Line: 1, Commit: r.commit}, err.Error()})
		}
	}
	for _, printed := range r.outputs {
		f, _, err := r.load(printed.name, bytes.NewReader(printed.text))
		if err != nil {
			return nil, err
		}
		f.isOutput, r.loaded = true, append(r.loaded, f)
	}
	templates := sync.OnceValue(trackedTemplates)
	for _, f := range r.loaded {
		f.templates = templates
		r.decode(f)
	}
	return new(r.Input), nil
}

// file is a source as UTF-8 text.
type file struct {
	name, commit string
	text         []byte
	// inFolder says that the user named only its folder, and inChartTemplates that this is a Helm chart's.
	inFolder, inChartTemplates bool
	// isOutput says that a renderer has printed it, so that no one edits its lines.
	isOutput bool
	// templates is trackedTemplates, for output.
	templates func() map[string]string
	// built says that it is a kustomization's output, and origins are what that was made from.
	built   bool
	origins []*origin
}

// loadPath opens whatever is named outright, be it a pipe.
func (r *reader) loadPath(path string) (err error) {
	var f *file
	switch {
	case path == "-":
		f, _, err = r.load("<stdin>", r.Stdin)
	case r.isDir(path):
		return r.loadFolder(path, false)
	default:
		f, _, err = r.loadFile(path)
	}
	if err == nil {
		f.isOutput, r.loaded = path == "-" || r.BaseFiles != nil, append(r.loaded, f)
	}
	return err
}

func (r *reader) loadFile(path string) (f *file, raw []byte, err error) {
	source, err := r.files.Open(path)
	if err != nil {
		return nil, nil, err
	}
	defer source.Close()
	return r.load(path, source)
}

// load also returns the bytes as they were.
func (r *reader) load(name string, source io.Reader) (f *file, raw []byte, err error) {
	f = &file{name: name, commit: r.commit}
	raw, err = io.ReadAll(io.LimitReader(source, int64(MaxSize-r.size)+1))
	r.size += len(raw)
	if err == nil && r.size > MaxSize {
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
