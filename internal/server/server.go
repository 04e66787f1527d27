package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/capiguard/capiguard/certs"
	"github.com/capiguard/capiguard/controllers"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/fleet/clock"
	"github.com/capiguard/capiguard/internal/install/ping"
	"github.com/capiguard/capiguard/internal/install/version"
	"github.com/capiguard/capiguard/internal/server/conditions"
	"github.com/capiguard/capiguard/internal/server/metrics"
	"github.com/capiguard/capiguard/internal/server/share"
	"github.com/capiguard/capiguard/internal/tombstone"
	"github.com/capiguard/capiguard/preflight"
	"github.com/capiguard/capiguard/webhooks"
)

const (
	// admissionTimeout bounds a check that a write waits for. One in the background
	// gets twice that, so that it can confirm the denial of a slow webhook.
	admissionTimeout = 3 * time.Second
	// sharedReadTimeout outlasts any review.
	sharedReadTimeout = 5 * time.Second
)

// run serves until a little after stop ends.
func run(stop context.Context, o *options) error {
	ctrl.Log.Info("Starting capiguard", "version", version.String())
	limitMemory()
	if o.issueCertFor != nil {
		if err := certs.Issue(o.certDir, 90*24*time.Hour, o.issueCertFor...); err != nil {
			return err
		}
	}
	cert, err := certs.Load(o.certDir)
	if err != nil {
		return err
	}
	config, err := ctrl.GetConfig()
	if err != nil {
		return err
	}
	config.UserAgent = "capiguard/" + version.String()
	// A burst of applies must not queue here. The API server has its own fairness.
	config.QPS = -1
	// A probe's warnings are about an object that nobody wrote.
	config.WarningHandlerWithContext = rest.NoWarnings{}

	serverClock := clock.Follow(config)

	if err := requireClusterAPI(config); err != nil {
		return err
	}
	mgr, err := newManager(config, cert, o)
	if err != nil {
		return err
	}
	drain := newDrain(stop, o.shutdownDelay)
	if err := errors.Join(wire(stop, mgr, cert, serverClock, drain, o), addProbes(stop, mgr, cert)); err != nil {
		return err
	}

	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	defer cancel()
	go func() {
		drain.wait()
		cancel()
	}()
	return mgr.Start(ctx)
}

func requireClusterAPI(config *rest.Config) error {
	served, err := discovery.NewDiscoveryClientForConfig(config)
	if err == nil {
		_, err = served.ServerResourcesForGroupVersion(clusterv1.GroupVersion.String())
	}
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("this cluster does not serve %s: capiguard needs Cluster API v1.11 or later", clusterv1.GroupVersion)
	}
	return err
}

func wire(ctx context.Context, mgr ctrl.Manager, cert *certs.Serving, serverClock *clock.Server, drain *drain, o *options) error {
	// The reviews of a burst read the same few templates, Clusters and policies.
	sharing := *mgr.GetHTTPClient()
	sharing.Transport = share.Reads(sharing.Transport, o.stretch.Of(sharedReadTimeout))
	live, err := client.New(mgr.GetConfig(), client.Options{Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(), HTTPClient: &sharing})
	if err != nil {
		return err
	}
	self := &authenticationv1.SelfSubjectReview{}
	if err := live.Create(ctx, self); err != nil {
		return fmt.Errorf("asking the API server who we are: %w", err)
	}
	cache, err := fleet.NewCache(ctx, mgr.GetCache())
	if err != nil {
		return err
	}
	m := metrics.New(ctrlmetrics.Registry, cert.Expiry)
	// Each has its own cap, so background probes never hold up admission.
	checker := func(origin string, probes fleet.ProbeClient, maxInFlight int, timeout time.Duration) *preflight.Checker {
		return preflight.NewChecker(probes, preflight.Options{
			Account: self.Status.UserInfo.Username, IgnoreDenialsFrom: o.ignoreDenialsFrom,
			MaxInFlight: maxInFlight, Timeout: o.stretch.Of(timeout), Observe: m.Observer(origin),
		})
	}
	probes := fleet.ProbeClient{Client: client.NewDryRunClient(live), Cache: cache}

	tombstones := tombstone.NewKeeper(live, o.tombstones)
	for path, handler := range webhooks.Handlers(webhooks.Options{
		Client: live, Cache: cache, Live: fleet.Live{Reader: live}, Checker: checker("admission", probes, o.maxProbes, admissionTimeout),
		Metrics: m, Mode: o.mode, GitOpsManagers: o.gitOpsManagers, KeepRevisions: o.keepRevisions, Stretch: o.stretch,
		ExpectDeletion: tombstones.Expect, Self: o.describe(self.Status.UserInfo),
	}) {
		mgr.GetWebhookServer().Register(path, drain.wrap(handler))
		m.AddWebhook(path)
	}
	probes.CachedPolicies = true
	return errors.Join(mgr.Add(cert), mgr.Add(tombstones), controllers.Setup(ctx, mgr, controllers.Options{
		Live: live, Cache: cache, Checker: checker("background", probes, 0, 2*admissionTimeout), Publisher: conditions.NewPublisher(live, m),
		ServerTime: serverClock.Now, OwnersPerSecond: o.backgroundRate, UnthrottledAfterPolicyChange: !o.rateIsSet,
	}))
}

// describe is what the server tells doctor, which could only guess it from manifests.
func (o *options) describe(self authenticationv1.UserInfo) ping.Server {
	server := ping.Server{
		Version: version.String(), Mode: string(o.mode), Account: self.Username, Groups: self.Groups, IgnoreDenialsFrom: o.ignoreDenialsFrom,
	}
	if o.leaderElect {
		server.LeaseNamespace = o.leaseNamespace
	}
	return server
}

// heapShare leaves the rest of a container's limit to the program's own pages, and to the child processes that render classes.
const heapShare = 0.7

// limitMemory has the garbage collector work harder near the container's memory limit, if there is one and GOMEMLIMIT is not set.
func limitMemory() {
	limit, err := memlimit.SetGoMemLimitWithOpts(memlimit.WithRatio(heapShare))
	if err != nil {
		ctrl.Log.V(1).Info("Found no memory limit", "cause", err.Error())
	} else if limit > 0 {
		ctrl.Log.Info("Set GOMEMLIMIT", "bytes", limit)
	}
}
