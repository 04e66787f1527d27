package controllers

import (
	"context"
	"fmt"
	"reflect"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/workqueue"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/server/conditions"
	"github.com/capiguard/capiguard/preflight"
)

type requestQueue = workqueue.TypedRateLimitingInterface[ctrl.Request]

// summary publishes MachinesAdmissible on Clusters, from that on their owners.
type summary struct {
	Options
	controller controller.Controller
}

func (s *summary) setup(mgr ctrl.Manager) (err error) {
	s.controller, err = ctrl.NewControllerManagedBy(mgr).Named("cluster-summary").For(&clusterv1.Cluster{}).
		WatchesRawSource(source.Func(func(ctx context.Context, queue requestQueue) error {
			s.Publisher.OnInMemoryChange(func(target conditions.Target) {
				if cluster, _ := s.Cache.ClusterOf(ctx, target.Object.(*unstructured.Unstructured)); cluster != nil {
					queue.Add(ctrl.Request{NamespacedName: client.ObjectKeyFromObject(cluster)})
				}
			})
			return nil
		})).
		WithOptions(retrySoon[ctrl.Request]()).Build(s)
	return err
}

func (s *summary) follow(kind *kinds.Kind) error {
	// Each write to a Cluster wakes the controllers of all its Machines, so one waits for its other owners.
	changed := func(ctx context.Context, queue requestQueue, owners ...client.Object) {
		for _, owner := range owners {
			if cluster, _ := s.Cache.ClusterOf(ctx, owner.(*fleet.Owner).Untyped()); cluster != nil {
				queue.AddAfter(ctrl.Request{NamespacedName: client.ObjectKeyFromObject(cluster)}, applyDebounce)
			}
		}
	}
	return s.controller.Watch(source.Kind[client.Object](s.Cache, capi.New(kind.GroupVersionKind), handler.Funcs{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, queue requestQueue) { changed(ctx, queue, e.Object) },
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, queue requestQueue) { changed(ctx, queue, e.Object) },
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, queue requestQueue) {
			if specChanged(e.ObjectOld, e.ObjectNew) || !reflect.DeepEqual(e.ObjectOld.(*fleet.Owner).Admissible, e.ObjectNew.(*fleet.Owner).Admissible) {
				changed(ctx, queue, e.ObjectOld, e.ObjectNew)
			}
		},
	}))
}

func (s *summary) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	cluster := &clusterv1.Cluster{}
	if err := s.Cache.Get(ctx, request.NamespacedName, cluster); apierrors.IsNotFound(err) || !cluster.DeletionTimestamp.IsZero() {
		s.Publisher.Forget(capi.Cluster, request.NamespacedName, preflight.ConditionType)
		s.Publisher.Forget(capi.Cluster, request.NamespacedName, convergence.ConditionType)
		return ctrl.Result{}, nil
	} else if err != nil {
		return ctrl.Result{}, err
	}
	owners, err := s.Cache.Members(ctx, cluster)
	if err != nil {
		return ctrl.Result{}, err
	}
	for i, owner := range owners {
		if kept := s.Publisher.InMemory(owner.Kind, client.ObjectKeyFromObject(owner), preflight.ConditionType); kept != nil {
			owners[i] = owner.DeepCopyObject().(*fleet.Owner)
			owners[i].Admissible = kept
		}
	}
	condition, complete := sumUp(owners)
	if !complete {
		return ctrl.Result{}, nil
	}
	return ctrl.Result{}, ignoreConflict(s.Publisher.Publish(ctx, conditions.Target{Kind: capi.Cluster, Object: cluster, Conditions: cluster.Status.Conditions}, condition))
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
