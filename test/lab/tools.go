package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
)

const (
	helmVersion = "4.2.0"
	fluxVersion = "2.8.8"
	runcVersion = "1.4.1"
	// Prometheus 3.13.5, as its Go module numbers it.
	prometheusModule = "github.com/prometheus/prometheus@v0.313.5"
)

// source is one way to put a program into prefix/bin.
type source func(ctx context.Context, prefix string) error

// Helm returns the path of helm, and fetches it the first time.
func Helm(ctx context.Context, progress io.Writer) (string, error) {
	return tool(ctx, progress, "helm", "helm-"+helmVersion,
		fromCondaForge("kubernetes-helm="+helmVersion),
		fromSource("helm.sh/helm/v4@v"+helmVersion, "helm.sh/helm/v4/cmd/helm"))
}

// FluxCLI returns the path of flux, and fetches it from conda-forge if the PATH has none. Its module cannot be built alone.
func FluxCLI(ctx context.Context, progress io.Writer) (string, error) {
	if path, err := exec.LookPath("flux"); err == nil {
		return path, nil
	}
	return tool(ctx, progress, "flux", "flux-"+fluxVersion, fromCondaForge("flux="+fluxVersion))
}

// Promtool returns the path of promtool, and fetches it if the PATH has none.
func Promtool(ctx context.Context, progress io.Writer) (string, error) {
	if path, err := exec.LookPath("promtool"); err == nil {
		return path, nil
	}
	return tool(ctx, progress, "promtool", "promtool", promtoolFromDebian,
		fromSource(prometheusModule, "github.com/prometheus/prometheus/cmd/promtool"))
}

// tool finds a program in the cache, or tries each source in turn.
func tool(ctx context.Context, progress io.Writer, name, folder string, sources ...source) (string, error) {
	b, err := newBuilder(ctx, progress)
	if err != nil {
		return "", err
	}
	prefix := filepath.Join(b.cache, folder)
	bin := filepath.Join(prefix, "bin")
	if !holdsAll(bin, name) {
		err = b.step("fetching "+name, func() (failures error) {
			for _, fetch := range sources {
				err := fetch(ctx, prefix)
				if err == nil {
					return nil
				}
				failures = errors.Join(failures, err)
			}
			return fmt.Errorf("fetching %s: %w", name, failures)
		})
	}
	return filepath.Join(bin, name), err
}

// inScratch runs commands in a new folder, and then moves the file that they made into prefix/bin.
func inScratch(ctx context.Context, prefix, made string, commands func(scratch string) [][]string) error {
	bin := filepath.Join(prefix, "bin")
	if err := os.MkdirAll(bin, 0o750); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp(prefix, "scratch-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	for _, command := range commands(scratch) {
		if _, err := output(ctx, scratch, command[0], command[1:]...); err != nil {
			return err
		}
	}
	return os.Rename(filepath.Join(scratch, made), filepath.Join(bin, filepath.Base(made)))
}

// fromSource builds pkg in a module of its own: go install refuses a module with a replace line, as Prometheus has.
func fromSource(module, pkg string) source {
	return func(ctx context.Context, prefix string) error {
		return inScratch(ctx, prefix, filepath.Base(pkg), func(string) [][]string {
			return [][]string{{"go", "mod", "init", "scratch"}, {"go", "get", module}, {"go", "build", "-mod=mod", pkg}}
		})
	}
}

// promtoolFromDebian takes seconds where a build takes many minutes. It only
// unpacks the package, since installing it would need root and start a server.
func promtoolFromDebian(ctx context.Context, prefix string) (failures error) {
	// The program has a package of its own from Debian 13 on.
	for _, name := range []string{"prometheus", "promtool"} {
		err := inScratch(ctx, prefix, "usr/bin/promtool", func(scratch string) [][]string {
			apt := func(args ...string) []string {
				return append([]string{"apt-get", "-qq", "-o", "Dir::State::Lists=" + scratch, "-o", "Dir::Cache=" + scratch}, args...)
			}
			return [][]string{{"mkdir", "partial"}, apt("update"), apt("download", name), {"sh", "-c", "dpkg-deb --extract *.deb ."}}
		})
		if err == nil {
			return nil
		}
		failures = errors.Join(failures, err)
	}
	return failures
}

// Runc returns the path of runc, and fetches it from conda-forge if the PATH has none.
func Runc(ctx context.Context, progress io.Writer) (string, error) {
	if path, err := exec.LookPath("runc"); err == nil {
		return path, nil
	}
	return tool(ctx, progress, "runc", "runc-"+runcVersion, fromCondaForge("runc="+runcVersion))
}

func fromCondaForge(pkg string) source {
	return func(ctx context.Context, prefix string) error {
		_, err := output(ctx, "", "micromamba", "create", "--yes", "--quiet", "--prefix", prefix, "--channel", "conda-forge", pkg)
		return err
	}
}

// KubernetesPrograms returns a folder with kubeadm, the kubelet and the control plane's programs, which it fetches from conda-forge.
func KubernetesPrograms(ctx context.Context, progress io.Writer, version string) (string, error) {
	kubeadm, err := tool(ctx, progress, "kubeadm", "kubernetes-"+version, fromCondaForge("kubernetes-server="+version))
	return filepath.Dir(kubeadm), err
}
