package controllers

import (
	"context"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/preflight"
)

// scopes remembers, for each owner that waits to be judged, whether all that has changed
// is a rule for infrastructure machines. A new policy can reach a whole fleet.
type scopes struct {
	mu sync.Mutex
	// narrowed is false for an owner that something else has reached too.
	narrowed map[ownerKey]bool
}

func (s *scopes) narrow(key ownerKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, noted := s.narrowed[key]; !noted {
		s.narrowed[key] = true
	}
}

func (s *scopes) widen(key ownerKey) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.narrowed[key] = false
}

// take reports whether only the infrastructure machine needs a probe, and forgets the owner.
func (s *scopes) take(key ownerKey) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer delete(s.narrowed, key)
	return s.narrowed[key]
}

// followRule probes just the infrastructure machine of an owner whose other clones are known
// to be admitted, and reports whether that has settled it. The owner comes from the cache: if
// that is behind, the write of the condition fails on its resource version.
func (a *admissible) followRule(ctx context.Context, key ownerKey) (_ preflight.Result, settled bool) {
	cached, _ := a.Cache.Owner(ctx, key.Namespace, capi.Ref{APIGroup: key.kind.Group, Kind: key.kind.Kind, Name: key.Name})
	if cached == nil || cached.DeletionTimestamp != nil {
		return nil, false
	}
	owner := cached.Untyped()
	cluster, err := a.Cache.ClusterOf(ctx, owner)
	if known := policy.Current(owner, preflight.ConditionType); err != nil || known == nil || known.Status != metav1.ConditionTrue {
		return nil, false
	}
	result := a.Checker.Check(ctx, preflight.Subject{Owner: owner, Cluster: cluster, Roles: []preflight.Role{preflight.Infrastructure}})
	if result.Verdict() == preflight.Unchecked {
		return nil, false
	}
	_, err = a.publish(ctx, owner, cluster, result)
	return result, err == nil
}
