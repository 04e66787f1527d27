package cli

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/term"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/fleet/clock"
	"github.com/capiguard/capiguard/internal/install/ping"
	"github.com/capiguard/capiguard/internal/install/version"
	"github.com/capiguard/capiguard/internal/probe"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/preflight"
)

// session is the caller's terminal and cluster.
type session struct {
	flags          *genericclioptions.ConfigFlags
	stdin          io.Reader
	stdout, stderr io.Writer

	// connect sets these.
	config    *rest.Config
	client    client.WithWatch
	discovery discovery.CachedDiscoveryInterface
	clock     *clock.Server
	namespace string
	// namespaceGiven says that it came from -n and not from the context.
	namespaceGiven bool

	// relayed are the API server's warnings that have been printed.
	relayed []string
}

func (s *session) connect() (err error) {
	if s.namespace, s.namespaceGiven, err = s.flags.ToRawKubeConfigLoader().Namespace(); err != nil {
		return fmt.Errorf("no cluster: %w", err)
	}
	if s.config, err = s.flags.ToRESTConfig(); err != nil {
		return fmt.Errorf("no cluster: %w", err)
	}
	s.config.UserAgent = "kubectl-capiguard/" + version.String()
	s.config.QPS = -1
	s.clock = clock.Follow(s.config)
	// A probe's other warnings are about an object that nobody wrote.
	s.config.WarningHandlerWithContext = ping.Collector{}
	if s.client, err = client.NewWithWatch(s.config, client.Options{Scheme: capi.NewScheme()}); err != nil {
		return err
	}
	_, err = s.client.RESTMapper().RESTMapping(capi.Cluster.GroupKind(), capi.Cluster.Version)
	if meta.IsNoMatchError(err) {
		return fmt.Errorf("%s does not serve %s: it is not a management cluster with Cluster API v1.11 or later", s.config.Host, capi.Cluster.GroupVersion())
	} else if err != nil {
		return fmt.Errorf("no cluster at %s: %w", s.config.Host, err)
	}
	served, err := discovery.NewDiscoveryClientForConfig(s.config)
	if err != nil {
		return err
	}
	s.discovery = memory.NewMemCacheClient(served)
	return fleet.DiscoverControlPlanes(context.Background(), s.discovery, s.client)
}

// probeTimeout is longer than the server's: nobody's write is waiting, and it
// outlasts the 10 s after which the API server gives up on a webhook.
const probeTimeout = 15 * time.Second

// prober probes as the caller, and reads through c.
func (s *session) prober(ctx context.Context, c client.Client, ignoreDenialsFrom []string) *probe.Prober {
	self := &authenticationv1.SelfSubjectReview{}
	_ = s.client.Create(ctx, self) // Without a name, a refusal that names the caller is not recognised as such.
	return probe.New(c, s.client, preflight.Options{Account: self.Status.UserInfo.Username, Timeout: probeTimeout, IgnoreDenialsFrom: ignoreDenialsFrom})
}

// say prints one line, with whatever an object put into it made harmless.
func say(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, text.Escape(fmt.Sprintf(format, args...)))
}

func (s *session) warn(format string, args ...any) { say(s.stderr, "Warning: "+format, args...) }

func isTerminal[T any](stream T) bool {
	file, ok := any(stream).(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
