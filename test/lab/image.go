package lab

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

// Image is our server's, built as a release builds it, for this machine alone, and unpacked.
type Image struct {
	root       string
	entrypoint []string
	// User is the image's own, as UID:GID.
	User string
}

type descriptor struct{ Digest string }

// BuildImage runs hack/image.sh.
func (l *Lab) BuildImage(ctx context.Context) (*Image, error) {
	layout, image := l.path("image", "layout"), &Image{root: l.path("image", "root")}
	if err := l.builder.step("building the image", func() error {
		_, err := output(ctx, l.Root, "env", "VERSION=v0.0.0-lab", "PLATFORM=linux/"+runtime.GOARCH, "LAYOUT="+layout, "hack/image.sh")
		return err
	}); err != nil {
		return nil, err
	}
	blob := func(d descriptor) string {
		return filepath.Join(layout, "blobs", strings.Replace(d.Digest, ":", "/", 1))
	}
	// An index leads to a manifest, or to another index.
	var manifest struct {
		Manifests, Layers []descriptor
		Config            descriptor
	}
	for path := filepath.Join(layout, "index.json"); manifest.Layers == nil; path = blob(manifest.Manifests[0]) {
		if err := readJSON(path, &manifest); err != nil {
			return nil, err
		}
	}
	var config struct {
		Config struct {
			User       string
			Entrypoint []string
		}
	}
	err := errors.Join(readJSON(blob(manifest.Config), &config), os.MkdirAll(image.root, 0o755))
	image.User, image.entrypoint = config.Config.User, config.Config.Entrypoint
	for _, layer := range manifest.Layers {
		_, errLayer := output(ctx, image.root, "tar", "-xf", blob(layer))
		err = errors.Join(err, errLayer)
	}
	return image, err
}

func readJSON(path string, into any) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(content, into)
}
