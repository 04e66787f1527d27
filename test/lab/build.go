package lab

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	capiModule = "sigs.k8s.io/cluster-api"
	awsModule  = "sigs.k8s.io/cluster-api-provider-aws/v2"
)

// otherCAPI is a release of Cluster API before v1.14 to run in place of the one that we build with, or "".
func otherCAPI() string { return os.Getenv("LAB_CAPI") }

// RunsV111 reports whether the lab runs Cluster API v1.11, the oldest release that we support.
func RunsV111() bool { return strings.HasPrefix(otherCAPI(), "v1.11.") }

// builder makes the lab's programs, and keeps them in the user's cache folder.
type builder struct {
	// root is the checkout.
	root     string
	cache    string
	progress io.Writer
}

func newBuilder(ctx context.Context, progress io.Writer) (*builder, error) {
	root, err := output(ctx, "", "go", "list", "-m", "-f", "{{.Dir}}")
	if err != nil {
		return nil, err
	}
	cache, err := os.UserCacheDir()
	return &builder{root: root, cache: filepath.Join(cache, "capiguard"), progress: progress}, err
}

// output runs a command in dir, and returns what it prints.
func output(ctx context.Context, dir, name string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir = dir
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w\n%s", name, strings.Join(args, " "), err, stderr.Bytes())
	}
	return strings.TrimSpace(string(out)), nil
}

// step reports on work while it runs, since a cold build is silent for minutes.
func (b *builder) step(what string, work func() error) error {
	fmt.Fprintf(b.progress, "lab: %s\n", what)
	start, done := time.Now(), make(chan error)
	go func() { done <- work() }()
	for {
		select {
		case err := <-done:
			return err
		case <-time.After(20 * time.Second):
			fmt.Fprintf(b.progress, "lab: still %s (%s)\n", what, time.Since(start).Round(time.Second))
		}
	}
}

func (b *builder) programs() string { return filepath.Join(b.root, "test", "lab", "programs") }

// moduleDir is where the source lies of one of the programs' dependencies, or of a module@version.
func (b *builder) moduleDir(ctx context.Context, module string) (string, error) {
	return moduleDir(ctx, b.programs(), module)
}

// moduleDir is for a dependency of the module in dir.
func moduleDir(ctx context.Context, dir, module string) (string, error) {
	if _, err := output(ctx, dir, "go", "mod", "download", module); err != nil {
		return "", err
	}
	return output(ctx, dir, "go", "list", "-m", "-f", "{{.Dir}}", module)
}

// cached returns the file name in the cache, and has create make it if need be.
// The cache is keyed by the programs' module, which pins every input.
func (b *builder) cached(name, doing string, create func(path string) error) (string, error) {
	key := sha256.New()
	for _, file := range []string{"go.mod", "aws-webhooks/main.go"} {
		content, err := os.ReadFile(filepath.Join(b.programs(), file))
		if err != nil {
			return "", err
		}
		key.Write(content)
	}
	path := filepath.Join(b.cache, fmt.Sprintf("programs-%.6x", key.Sum(nil)), name)
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return "", err
	}
	// Another lab may be starting too, and must never see half a file.
	partial := fmt.Sprintf("%s.%d", path, os.Getpid())
	defer os.Remove(partial)
	if err := b.step(doing, func() error { return create(partial) }); err != nil {
		return "", err
	}
	return path, os.Rename(partial, path)
}

func goBuild(ctx context.Context, dir, pkg, out string, flags ...string) error {
	command := slices.Concat([]string{"go", "build", "-ldflags=-s -w", "-o", out}, flags, []string{pkg})
	if slices.Contains(flags, "-race=true") {
		command = slices.Insert(command, 0, "env", "CGO_ENABLED=1")
	}
	_, err := output(ctx, dir, command[0], command[1:]...)
	return err
}

// ourProgram puts a program of this checkout into dir. It is linked in a folder
// that outlasts the lab, where go build leaves it alone while it is up to date.
func (b *builder) ourProgram(ctx context.Context, name string, race bool, dir string) error {
	linked := filepath.Join(b.root, "bin", ".lab", fmt.Sprint("race-", race), name)
	if err := goBuild(ctx, b.root, "./cmd/"+name, linked, fmt.Sprint("-race=", race)); err != nil {
		return err
	}
	// A copy, because a test may restart the program after the checkout has changed.
	_, err := output(ctx, "", "cp", linked, dir)
	return err
}

// buildOnLoopback builds one of Cluster API's managers. They have no flag for
// the address of their webhook server and would listen on every interface, so
// a scratch copy of main.go gets that one setting. The scratch module is named
// as a child of the original, which lets it import the same internal packages.
func (b *builder) buildOnLoopback(ctx context.Context, source, pkg, out string) error {
	scratch, err := os.MkdirTemp("", "capiguard-build-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)

	main, err := os.ReadFile(filepath.Join(source, "main.go"))
	if err != nil {
		return err
	}
	const options = "webhook.Options{"
	if bytes.Count(main, []byte(options)) != 1 {
		return fmt.Errorf("cannot bind %s to loopback: its main.go does not hold %q exactly once", pkg, options)
	}
	main = bytes.Replace(main, []byte(options), []byte(options+`Host: "127.0.0.1",`), 1)
	if err := os.WriteFile(filepath.Join(scratch, "main.go"), main, 0o600); err != nil {
		return err
	}
	if version := otherCAPI(); version != "" {
		// It brings its own versions of everything else.
		if err := os.WriteFile(filepath.Join(scratch, "go.mod"),
			fmt.Appendf(nil, "module %s/loopback\ngo 1.26\nrequire %s %s\n", pkg, capiModule, version), 0o600); err != nil {
			return err
		}
		return goBuild(ctx, scratch, ".", out, "-mod=mod")
	}
	if err := errors.Join(
		copyFile(filepath.Join(b.programs(), "go.mod"), filepath.Join(scratch, "go.mod")),
		copyFile(filepath.Join(b.programs(), "go.sum"), filepath.Join(scratch, "go.sum")),
	); err != nil {
		return err
	}
	if _, err := output(ctx, scratch, "go", "mod", "edit", "-module", pkg+"/loopback"); err != nil {
		return err
	}
	return goBuild(ctx, scratch, ".", out)
}

func copyFile(from, to string) error {
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return os.WriteFile(to, content, 0o600)
}
