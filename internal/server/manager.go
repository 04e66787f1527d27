package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"strconv"
	"time"

	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/metrics/filters"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/capiguard/capiguard/certs"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
)

func newManager(config *rest.Config, cert *certs.Serving, o *options) (ctrl.Manager, error) {
	host, port, err := splitAddress(o.webhookAddr)
	if err != nil {
		return nil, err
	}
	// The API server calls a Service over HTTP/1.1, so HTTP/2 would be only more to attack.
	serveCert := []func(*tls.Config){func(c *tls.Config) { c.GetCertificate, c.NextProtos = cert.GetCertificate, []string{"http/1.1"} }}

	diagnostics := metricsserver.Options{BindAddress: o.diagnosticsAddr}
	if !o.insecureDiagnostics {
		diagnostics.SecureServing, diagnostics.TLSOpts = true, serveCert
		diagnostics.FilterProvider = filters.WithAuthenticationAndAuthorization
		diagnostics.ExtraHandlers = map[string]http.Handler{
			"/debug/pprof/":        http.HandlerFunc(pprof.Index),
			"/debug/pprof/profile": http.HandlerFunc(pprof.Profile),
		}
	}
	return ctrl.NewManager(config, ctrl.Options{
		Scheme:                        capi.NewScheme(),
		Cache:                         fleet.CacheOptions(),
		WebhookServer:                 webhook.NewServer(webhook.Options{Host: host, Port: port, TLSOpts: serveCert}),
		Metrics:                       diagnostics,
		HealthProbeBindAddress:        o.healthAddr,
		LeaderElection:                o.leaderElect,
		LeaderElectionID:              "capiguard",
		LeaderElectionNamespace:       o.leaseNamespace,
		LeaderElectionReleaseOnCancel: true,
		// A leader that cannot renew exits, and takes its webhooks along. The default of 10 s is less than an etcd election can take.
		LeaseDuration: new(45 * time.Second),
		RenewDeadline: new(35 * time.Second),
	})
}

func splitAddress(address string) (host string, port int, err error) {
	host, number, err := net.SplitHostPort(address)
	if err != nil {
		return "", 0, err
	}
	if port, err = strconv.Atoi(number); err != nil || port < 1 || port > 65535 {
		return "", 0, fmt.Errorf("the port %q is not from 1 to 65535", number)
	}
	return host, port, nil
}

// addProbes makes the server ready only while it can answer, and until stop ends.
func addProbes(stop context.Context, mgr ctrl.Manager, cert *certs.Serving) error {
	return errors.Join(
		mgr.AddHealthzCheck("ping", healthz.Ping),
		mgr.AddReadyzCheck("webhook", mgr.GetWebhookServer().StartedChecker()),
		mgr.AddReadyzCheck("running", func(*http.Request) error { return stop.Err() }),
		mgr.AddReadyzCheck("certificate", func(*http.Request) error {
			if expiry := cert.Expiry(); time.Now().After(expiry) {
				return fmt.Errorf("it expired at %s", expiry.Format(time.RFC3339))
			}
			return nil
		}),
		mgr.AddReadyzCheck("cache", func(r *http.Request) error {
			ctx, cancel := context.WithTimeout(r.Context(), 500*time.Millisecond)
			defer cancel()
			if !mgr.GetCache().WaitForCacheSync(ctx) {
				return errors.New("it is still filling")
			}
			return nil
		}),
	)
}
