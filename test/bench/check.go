package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"time"
)

// check times the plugin beside kubectl, on files of which nothing is stored,
// and then beside itself, with a base from which one cluster differs.
func (b *bench) check(ctx context.Context) (err error) {
	const rounds = 1
	clusters := b.Fleets[len(b.Fleets)-1]
	sampled := min(50, clusters)
	dir, err := os.MkdirTemp("", "capiguard-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	var tenthOfFiles []string
	for i := range clusters {
		name := fmt.Sprint("c", i)
		share := filepath.Join(dir, fmt.Sprint(i/sampled))
		if i%10 == 0 {
			tenthOfFiles = append(tenthOfFiles, "-f", filepath.Join(share, name+".yaml"))
		}
		file, err := b.clusterFile(name)
		if err := errors.Join(err, os.MkdirAll(share, 0o700), os.WriteFile(filepath.Join(share, name+".yaml"), file, 0o600)); err != nil {
			return err
		}
	}
	if err := commitAndEditOne(ctx, dir); err != nil {
		return err
	}
	// With our webhooks, kubectl would be slowed by our own probes.
	if err := errors.Join(b.createNamespace(ctx, checked), b.setInstalled(ctx, false)); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.setInstalled(ctx, true)) }()
	var offlineMemory int64
	program := func(path string, args ...string) work {
		return func(ctx context.Context) error {
			cmd := exec.CommandContext(ctx, path,
				append(args, "--namespace", string(checked), "--kubeconfig", b.Kubeconfig(), "--cache-dir", filepath.Join(dir, ".cache"))...)
			cmd.Dir = dir
			if output, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("%s: %w: %.2000s", cmd, err, output)
			}
			if slices.Contains(args, "--offline") {
				offlineMemory = max(offlineMemory, peakMemory(cmd.ProcessState))
			}
			return nil
		}
	}

	kubectl := func(path string) work {
		return program(b.Kubectl(), "apply", "--dry-run=server", "-f", filepath.Join(dir, path))
	}
	plugin := filepath.Join(filepath.Dir(b.Kubectl()), "kubectl-capiguard")
	var c, withBase, besideKubectl, offline, growth comparison
	for i := range rounds {
		var ours, changed, some, one, whole, tenth sample
		if err := errors.Join(
			ours.take(ctx, 1, program(plugin, "check", "-R", "-f", dir)),
			changed.take(ctx, 3, program(plugin, "check", "-R", "-f", dir, "--base", "HEAD")),
			whole.take(ctx, 3, program(plugin, "check", "--offline", "-R", "-f", dir)),
			tenth.take(ctx, 3, program(plugin, append([]string{"check", "--offline"}, tenthOfFiles...)...)),
			some.take(ctx, 1, kubectl("0")), one.take(ctx, 1, kubectl("0/c0.yaml")),
		); err != nil {
			return err
		}
		// kubectl sends one object at a time, so each further cluster takes as long. Its start counts once.
		each := (some[0] - one[0]) / time.Duration(max(sampled-1, 1))
		all := sample{some[0] + each*time.Duration(clusters-sampled)}
		c.add(ours, all)
		offline.add(whole, all)
		growth.add(whole, tenth)
		besideKubectl.add(changed, all)
		withBase.add(changed, ours)
		b.progress.reach(i+1, rounds)
	}
	b.report.Rows = append(b.report.Rows,
		c.row(fmt.Sprintf("`check` on %d clusters", clusters), "`kubectl apply --dry-run=server`", .5, .75),
		besideKubectl.row(fmt.Sprintf("`check --base`, with 1 cluster of %d changed", clusters), "The same", .5, .05),
		withBase.row("The same", "A whole `check`", .5, .1),
		offline.row(fmt.Sprintf("`check --offline` on %d clusters", clusters), "`kubectl apply --dry-run=server`", .5, .1),
		growth.row("The same", "The same on a tenth of them", .5, 12))
	b.report.note("`check --offline` held at most %d MiB. The goal is under 500.", offlineMemory>>20)
	return nil
}

// peakMemory is the most bytes that a process which has ended held at once.
func peakMemory(ended *os.ProcessState) int64 {
	peak := ended.SysUsage().(*syscall.Rusage).Maxrss
	if runtime.GOOS == "linux" {
		return peak << 10
	}
	return peak
}

// commitAndEditOne makes dir a repository, and then scales the pools of the first cluster in its work tree.
func commitAndEditOne(ctx context.Context, dir string) error {
	for _, args := range [][]string{{"init"}, {"add", "."},
		{"-c", "user.name=bench", "-c", "user.email=bench@example.com", "commit", "-m", "Add the fleet"}} {
		cmd := exec.CommandContext(ctx, "git", args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "GIT_CONFIG_GLOBAL="+os.DevNull)
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", cmd, err, output)
		}
	}
	path := filepath.Join(dir, "0", "c0.yaml")
	before, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	after := bytes.ReplaceAll(before, []byte("replicas: 2"), []byte("replicas: 4"))
	if bytes.Equal(before, after) {
		return errors.New("the example has no pool of 2 replicas to change")
	}
	return os.WriteFile(path, after, 0o600)
}
