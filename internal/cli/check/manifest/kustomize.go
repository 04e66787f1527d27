package manifest

import (
	"bytes"
	"fmt"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
)

func (in *Input) build(dir string) (*file, error) {
	disk := &limitedDisk{FileSystem: filesys.MakeFsOnDisk()}
	resources, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(disk, dir)
	if disk.refusal != nil {
		return nil, disk.refusal // Kustomize would go on to say that the file is no folder.
	} else if err != nil {
		return nil, err
	}
	output, err := resources.AsYaml()
	if err != nil {
		return nil, err
	}
	f, err := in.load(dir, bytes.NewReader(output))
	if err == nil {
		f.built = true
	}
	return f, err
}

// limitedDisk holds a kustomization's files to our limits. Kustomize has none,
// and expands every alias before we see its output.
type limitedDisk struct {
	filesys.FileSystem
	read    Input
	refusal error
}

func (d *limitedDisk) ReadFile(path string) ([]byte, error) {
	if !d.Exists(path) || d.IsDir(path) {
		return d.FileSystem.ReadFile(path)
	}
	if err := d.admit(path); err != nil {
		d.refusal = err
		return nil, err
	}
	return d.FileSystem.ReadFile(path)
}

func (d *limitedDisk) admit(path string) error {
	f, err := d.read.loadPath(path, nil)
	if err != nil {
		return err
	}
	chunks, _ := f.chunks() // It may be no YAML at all, but data for a ConfigMap.
	for _, c := range chunks {
		if err := d.read.limitAliases(c); err != nil {
			return fmt.Errorf("%s: %w", c.start(), err)
		}
	}
	return nil
}
