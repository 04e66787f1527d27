package controllers

import (
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/preflight"
)

// probeScopes remembers, for each owner that waits to be judged, whether all that has changed
// is a rule for infrastructure machines. A new policy can reach a whole fleet.
type probeScopes struct {
	mu sync.Mutex
	// infrastructureOnly is false for an owner that something else has reached too.
	infrastructureOnly map[ownerKey]bool
}

func (s *probeScopes) markInfrastructureOnly(key ownerKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, noted := s.infrastructureOnly[key]; !noted {
		s.infrastructureOnly[key] = true
	}
}

func (s *probeScopes) markAllClones(key ownerKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.infrastructureOnly[key] = false
}

// take reports whether only the infrastructure machine needs a probe, and forgets the owner.
func (s *probeScopes) take(key ownerKey) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer delete(s.infrastructureOnly, key)
	return s.infrastructureOnly[key]
}

// probeInfrastructureOnly probes just the infrastructure machine of an owner whose other clones are known
// to be admitted, and reports whether that has settled it. The owner comes from the cache: if
// that is behind, the write of the condition fails on its resource version.
func (a *admissible) probeInfrastructureOnly(ctx context.Context, key ownerKey) (_ preflight.Result, settled bool) {
	cached, _ := a.Cache.Owner(ctx, key.Namespace, capi.Ref{APIGroup: key.kind.Group, Kind: key.kind.Kind, Name: key.Name})
	if cached == nil || cached.DeletionTimestamp != nil {
		return nil, false
	}
	owner := cached.Untyped()
	cluster, err := a.Cache.ClusterOf(ctx, owner)
	if known := capi.Current(owner, preflight.ConditionType); err != nil || known == nil || known.Status != metav1.ConditionTrue {
		return nil, false
	}
	result := a.Checker.Check(ctx, preflight.Subject{Owner: owner, Cluster: cluster, Roles: []preflight.Role{preflight.Infrastructure}})
	if result.Verdict() == preflight.Unchecked {
		return nil, false
	}
	_, err = a.publish(ctx, owner, cluster, result)
	return result, err == nil
}
