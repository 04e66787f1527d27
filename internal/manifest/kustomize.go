package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	"github.com/capiguard/capiguard/internal/secrets"
)

// build is one run of Kustomize, and the file system that it sees. That holds
// its files to our limits: it has none, and expands every alias before we see its output.
type build struct {
	// FileSystem is the disk. Beyond the methods below, Kustomize uses it only to remove its clones of remote bases.
	filesys.FileSystem
	// reader is a subreader, since every overlay reads a shared base again.
	reader *reader
	// hasAbsoluteNames is for a kustomization that was given by an absolute path.
	hasAbsoluteNames bool
	// read are the files by their real paths.
	read    map[string]*file
	last    *file
	refusal error
}

func (r *reader) loadKustomization(dir string) error {
	b := &build{FileSystem: filesys.MakeFsOnDisk(), reader: r.subreader(), read: map[string]*file{}}
	b.hasAbsoluteNames = filepath.IsAbs(dir)
	output, err := b.run(dir, r.LoadAnywhere)
	if err != nil {
		if problems := b.syntaxProblems(err); problems != nil {
			r.Problems = append(r.Problems, problems...)
			return nil
		}
		return fmt.Errorf("building %s: %w", dir, b.redacted(err))
	}
	f, _, err := r.load(dir, bytes.NewReader(output))
	if err != nil {
		return err
	}
	r.built = slices.AppendSeq(r.built, maps.Keys(b.read))
	f.built, f.origins = true, b.trace(dir, nil)
	r.loaded = append(r.loaded, f)
	return nil
}

func (b *build) run(dir string, loadAnywhere bool) (_ []byte, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the Kustomize library crashed on it: %v", cause)
		}
	}()
	options := krusty.MakeDefaultOptions()
	if loadAnywhere {
		options.LoadRestrictions = types.LoadRestrictionsNone
	}
	resources, err := krusty.MakeKustomizer(options).Run(b, dir)
	switch {
	case b.refusal != nil:
		return nil, b.refusal // Kustomize would go on to say that the file is no folder.
	case err != nil && strings.Contains(err.Error(), "is not in or below"):
		return nil, fmt.Errorf("%w\nTo allow files outside a kustomization's folder, as Flux does, add --load-restrictor=%s",
			err, types.LoadRestrictionsNone)
	case err != nil:
		return nil, err
	}
	return resources.AsYaml()
}

// redacted takes the values of the files out of Kustomize's error, which may quote a whole object or patch.
func (b *build) redacted(failure error) error {
	if b.refusal != nil {
		return failure
	}
	redactor := secrets.NewRedactor()
	for _, f := range b.read {
		for _, part := range b.reader.parse(f) {
			if object, isObject := part.value.(map[string]any); isObject {
				redactor.Add(object)
			} else {
				// A JSON patch may be for any kind.
				redactor.Add(map[string]any{"selector": map[string]any{"kind": "Config"}, "jsonPatches": part.value})
			}
		}
	}
	return errors.New(redactor.Message(failure.Error()))
}

// syntaxProblems has the lines of the broken YAML that stopped a build, if that is what did.
func (b *build) syntaxProblems(failure error) (problems []Problem) {
	if b.refusal != nil || b.last == nil || !strings.Contains(failure.Error(), "yaml: ") {
		return nil
	}
	for _, part := range b.reader.parse(b.last) {
		if part.problem != nil {
			problems = append(problems, *part.problem)
		}
	}
	return problems
}

func (b *build) IsDir(path string) bool { return b.reader.isDir(path) }

func (b *build) Exists(path string) bool {
	_, err := b.reader.files.Type(path)
	return err == nil
}

func (b *build) CleanedAbs(path string) (dir filesys.ConfirmedDir, name string, err error) {
	if path, err = b.reader.files.RealPath(path); err != nil {
		return "", "", err
	}
	if b.IsDir(path) {
		return filesys.ConfirmedDir(path), "", nil
	}
	return filesys.ConfirmedDir(filepath.Dir(path)), filepath.Base(path), nil
}

func (b *build) ReadFile(path string) ([]byte, error) {
	dir, name, err := b.CleanedAbs(path)
	if err != nil {
		return nil, err
	} else if name == "" {
		return nil, fmt.Errorf("%s is a folder", path)
	}
	content, err := b.readWithinLimits(dir.Join(name))
	b.refusal = cmp.Or(b.refusal, err)
	return content, err
}

func (b *build) readWithinLimits(realPath string) ([]byte, error) {
	name := realPath
	if !b.hasAbsoluteNames {
		name = fromWorkingDirectory(realPath)
	}
	if mode, _ := b.reader.files.Type(realPath); !mode.IsRegular() {
		return nil, fmt.Errorf("%s is a pipe, a socket or a device, and not a file", name)
	}
	f, content, err := b.reader.loadFile(name)
	if err != nil {
		return nil, err
	}
	for _, c := range f.chunks() { // It may be no YAML at all, but data for a ConfigMap.
		if err := b.reader.limitAliases(c); err != nil {
			return nil, fmt.Errorf("%s: %w", c.start(), err)
		}
	}
	b.read[realPath], b.last = f, f
	return content, nil
}
