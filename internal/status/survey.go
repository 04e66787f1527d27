// Package status works out the state of clusters from their objects, for
// kubectl capiguard status. It does not go by our conditions, which freeze too
// when our server is down.
package status

import (
	"cmp"
	"context"
	"maps"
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
	// Stalled says that there has been none for stalledAfter.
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
	Versions
	// Image has the fields of its infrastructure template that name the image of new Machines.
	Image map[string]string `json:"image,omitempty"`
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
	Versions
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
	if s.Stalled && isOnItsWay(s.Reason) {
		return 2*slices.Index(byUrgency, convergence.Bootstrapping) - 1
	}
	return 2 * slices.Index(byUrgency, s.Reason)
}

// Surveyor takes surveys.
type Surveyor struct {
	Prober *probe.Prober
	// ServerTime is the API server's clock.
	ServerTime func() time.Time

	// recent spares a long wait a probe at every change. It holds a recentResult for each owner's UID.
	recent sync.Map
}

// Take surveys a scope. It only reads and dry-runs through c.
func (s *Surveyor) Take(ctx context.Context, c client.Client, scope Scope) (*Survey, error) {
	r, err := s.read(ctx, c, scope)
	if err != nil {
		return nil, err
	}
	out := &Survey{Clusters: make([]Cluster, len(r.clusters)), Time: s.ServerTime()}
	var group errgroup.Group
	group.SetLimit(12)
	for i, j := range slices.Collect(maps.Values(r.clusters)) {
		group.Go(func() error {
			out.Clusters[i] = j.judge(ctx)
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	slices.SortFunc(out.Clusters, func(a, b Cluster) int {
		return cmp.Or(cmp.Compare(a.urgency(), b.urgency()), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	out.Unseen = slices.Compact(slices.Sorted(slices.Values(r.unseen)))
	return out, nil
}
