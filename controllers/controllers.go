// Package controllers holds the reconcilers that publish our conditions. Each
// computes its verdict first, and writes it in one place.
package controllers

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/server/conditions"
	"github.com/capiguard/capiguard/preflight"
)

// Options are what the controllers need from the server.
type Options struct {
	// Live reads from the API server.
	Live      client.Reader
	Cache     *fleet.Cache
	Checker   *preflight.Checker
	Publisher *conditions.Publisher
	// ServerTime is the API server's clock.
	ServerTime func() time.Time
	// OwnersPerSecond caps how fast owners are probed.
	OwnersPerSecond float64
	// UnthrottledAfterPolicyChange lifts that cap for the one probe that each owner needs after a change to a rule
	// for infrastructure machines. A few go at a time, so their rate follows the API server's latency.
	UnthrottledAfterPolicyChange bool
}

// Setup adds the controllers to mgr, and has the cache follow the owners.
func Setup(ctx context.Context, mgr ctrl.Manager, options Options) error {
	admissible, summary := &admissible{loop: loop{Options: options}}, &summary{loop{Options: options}}
	converged, consistent := &converged{loop: loop{Options: options}}, &consistent{loop: loop{Options: options}}
	admissible.onBootstrapChange = consistent.judgeClustersOf
	if err := errors.Join(admissible.setup(mgr), summary.setup(mgr), converged.setup(ctx, mgr), consistent.setup(mgr)); err != nil {
		return err
	}
	track := func(ctx context.Context, kind *kinds.Kind) error {
		if err := options.Cache.Track(ctx, kind); err != nil {
			return err
		}
		return errors.Join(admissible.follow(kind), summary.follow(kind), converged.follow(kind), consistent.follow(kind))
	}
	for _, kind := range kinds.Builtin() {
		if err := whenServed(ctx, mgr, kind.GroupVersionKind, func(ctx context.Context) error { return track(ctx, kind) }); err != nil {
			return err
		}
	}
	return (&discovery{loop{Options: options}, track}).setup(mgr)
}

// whenServed calls start now if the API server serves kind, or else once it
// does. Not every management cluster has the kubeadm control plane provider.
func whenServed(ctx context.Context, mgr ctrl.Manager, kind schema.GroupVersionKind, start func(context.Context) error) error {
	served := func() error {
		_, err := mgr.GetRESTMapper().RESTMapping(kind.GroupKind(), kind.Version)
		return err
	}
	if err := served(); err == nil {
		return start(ctx)
	} else if !meta.IsNoMatchError(err) {
		return err
	}
	mgr.GetLogger().Info("Carrying on without a kind, until it is installed", "kind", kind.String())
	return mgr.Add(onEveryReplica(func(ctx context.Context) error {
		if wait.PollUntilContextCancel(ctx, 5*time.Second, false, func(context.Context) (bool, error) { return served() == nil, nil }) != nil {
			return nil
		}
		return start(ctx)
	}))
}

type onEveryReplica manager.RunnableFunc

func (f onEveryReplica) Start(ctx context.Context) error { return f(ctx) }
func (onEveryReplica) NeedLeaderElection() bool          { return false }
