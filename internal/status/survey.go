// Package status works out the state of clusters from their objects, for
// kubectl capiguard status. It does not go by our conditions, which freeze too
// when our server is down.
package status

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/probe"
)

// State is how something stands, and what to do about it.
type State struct {
	Status metav1.ConditionStatus `json:"status"`
	Reason convergence.Reason     `json:"reason"`
	Cause  string                 `json:"cause,omitempty"`
	// Since is the time of the last progress. It is zero if Converged.
	Since time.Time `json:"since,omitzero"`
	// Stalled says that there has been none for [StalledAfter].
	Stalled bool `json:"stalled,omitempty"`
	// Next says what to do, and ends in Command.
	Next    string `json:"next,omitempty"`
	Command string `json:"command,omitempty"`
	// EndsWait says that Command saves minutes of waiting.
	EndsWait bool `json:"-"`
}

// Owner is a control plane or a pool.
type Owner struct {
	Kind     string `json:"kind"`
	Name     string `json:"name"`
	Revision int64  `json:"revision,omitempty"`
	convergence.Counts
	// Old and New tell the Machines of a rollout apart.
	Old *convergence.Group `json:"old,omitempty"`
	New *convergence.Group `json:"new,omitempty"`
	State
	// Notes are true of it whatever its state.
	Notes []string `json:"notes,omitempty"`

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
	// Time is the API server's, when the survey was taken.
	Time time.Time `json:"-"`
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
	convergence.Unchecked, convergence.Converged,
}

// urgency is less for what is worse. What has stalled comes before all that is on its way.
func (s State) urgency() int {
	rank := slices.Index(byUrgency, s.Reason)
	if s.Stalled && isOnItsWay(s.Reason) {
		return 2*slices.Index(byUrgency, convergence.Bootstrapping) - 1
	}
	return 2 * rank
}

// Longest is the longest time for which any state that is not Converged has made no progress.
func (s *Survey) Longest() (longest time.Duration) {
	for _, cluster := range s.Clusters {
		states := []State{cluster.State}
		for _, owner := range cluster.Owners {
			states = append(states, owner.State)
		}
		for _, state := range states {
			if !state.Since.IsZero() {
				longest = max(longest, s.Time.Sub(state.Since))
			}
		}
	}
	return longest
}

// Surveyor takes surveys.
type Surveyor struct {
	// Client only reads and dry-runs.
	Client client.Client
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
	out := &Survey{Clusters: make([]Cluster, len(found.clusters)), Time: s.ServerTime()}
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
