package controllers

import (
	"context"
	"reflect"
	"sync"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/preflight"
)

// soon has owners probed whole, once the rest of an applied file has come.
func (a *admissible) soon(q queue, keys []graph.Key) {
	a.scopes.markAllClones(keys...)
	addAfter(applyDebounce, 0, q, keys)
}

// afterAdmissionReload waits for the API server, which loads admission rules once a second, and looks again
// in case it was slow. Such a change can reach a whole fleet, so edits to single owners go first.
func afterAdmissionReload(q queue, keys []graph.Key) {
	addAfter(1200*time.Millisecond, handler.LowPriority/2, q, keys)
	addAfter(3*time.Second, handler.LowPriority/2, q, keys)
}

// addAfter has a timer, since the queue's own delay would give way to an earlier one for the same owner.
func addAfter(delay time.Duration, priority int, q queue, keys []graph.Key) {
	time.AfterFunc(delay, func() { addWith(priorityqueue.AddOpts{Priority: &priority}, q, keys) })
}

// follow judges the owners of a kind.
func (a *admissible) follow(kind *kinds.Kind) error {
	return a.on(trigger{
		object: capi.New(kind.GroupVersionKind), pace: a.soon, atStart: true,
		matters: func(before, after client.Object) bool {
			was, is := before.(*fleet.Owner).Admissible, after.(*fleet.Owner).Admissible
			// The webhook's word on a refused template may come after that template has been corrected.
			overwritten := !reflect.DeepEqual(was, is) && (is == nil || is.Reason == preflight.ReasonTemplateRefused)
			return overwritten || specChanged(before, after)
		},
		affected: func(ctx context.Context, owner client.Object) ([]graph.Key, error) {
			keys, err := ownerItself(ctx, owner)
			a.scopes.markAllClones(keys...) // At the start, no pace does so.
			return keys, err
		},
	})
}

// triggers are all else that an owner's verdict depends on, but for its templates.
func (a *admissible) triggers() []trigger {
	triggers := []trigger{{
		object: &clusterv1.Cluster{}, pace: a.soon,
		matters: func(before, after client.Object) bool {
			was, is := before.(*clusterv1.Cluster).Status, after.(*clusterv1.Cluster).Status
			return editedOrAnnotated(before, after) || labelsChanged(before, after) ||
				!reflect.DeepEqual(was.FailureDomains, is.FailureDomains) || !reflect.DeepEqual(was.Initialization, is.Initialization)
		},
		affected: func(ctx context.Context, cluster client.Object) ([]graph.Key, error) {
			owners, err := a.Cache.Members(ctx, cluster.(*clusterv1.Cluster))
			return keysWhere(owners, anyOwner), err
		},
	}, {
		object: capi.Metadata(capi.Namespace), pace: a.soon, matters: labelsChanged,
		affected: func(ctx context.Context, namespace client.Object) ([]graph.Key, error) {
			owners, err := a.Cache.Owners(ctx, namespace.GetName())
			return keysWhere(owners, anyOwner), err
		},
	}, {
		object: &corev1.ResourceQuota{}, pace: a.soon, matters: anyChange,
		// A quota's use changes all the time, so only the owners that it may be holding back are probed.
		affected: func(ctx context.Context, quota client.Object) ([]graph.Key, error) {
			owners, err := a.Cache.Owners(ctx, quota.GetNamespace())
			return keysWhere(owners, func(o *fleet.Owner) bool {
				return o.Admissible == nil || o.Admissible.Status == metav1.ConditionUnknown
			}), err
		},
	}, {
		object: capi.Metadata(capi.CRD), pace: afterAdmissionReload, affected: a.usersOfCRD,
		matters: func(before, after client.Object) bool {
			return specChanged(before, after) || labelsChanged(before, after)
		},
	}}
	for _, rule := range []client.Object{
		&admissionv1.ValidatingAdmissionPolicy{}, &admissionv1.ValidatingAdmissionPolicyBinding{},
		&admissionv1.ValidatingWebhookConfiguration{}, &admissionv1.MutatingWebhookConfiguration{},
	} {
		triggers = append(triggers, trigger{object: rule, pace: afterAdmissionReload, matters: specChanged, affected: a.subjectTo})
	}
	return triggers
}

// probeScopes remembers, for each owner that waits to be judged, whether all that has changed
// is a rule for infrastructure machines. A new policy can reach a whole fleet.
type probeScopes struct {
	mu sync.Mutex
	// infrastructureOnly is false for an owner that something else has reached too.
	infrastructureOnly map[graph.Key]bool
}

func (s *probeScopes) markInfrastructureOnly(key graph.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, noted := s.infrastructureOnly[key]; !noted {
		s.infrastructureOnly[key] = true
	}
}

func (s *probeScopes) markAllClones(keys ...graph.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range keys {
		s.infrastructureOnly[key] = false
	}
}

// take reports whether only the infrastructure machine needs a probe, and forgets the owner.
func (s *probeScopes) take(key graph.Key) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer delete(s.infrastructureOnly, key)
	return s.infrastructureOnly[key]
}
