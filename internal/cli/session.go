package cli

import (
	"context"
	"fmt"
	"io"
	"net/http"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/check"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/fleet/clock"
	"github.com/capiguard/capiguard/internal/install/ping"
	"github.com/capiguard/capiguard/internal/install/version"
	"github.com/capiguard/capiguard/internal/probe"
	"github.com/capiguard/capiguard/internal/timeline"
	"github.com/capiguard/capiguard/preflight"
)

// session is the caller's terminal and cluster.
type session struct {
	flags          *genericclioptions.ConfigFlags
	stdin          io.Reader
	stdout, stderr io.Writer
	// output and allNamespaces are -o and -A, of the commands that have them.
	output        string
	allNamespaces bool
	// selector is -l.
	selector labels.Selector
	warned   []string

	// connect sets these.
	config    *rest.Config
	client    client.WithWatch
	discovery discovery.CachedDiscoveryInterface
	clock     *clock.Server
	namespace string
	// namespaceGiven says that it came from -n and not from the context.
	namespaceGiven bool
	// openHistory sets this.
	archive *timeline.Archive
}

func (s *session) connect() (err error) {
	if s.namespace, s.namespaceGiven, err = s.flags.ToRawKubeConfigLoader().Namespace(); err != nil {
		return fmt.Errorf("no cluster: %w", err)
	}
	if s.config, err = s.flags.ToRESTConfig(); err != nil {
		return fmt.Errorf("no cluster: %w", err)
	}
	if s.allNamespaces {
		s.namespace = metav1.NamespaceAll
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
		return fmt.Errorf("%s does not serve %s: it is not a management cluster with Cluster API v1.11 or later",
			s.config.Host, capi.Cluster.GroupVersion())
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

// prober probes as the caller, and reads through c.
func (s *session) prober(ctx context.Context, c client.Client, ignoreDenialsFrom ...string) *probe.Prober {
	self := &authenticationv1.SelfSubjectReview{}
	_ = s.client.Create(ctx, self) // Without a name, a refusal that names the caller is not recognised as such.
	options := preflight.Options{Account: self.Status.UserInfo.Username, Timeout: check.ProbeTimeout, IgnoreDenialsFrom: ignoreDenialsFrom}
	return probe.New(c, s.client, options)
}

// endRequestsWith must come before connect. It holds the requests of API discovery, which take no context, to the deadline of ctx.
func (s *session) endRequestsWith(ctx context.Context) {
	s.flags.WrapConfigFn = func(config *rest.Config) *rest.Config {
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return deadlineTransport{next, ctx} })
		return config
	}
}

type deadlineTransport struct {
	next  http.RoundTripper
	limit context.Context
}

func (t deadlineTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	limit, _ := t.limit.Deadline()
	if own, hasOwn := request.Context().Deadline(); !hasOwn || own.After(limit) {
		request = request.WithContext(t.limit)
	}
	return t.next.RoundTrip(request)
}
