// Package lab runs a Cluster API management cluster as local processes on
// loopback: etcd, kube-apiserver, Cluster API's three managers, the AWS
// provider's webhooks, a simulated cloud, and capiguard as it is shipped.
package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	bootstrapv1 "sigs.k8s.io/cluster-api/api/bootstrap/kubeadm/v1beta2"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/certs"
	"github.com/capiguard/capiguard/test/lab/cloud"
	"github.com/capiguard/capiguard/test/lab/proc"
)

// Options say where and how to run a lab.
type Options struct {
	// Dir gets the lab's data, logs and kubeconfig. It must be empty.
	Dir string
	// Race names those of our programs to build with the race detector: "webhook", "kubectl-capiguard".
	Race []string
	// Stretch multiplies capiguard's deadlines, and the timeouts of its webhooks. It is at most 6. Zero leaves them as shipped.
	Stretch int
	// Progress gets a line for each step.
	Progress io.Writer
}

// Lab is a running management cluster.
type Lab struct {
	// Root is the checkout.
	Root string
	// Config and Client act as AdminUser.
	Config *rest.Config
	Client client.WithWatch
	// CA verifies every server in the lab.
	CA []byte
	// Server is the replica that the webhook configurations call.
	Server *Replica
	// WebhookPorts are where the providers' webhooks listen, by process name.
	WebhookPorts map[string]proc.Port
	// Stretch is what NewReplica and InstallConfig multiply the shipped deadlines by.
	Stretch int

	dir     string
	builder *builder
	assets  string
	etcdURL string
	tokens  map[string]string
	// controllerConfig is Config, or else leads through proxy.
	controllerConfig *rest.Config
	proxy            *httptest.Server

	// background runs the parts that live in this process.
	background     errgroup.Group
	stopBackground context.CancelFunc

	mu        sync.Mutex
	processes []*proc.Process
}

// Start builds what is missing, and returns once every part is ready.
func Start(ctx context.Context, options Options) (*Lab, error) {
	b, err := newBuilder(ctx, options.Progress)
	if err != nil {
		return nil, err
	}
	l := &Lab{Root: b.root, WebhookPorts: map[string]proc.Port{}, dir: options.Dir, builder: b, stopBackground: func() {}}
	l.Stretch = max(1, options.Stretch)
	all := providers()
	if err := l.build(ctx, all, options.Race); err != nil {
		return nil, err
	}
	for _, step := range []struct {
		what string
		run  func(context.Context) error
	}{
		{"starting etcd and kube-apiserver", l.startKubernetes},
		{"starting Cluster API and the AWS provider's webhooks", func(ctx context.Context) error { return l.startProviders(ctx, all) }},
		{"starting the cloud simulator", l.startBackground},
		{"starting capiguard", l.StartCapiguard},
	} {
		if err := b.step(step.what, func() error { return step.run(ctx) }); err != nil {
			return nil, errors.Join(err, l.Stop())
		}
	}
	return l, nil
}

func (l *Lab) build(ctx context.Context, all []*provider, race []string) (err error) {
	programs := []string{"webhook", "kubectl-capiguard"}
	for _, name := range race {
		if !slices.Contains(programs, name) {
			return fmt.Errorf("cannot build %q with the race detector: our programs are %v", name, programs)
		}
	}
	if err := errors.Join(os.MkdirAll(l.path("logs"), 0o700), os.MkdirAll(l.path("bin"), 0o700)); err != nil {
		return err
	}
	if l.assets, err = l.builder.assets(ctx); err != nil {
		return err
	}
	if err := os.Symlink(filepath.Join(l.assets, "kubectl"), l.Kubectl()); err != nil {
		return err
	}
	for _, p := range all {
		if err := p.build(ctx, l.builder); err != nil {
			return err
		}
	}
	return l.builder.step("building capiguard", func() error {
		var builds errgroup.Group
		for _, program := range programs {
			builds.Go(func() error { return l.builder.ourProgram(ctx, program, slices.Contains(race, program), l.path("bin")) })
		}
		return builds.Wait()
	})
}

func (l *Lab) startKubernetes(ctx context.Context) (err error) {
	if err := errors.Join(certs.Issue(l.CertDir(), 365*24*time.Hour, proc.Loopback), l.writeTokens()); err != nil {
		return err
	}
	if l.CA, err = os.ReadFile(filepath.Join(l.CertDir(), "ca.crt")); err != nil {
		return err
	}
	if err := l.startEtcd(ctx); err != nil {
		return err
	}
	// This plugin is off by default, and hardened clusters turn it on.
	if _, l.Config, err = l.startAPIServer(ctx, APIServer, "--enable-admission-plugins=OwnerReferencesPermissionEnforcement"); err != nil {
		return err
	}
	if _, err := l.writeKubeconfig("kubeconfig", l.Config, l.tokens[AdminUser]); err != nil {
		return err
	}
	if err := l.startLag(); err != nil {
		return err
	}
	scheme := runtime.NewScheme()
	kinds := runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, apiextensionsv1.AddToScheme,
		clusterv1.AddToScheme, controlplanev1.AddToScheme, bootstrapv1.AddToScheme)
	if err := kinds.AddToScheme(scheme); err != nil {
		return err
	}
	l.Client, err = client.NewWithWatch(l.Config, client.Options{Scheme: scheme})
	return err
}

func (l *Lab) startProviders(ctx context.Context, all []*provider) error {
	kubeconfig, err := l.writeKubeconfig("capi.kubeconfig", l.controllerConfig, l.tokens[CAPIUser])
	if err != nil {
		return err
	}
	var processes []*proc.Process
	for _, p := range all {
		process, err := l.addProvider(ctx, p, kubeconfig)
		if err != nil {
			return err
		}
		processes = append(processes, process)
	}
	if err := l.awaitCRDs(ctx); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, process := range processes {
		group.Go(func() error { return process.Start(ctx) })
	}
	return group.Wait()
}

func (l *Lab) startBackground(ctx context.Context) error {
	simulator, err := cloud.New(l.controllerConfig, l.Client.Scheme(), l.startWorkload)
	if err != nil {
		return err
	}
	ctx, l.stopBackground = context.WithCancel(context.WithoutCancel(ctx))
	l.background.Go(func() error { return simulator.Start(ctx) })
	l.background.Go(func() error {
		l.renewLeases(ctx)
		return nil
	})
	return nil
}

// Stop ends every part. The lab's data is of no further use, so none of them
// is given time to save it.
func (l *Lab) Stop() error {
	l.stopBackground()
	err := l.background.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, process := range slices.Backward(l.processes) {
		process.Kill()
	}
	if l.proxy != nil {
		l.proxy.CloseClientConnections()
		l.proxy.Close()
	}
	return err
}

// add registers a process, which has not started.
func (l *Lab) add(name, path string, ready func(context.Context) error, args ...string) *proc.Process {
	process := &proc.Process{Name: name, Path: path, Args: args, Log: l.path("logs", name+".log"), Ready: ready}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.processes = append(l.processes, process)
	return process
}

// Process returns the latest process of that name, or nil.
func (l *Lab) Process(name string) *proc.Process {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, process := range slices.Backward(l.processes) {
		if process.Name == name {
			return process
		}
	}
	return nil
}

func (l *Lab) path(parts ...string) string {
	return filepath.Join(append([]string{l.dir}, parts...)...)
}

// Kubeconfig is the path of AdminUser's kubeconfig.
func (l *Lab) Kubeconfig() string { return l.path("kubeconfig") }

// Kubectl is the path of kubectl. Our own programs lie beside it.
func (l *Lab) Kubectl() string { return l.path("bin", "kubectl") }

// CertDir holds the one certificate that every server in the lab presents.
func (l *Lab) CertDir() string { return l.path("pki") }
