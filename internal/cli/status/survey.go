// Package status works out the state of clusters from their objects, for
// kubectl capiguard status. It does not go by our conditions, which freeze too
// when our server is down.
package status

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/cli/probe"
	"github.com/capiguard/capiguard/internal/consistency"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/preflight"
)

// State is how something stands, and what to do about it.
type State struct {
	Status metav1.ConditionStatus `json:"status"`
	Reason convergence.Reason     `json:"reason"`
	Cause  string                 `json:"cause,omitempty"`
	Next   string                 `json:"next,omitempty"`
}

// Owner is a control plane or a pool.
type Owner struct {
	Kind     string `json:"kind"`
	Name     string `json:"name"`
	Revision int64  `json:"revision,omitempty"`
	convergence.Counts
	State

	// Short names it as one types it.
	Short string     `json:"-"`
	Role  kinds.Role `json:"-"`
}

// Cluster has the state of its worst part.
type Cluster struct {
	Namespace string `json:"namespace"`
	// Name is empty for a control plane that no Cluster refers to.
	Name string `json:"name"`
	State
	Owners []Owner `json:"owners"`
}

// Survey is the clusters that were asked for, the worst first.
type Survey struct {
	Clusters []Cluster `json:"clusters"`
	// Unseen says what could not be looked at.
	Unseen []string `json:"unseen,omitempty"`
}

// Worst is the reason of the worst cluster.
func (s *Survey) Worst() convergence.Reason {
	if len(s.Clusters) == 0 {
		return convergence.Converged
	}
	return s.Clusters[0].Reason
}

// byUrgency starts with what needs a person, then what hides the truth, then what is on its way.
var byUrgency = []convergence.Reason{
	convergence.Blocked, convergence.Degraded,
	convergence.ControllerDown, convergence.ClusterUnreachable, convergence.StatusStale,
	convergence.Bootstrapping, convergence.RollingOut, convergence.Scaling, convergence.Deleting, convergence.Paused,
	convergence.Converged,
}

func (s State) urgency() int { return slices.Index(byUrgency, s.Reason) }

// Surveyor takes surveys.
type Surveyor struct {
	Client client.Reader
	Prober *probe.Prober
	// ServerTime is the API server's clock.
	ServerTime func() time.Time

	// recent spares a long wait a probe at every change. It holds a recentResult for each owner's UID.
	recent sync.Map
}

// Take surveys a scope.
func (s *Surveyor) Take(ctx context.Context, scope Scope) (*Survey, error) {
	found, err := s.gather(ctx, scope)
	if err != nil {
		return nil, err
	}
	out := &Survey{Clusters: make([]Cluster, len(found.clusters))}
	var group errgroup.Group
	group.SetLimit(12)
	for i, members := range found.clusters {
		group.Go(func() (err error) {
			out.Clusters[i], err = s.judgeCluster(ctx, found, members, scope.whole())
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	slices.SortFunc(out.Clusters, func(a, b Cluster) int {
		return cmp.Or(cmp.Compare(a.urgency(), b.urgency()), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	out.Unseen = slices.Compact(slices.Sorted(slices.Values(found.unseen)))
	return out, nil
}

func (s *Surveyor) judgeCluster(ctx context.Context, found *objects, m *members, whole bool) (Cluster, error) {
	c := Cluster{Namespace: m.Namespace, Name: m.Name, State: State{Status: metav1.ConditionTrue, Reason: convergence.Converged}, Owners: []Owner{}}
	standing := s.standingOf(ctx, found, m)
	for _, object := range m.owners {
		o, err := s.judgeOwner(ctx, found, m, standing, object)
		if err != nil {
			return c, err
		}
		c.Owners = append(c.Owners, o)
		if o.urgency() < c.urgency() {
			c.State, c.Cause = o.State, o.Short+": "+o.Cause
		}
	}
	if whole && len(standing.Errors) > 0 && c.Reason != convergence.Blocked {
		c.State = stateOf(convergence.Blocked, standing.Errors[0].String(), "cluster/"+m.Name, m)
		c.Next = "correct what the cause names"
	}
	if whole && m.cluster != nil && c.Reason == convergence.Converged {
		if reason, cause := pending(found, m); cause != "" {
			c.State = stateOf(reason, cause, "cluster/"+m.Name, m)
		}
	}
	return c, nil
}

// standingOf applies the consistency rules that can find an error.
func (s *Surveyor) standingOf(ctx context.Context, found *objects, m *members) policy.Standing {
	if m.Name == "" {
		return policy.Standing{}
	}
	report := consistency.Blockers(ctx, found.evidence, m.Namespace, m.Name)
	for _, skipped := range report.Skipped {
		_, why := preflight.Explain(skipped.Err)
		found.cannotSee("whether the rule " + string(skipped.Reason) + " is kept: " + why)
	}
	return policy.StandingOf(report.Findings, m.cluster, s.ServerTime())
}

// pending finds what stands in a Cluster's way and shows on none of its owners.
func pending(found *objects, m *members) (convergence.Reason, string) {
	cluster := m.cluster
	ref := cluster.Spec.ControlPlaneRef
	known := kinds.Preferred(ref.GroupKind()) != nil
	topology := policy.CurrentOf(cluster, cluster.Status.Conditions, clusterv1.ClusterTopologyReconciledCondition)
	switch {
	case cluster.DeletionTimestamp != nil:
		return convergence.Deleting, "it is being deleted"
	case slices.Contains(found.expired, convergence.CoreLease):
		return convergence.ControllerDown, "the Lease " + convergence.CoreLease + " has expired"
	case capi.ClusterPaused(cluster):
		return convergence.Paused, "it is paused"
	case cluster.Spec.Topology.IsDefined() && topology == nil:
		return convergence.RollingOut, "Cluster API has not acted on the latest change to the topology yet"
	case cluster.Spec.Topology.IsDefined() && topology.Status != metav1.ConditionTrue:
		return convergence.RollingOut, "the topology is not reconciled: " + topology.Message
	case known && !slices.ContainsFunc(m.owners, func(owner *unstructured.Unstructured) bool { return capi.RefTo(owner) == ref }):
		return convergence.Bootstrapping, ref.Kind + " " + ref.Name + " does not exist"
	case !ref.IsDefined() && len(m.owners) == 0:
		return convergence.Bootstrapping, "it has no control plane and no MachineDeployment"
	case ref.IsDefined() && !known:
		found.cannotSee("into control planes of the kind " + ref.Kind + ", beyond the Cluster's " + clusterv1.ClusterControlPlaneAvailableCondition)
		if !ptr.Deref(cluster.Status.Initialization.ControlPlaneInitialized, false) {
			return convergence.Bootstrapping, ref.Kind + " " + ref.Name + " is not initialized yet"
		}
		if !meta.IsStatusConditionTrue(cluster.Status.Conditions, clusterv1.ClusterControlPlaneAvailableCondition) {
			return convergence.Degraded, ref.Kind + " " + ref.Name + " is not available"
		}
	}
	return convergence.Converged, ""
}

// revisionOf counts a change that got past our server, as history does.
func revisionOf(owner *unstructured.Unstructured) int64 {
	encoded, _ := owner.MarshalJSON() // It was decoded from JSON.
	if h, err := history.Read(encoded); err == nil {
		return h.Revisions[0].Revision
	}
	number, _ := strconv.ParseInt(owner.GetAnnotations()[history.RevisionAnnotation], 10, 64)
	return number
}
