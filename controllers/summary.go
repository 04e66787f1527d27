package controllers

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/server/conditions"
	"github.com/capiguard/capiguard/preflight"
)

// summary publishes MachinesAdmissible on Clusters, from that on their owners.
type summary struct{ loop }

func (s *summary) setup(mgr ctrl.Manager) error {
	if err := s.start(mgr, "cluster-summary", s, controllerOptions{}); err != nil {
		return err
	}
	return errors.Join(
		s.on(trigger{object: &clusterv1.Cluster{}, matters: anyChange, affected: clusterItself, pace: atOnce, atStart: true}),
		s.onStart(func(ctx context.Context, q queue) {
			s.Publisher.OnInMemoryChange(func(key graph.Key) {
				if owner, _ := s.Cache.Owner(ctx, key); owner != nil {
					clusters, _ := s.clusterOfOwner(ctx, owner)
					atOnce(q, clusters)
				}
			})
		}),
	)
}

func (s *summary) follow(kind *kinds.Kind) error {
	owner := capi.New(kind.GroupVersionKind)
	matters := func(before, after client.Object) bool {
		return specChanged(before, after) || !reflect.DeepEqual(before.(*fleet.Owner).Admissible, after.(*fleet.Owner).Admissible)
	}
	// Each write to a Cluster wakes the controllers of all its Machines, so one waits for its other owners.
	return s.on(trigger{object: owner, matters: matters, affected: s.clusterOfOwner, pace: debounced, atStart: true})
}

func (s *summary) Reconcile(ctx context.Context, key graph.Key) (ctrl.Result, error) {
	cluster, err := s.cachedCluster(ctx, key, preflight.ConditionType, convergence.ConditionType)
	if cluster == nil {
		return ctrl.Result{}, err
	}
	owners, err := s.Cache.Members(ctx, cluster)
	if err != nil {
		return ctrl.Result{}, err
	}
	for i, owner := range owners {
		if kept := s.Publisher.InMemory(owner.Key(), preflight.ConditionType); kept != nil {
			owners[i] = owner.DeepCopyObject().(*fleet.Owner)
			owners[i].Admissible = kept
		}
	}
	condition, complete := sumUp(owners)
	if !complete {
		return ctrl.Result{}, nil
	}
	return ctrl.Result{}, ignoreConflict(s.Publisher.Publish(ctx, conditions.OnCluster(cluster), condition))
}

// maxNamed keeps the message of a Cluster with many pools readable.
const maxNamed = 3

// sumUp is the worst of the owners' conditions, and has no status if there are
// no owners. It is not complete if it would be True but an owner is yet to be judged.
func sumUp(owners []*fleet.Owner) (sum metav1.Condition, complete bool) {
	byStatus := map[metav1.ConditionStatus][]*fleet.Owner{}
	for _, owner := range owners {
		var judged metav1.ConditionStatus
		// Bad news stands until the owner's new spec is judged. Good news does not.
		if owner.Admissible != nil && (owner.Admissible.Status != metav1.ConditionTrue || capi.IfCurrent(owner, owner.Admissible) != nil) {
			judged = owner.Admissible.Status
		}
		if owner.GetDeletionTimestamp().IsZero() {
			byStatus[judged] = append(byStatus[judged], owner)
		}
	}
	sum.Type = preflight.ConditionType
	for _, worst := range []metav1.ConditionStatus{metav1.ConditionFalse, metav1.ConditionUnknown} {
		affected := byStatus[worst]
		if len(affected) == 0 {
			continue
		}
		var lines []string
		for _, owner := range affected[:min(len(affected), maxNamed)] {
			lines = append(lines, fmt.Sprintf("* %s %s: %s", owner.Kind, owner.GetName(), owner.Admissible.Message))
		}
		if more := len(affected) - maxNamed; more > 0 {
			lines = append(lines, fmt.Sprintf("* and %d more", more))
		}
		sum.Status, sum.Reason, sum.Message = worst, affected[0].Admissible.Reason, strings.Join(lines, "\n")
		return sum, true
	}
	if len(byStatus[metav1.ConditionTrue]) > 0 {
		sum.Status, sum.Reason = metav1.ConditionTrue, preflight.ReasonAdmitted
	}
	return sum, len(byStatus[""]) == 0
}
