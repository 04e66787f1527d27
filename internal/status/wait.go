package status

import (
	"context"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/memo"
)

const (
	// lookAgain catches what no watch shows: an expired Lease, a new policy, an API server that is back.
	lookAgain = 3 * time.Second
	// settle lets one survey stand for a burst of changes.
	settle = 250 * time.Millisecond
)

// GaveUp is the error of a wait that ends before its scope has converged.
type GaveUp string

func (g GaveUp) Error() string { return string(g) }

// ErrNoClusters keeps a pipeline that names the wrong namespace from passing.
var ErrNoClusters = errors.New("there are no clusters to wait for")

// Waiting has the limits of a wait, and hears how it goes.
type Waiting struct {
	// Timeout is the one that the context has. A StallTimeout of 0 means never.
	Timeout, StallTimeout time.Duration
	Surveyed              func(*Survey)
	// LostSight gets the first of each run of errors.
	LostSight func(error)
}

// Wait surveys a scope until it is Converged, Unchecked or Blocked. When the time
// is up, it returns the latest survey, if there is one, beside the error.
func (s *Surveyor) Wait(ctx context.Context, live client.WithWatch, scope Scope, w Waiting) (latest *Survey, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	changed, lost := changesIn(ctx, live, scope.Namespace), false
	for {
		next, err := s.Take(ctx, memo.Client(live), scope)
		if err == nil && len(next.Clusters) == 0 {
			err = ErrNoClusters
		}
		switch {
		case err == nil:
			latest, lost = next, false
			w.Surveyed(latest)
			if worst := latest.Worst(); worst == convergence.Converged || worst == convergence.Unchecked || worst == convergence.Blocked {
				return latest, nil
			}
			if w.StallTimeout > 0 && latest.hasStalledFor(w.StallTimeout) {
				return latest, GaveUp("no progress for " + w.StallTimeout.String())
			}
		case ctx.Err() != nil:
			return latest, GaveUp("not converged after " + w.Timeout.String())
		case latest == nil:
			return nil, err
		case errors.Is(err, ErrNoClusters), apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err):
			return nil, GaveUp("it was deleted while waiting: " + err.Error())
		// An API server that is starting refuses even what it will allow, so no other error is final.
		case !lost:
			lost = true
			w.LostSight(err)
		}

		select {
		case <-ctx.Done():
		case <-time.After(lookAgain):
		case <-changed:
			time.Sleep(settle)
		}
	}
}

// hasStalledFor reports whether any state that is not Converged has made no progress for a time.
func (s *Survey) hasStalledFor(limit time.Duration) bool {
	stalled := func(state State) bool { return !state.Since.IsZero() && s.Time.Sub(state.Since) >= limit }
	return slices.ContainsFunc(s.Clusters, func(cluster Cluster) bool {
		return stalled(cluster.State) || slices.ContainsFunc(cluster.Owners, func(owner Owner) bool { return stalled(owner.State) })
	})
}

// changesIn signals when an object that a survey reads may have changed. A
// watch that breaks is opened again, and one that is forbidden is not missed for long.
func changesIn(ctx context.Context, live client.WithWatch, namespace string) <-chan struct{} {
	changed := make(chan struct{}, 1)
	watched := []schema.GroupVersionKind{capi.Cluster, capi.MachinePool, capi.Machine}
	for _, kind := range kinds.All() {
		watched = append(watched, kind.GroupVersionKind)
	}
	for _, kind := range watched {
		go wait.UntilWithContext(ctx, func(ctx context.Context) {
			watch, err := live.Watch(ctx, capi.MetadataList(kind), client.InNamespace(namespace))
			if err != nil {
				return
			}
			defer watch.Stop()
			for range watch.ResultChan() {
				select {
				case changed <- struct{}{}:
				default:
				}
			}
		}, lookAgain)
	}
	return changed
}
