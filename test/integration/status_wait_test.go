package integration

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/capiguard/capiguard/test/lab"
	"github.com/capiguard/capiguard/test/lab/proc"
)

// waiter is a status --wait that runs beside a test.
type waiter struct {
	s      *sandbox
	output string
	exited func() int
}

func (s *sandbox) startWait(args ...string) waiter {
	output := must(os.Create(filepath.Join(s.t.TempDir(), "output")))
	defer output.Close()
	cmd := s.command(env.Kubectl(), slices.Concat([]string{"capiguard", "status", "--wait", "--timeout=4m", "--namespace", s.ns}, args)...)
	cmd.Stdout, cmd.Stderr = output, output
	require.NoError(s.t, cmd.Start())
	return waiter{s, output.Name(), func() int {
		_ = cmd.Wait() // The exit code says it all.
		return cmd.ProcessState.ExitCode()
	}}
}

func (w waiter) printed() string { return string(must(os.ReadFile(w.output))) }

func (w waiter) says(words string) {
	w.s.t.Helper()
	w.s.eventually("--wait says "+words, func(c *assert.CollectT) { assert.Contains(c, w.printed(), words) })
}

func (w waiter) exits(code int, words ...string) {
	w.s.t.Helper()
	run{t: w.s.t, code: w.exited(), stdout: w.printed()}.exits(code, words...)
}

// twinAPIServer starts a second API server on the management cluster's etcd, which a test can stop without disturbing the others.
func (s *sandbox) twinAPIServer() (_ *proc.Process, url string) {
	var port proc.Port
	require.NoError(s.t, proc.FreePorts(&port))
	first, url := env.Process(lab.APIServer), "https://"+port.Address()
	twin := &proc.Process{
		Name: "twin", Path: first.Path, Args: append(slices.Clone(first.Args), "--secure-port="+port.String()),
		Log: strings.Replace(first.Log, ".log", "-twin.log", 1), Ready: proc.Answers(must(rest.HTTPClientFor(env.Config)), url+"/readyz"),
	}
	s.t.Cleanup(twin.Kill)
	require.NoError(s.t, twin.Start(s.t.Context()))
	return twin, url
}

// assertWaitOutlastsItsAPIServer takes a paused cluster, and calls resume during the outage.
func (s *sandbox) assertWaitOutlastsItsAPIServer(resume func()) {
	twin, url := s.twinAPIServer()
	w := s.startWait("cluster/shop", "--server", url)
	w.says("kcp/shop-cp Paused")
	twin.Kill()
	w.says("Warning: lost sight of the cluster")
	resume()
	require.NoError(s.t, twin.Start(s.t.Context()))
	w.exits(0, "kcp/shop-cp Converged")
}

func TestStatusWaitEndsWithOneUnlessItConverges(t *testing.T) {
	long(t)
	s := parallel(t)
	s.given(shop().templatesFirst())
	s.await(kcp, converged, "False", "Bootstrapping")

	s.stage("the time is up", func(s *sandbox) {
		s.plugin("status cluster/shop --wait --timeout=2s").exits(1, "error: not converged after 2s")
	})
	s.stage("it becomes Blocked", func(s *sandbox) {
		w := s.startWait("kcp/shop-cp")
		w.says("Bootstrapping")
		s.policy("awsmachines", "false", "sold out")
		w.exits(1, "kcp/shop-cp Blocked: 0 of 3", "sold out")
		assert.NotContains(s.t, w.printed(), "not converged after")
	})
	s.stage("it is deleted", func(s *sandbox) {
		s.await(md, admissible, "True", "Admitted")
		w := s.startWait("md/shop-workers")
		w.says("Bootstrapping")
		s.remove(md)
		w.exits(1, "it was deleted while waiting")
	})
}
