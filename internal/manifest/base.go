package manifest

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"sigs.k8s.io/kustomize/api/konfig"

	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/manifest/git"
)

// readWithBase reads the sources as they are, and as they were at the merge base.
func (r *reader) readWithBase() (*Input, error) {
	tree, err := git.MergeBase(r.BaseRevision)
	if err != nil {
		return nil, fmt.Errorf("--base %s: %w", r.BaseRevision, err)
	}
	defer tree.Close()
	for _, path := range slices.Concat(r.Paths, r.Kustomizations) {
		if mode, _ := r.files.Type(path); path == "-" || !mode.IsDir() && !mode.IsRegular() {
			return nil, errors.New("--base needs files that Git tracks: standard input and pipes have no earlier version")
		} else if !tree.Covers(path) {
			return nil, fmt.Errorf("--base needs files that Git tracks: %s is outside the working directory's repository", path)
		}
	}

	base := &reader{Sources: r.Sources, files: tree, commit: tree.Commit[:7], values: r.values}
	base.Progress = nil
	// A source that only the base has was deleted by the change. One that neither has is a mistake, which read reports.
	r.Paths = slices.DeleteFunc(slices.Clone(r.Paths), func(path string) bool { return r.lacks(path) && !base.lacks(path) })
	r.Kustomizations = slices.DeleteFunc(slices.Clone(r.Kustomizations), func(dir string) bool { return r.lacks(dir) && !base.lacksKustomization(dir) })
	in, err := r.read(tree.Commit)
	if err != nil {
		return nil, err
	}
	in.Base = base.readWhatExists()
	changed, err := tree.Touched()
	if err != nil {
		return nil, fmt.Errorf("--base %s: %w", r.BaseRevision, err)
	}
	in.Root = tree.Root()
	newComparison(base, r).addUnrendered(in, changed)
	return in, nil
}

// readWhatExists makes a problem of a source that cannot be read, since the change may be its repair.
func (r *reader) readWhatExists() *Input {
	note := func(source string, err error) {
		if err != nil {
			r.Problems = append(r.Problems, Problem{finding.Location{File: source, Line: 1, Commit: r.commit}, err.Error()})
		}
	}
	for _, path := range r.Paths {
		if !r.lacks(path) {
			note(path, r.loadPath(path))
		}
	}
	for _, dir := range r.Kustomizations {
		if !r.lacksKustomization(dir) {
			note(dir, r.loadKustomization(dir))
		}
	}
	return r.decodeLoaded()
}

func (r *reader) lacks(path string) bool {
	_, err := r.files.Type(path)
	return errors.Is(err, fs.ErrNotExist)
}

func (r *reader) lacksKustomization(dir string) bool {
	return !slices.ContainsFunc(konfig.RecognizedKustomizationFileNames(), func(name string) bool { return !r.lacks(filepath.Join(dir, name)) })
}
