package integration

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/tombstone"
	"github.com/capiguard/capiguard/test/lab"
	"github.com/capiguard/capiguard/test/lab/proc"
)

// releasedCommit is the release that users upgrade from.
const releasedCommit = "0dc38e9"

// releasedCheckout takes that release's files from Git, so it needs a clone with its history.
func (s installer) releasedCheckout() string {
	dir := s.t.TempDir()
	s.shell(`set -o pipefail; git archive `+releasedCommit+` Makefile charts config hack | tar -x -C "$DIR"`, "DIR="+dir).exits(0)
	return dir
}

// checkoutCalling copies what installs capiguard from a checkout, with a port for each webhook.
// The lab has no network that would lead the Service's own port to a pod.
func checkoutCalling(t testing.TB, checkout string, port proc.Port) string {
	dir := t.TempDir()
	copying := exec.CommandContext(t.Context(), "cp", "-R", "Makefile", "charts", "config", "hack", dir)
	copying.Dir = checkout
	require.NoError(t, copying.Run())
	for _, file := range []string{"config/webhook/manifests.yaml", "charts/capiguard/files/webhooks.yaml"} {
		path := filepath.Join(dir, file)
		withPort := regexp.MustCompile(`(?m)^( +)path: /.*\n`).ReplaceAll(must(os.ReadFile(path)), []byte("${0}${1}port: "+port.String()+"\n"))
		require.NoError(t, os.WriteFile(path, withPort, 0o600))
	}
	return dir
}

func (s installer) serviceForPods() *lab.Service {
	ctx, cancel := context.WithCancel(context.Background())
	s.t.Cleanup(cancel)
	return must(lab.NewService(ctx))
}

// serve starts a pod, and waits until the Service sends connections to it.
func (s installer) serve(service *lab.Service, pod *lab.Pod) {
	s.t.Helper()
	s.t.Cleanup(pod.Kill)
	require.NoError(s.t, pod.Start(s.t.Context()))
	replica := &lab.Replica{Process: pod.Process, Webhook: must(pod.Port(intstr.FromString("webhook")))}
	ctx, cancel := context.WithCancel(context.Background())
	s.t.Cleanup(cancel)
	service.Add(ctx, replica)
	s.eventually("the pod is an endpoint", func(c *assert.CollectT) { assert.Contains(c, service.Endpoints(), replica) })
}

var streamed = cluster.named("streamed")

// stream edits a pool and a control plane until stop is called. Each sound edit
// must be the next revision, and each faulty one must be refused.
func (s installer) stream() (await, stop func()) {
	// Under its own name the paused Cluster would be the canary's too, and excuse its faults.
	s.given(append(shop().only(kcpTemplate, awsCluster), copyOf(cluster, streamed.name, pausedCluster), shop().get(kcp)))
	var writer sync.WaitGroup
	var done atomic.Bool
	var rounds atomic.Int32
	writer.Go(func() {
		const most = 5000
		for n := 2; n < most && !done.Load(); n++ {
			assert.True(s.t, s.recorded(), "round %d", n)
			edited := s.edit(kcp, `spec: {kubeadmConfigSpec: `+apiServerFlag(strconv.Itoa(n))+`}`)
			assert.NoError(s.t, edited.err) //nolint:testifylint // Only the test's own goroutine may stop it.
			assert.Equal(s.t, strconv.Itoa(n), edited.object.GetAnnotations()[history.RevisionAnnotation])
			if fault := s.tryFault(); !timeoutMessage.MatchString(fault.told()) {
				assert.ErrorContains(s.t, fault.err, "cost-center must not be none", "round %d", n)
			}
			rounds.Add(1)
		}
	})
	stop = func() {
		done.Store(true)
		writer.Wait()
		s.t.Logf("%d rounds of three writes", rounds.Load())
	}
	return func() {
		from := rounds.Load()
		s.eventually("more writes have passed", func(c *assert.CollectT) { assert.Greater(c, rounds.Load(), from+3) })
	}, stop
}

// The manifests are the release's. Each pod runs the present server, since building the earlier one would take minutes.
func TestAnUpgradeFromTheReleaseAndTheWayBackMissNoWrite(t *testing.T) {
	long(t)
	const release = " capiguard charts/capiguard --namespace default"
	for name, way := range map[string]struct{ install, upgrade, back, remove string }{
		"by make deploy": {"make deploy", "make deploy", "make deploy", "true"},
		"by Helm, with the old values": {
			"helm install" + release + " --set 'excludeNamespaces={legacy}'", "helm upgrade" + release + " --reuse-values",
			"helm rollback capiguard --namespace default --server-side=false", "helm uninstall capiguard --namespace default --ignore-not-found",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := withoutCapiguard(t)
			s.startCertManager()
			service := s.serviceForPods()
			released := "CHECKOUT=" + checkoutCalling(t, s.releasedCheckout(), service.Port)
			present := "CHECKOUT=" + checkoutCalling(t, env.Root, service.Port)
			t.Cleanup(func() { s.shell(way.remove).exits(0) })

			// roll does as the Deployment's controller would: the old pod stops once the new one is ready.
			var running *lab.Pod
			roll := func() {
				pod := must(env.NewPod(t.Context(), unique(lab.Capiguard+"-pod"), s.podSpec()))
				pod.Path = env.Server.Path
				s.serve(service, pod)
				if running != nil {
					running.Stop()
				}
				running = pod
			}
			s.shell(way.install, released).exits(0)
			s.resolveServiceToLoopback()
			s.awaitIssued(installed.Name, 1)
			roll()
			s.awaitWebhooks()

			awaitWrites, stop := s.stream()
			defer stop()
			awaitWrites()
			s.shell(way.upgrade, present).exits(0)
			everything := shippedIn("default")
			assert.Len(t, s.present(everything), len(everything))
			awaitWrites()
			roll()
			s.await(streamed, specConsistent, "True", "Consistent")
			s.awaitRecordedDeletion()
			awaitWrites()

			s.shell(way.back, released).exits(0)
			assert.NotEmpty(t, s.list(tombstone.Kind), "the way back keeps the tombstones")
			awaitWrites()
			roll()
			awaitWrites()
		})
	}
}
