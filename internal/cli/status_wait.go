package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/memo"
	"github.com/capiguard/capiguard/internal/status"
	"github.com/capiguard/capiguard/internal/timeline"
)

const (
	// lookAgain catches what no watch shows: an expired Lease, a new policy, an API server that is back.
	lookAgain = 3 * time.Second
	// settle lets one survey stand for a burst of changes.
	settle = 250 * time.Millisecond
)

// waitFor surveys a scope until it is Converged, Unchecked or Blocked. When the time
// is up, it returns the latest survey, if there is one, beside the error.
func (s *session) waitFor(ctx context.Context, scope status.Scope, timeout, stall time.Duration, output *choice) (latest *status.Survey, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if timeout > 0 {
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	story := narrator{session: s, out: s.stdout, told: map[string]string{}}
	if output.isData() {
		story.out = s.stderr
	}
	surveyor := &status.Surveyor{Prober: s.prober(ctx, s.client, nil), ServerTime: s.clock.Now}
	changed, lost := s.changesIn(ctx, scope.Namespace), false
	for {
		surveyor.Client = memo.Client(s.client)
		next, err := surveyor.Take(ctx, scope)
		if err == nil && len(next.Clusters) == 0 {
			err = errNoClusters
		}
		switch {
		case err == nil:
			latest, lost = next, false
			story.tell(latest, scope)
			if slices.Contains([]convergence.Reason{convergence.Converged, convergence.Unchecked, convergence.Blocked}, latest.Worst()) {
				return latest, nil
			}
			if stall > 0 && latest.Longest() >= stall {
				say(s.stderr, "error: no progress for %s", stall)
				return latest, exit(exitRefused)
			}
		case ctx.Err() != nil:
			say(s.stderr, "error: not converged after %s", timeout)
			return latest, exit(exitRefused)
		case latest == nil:
			return nil, err
		case errors.Is(err, errNoClusters), apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err):
			say(s.stderr, "error: it was deleted while waiting: %v", err)
			return nil, exit(exitRefused)
		// An API server that is starting refuses even what it will allow, so no other error is final.
		case !lost:
			lost = true
			s.warn("lost sight of the cluster, and will keep trying: %v", err)
		}

		select {
		case <-ctx.Done():
		case <-time.After(lookAgain):
		case <-changed:
			time.Sleep(settle)
		}
	}
}

// errNoClusters keeps a pipeline that names the wrong namespace from passing.
var errNoClusters = errors.New("there are no clusters to wait for")

// narrator prints each change once.
type narrator struct {
	*session
	out io.Writer
	// told is the last line about each subject.
	told   map[string]string
	warned []string
}

func (n *narrator) tell(latest *status.Survey, scope status.Scope) {
	for _, what := range latest.Unseen {
		if !slices.Contains(n.warned, what) {
			n.warned = append(n.warned, what)
			n.warn("could not see %s", what)
		}
	}
	for _, cluster := range latest.Clusters {
		for _, line := range progressOf(cluster, scope) {
			if n.told[line.subject] != line.text {
				n.told[line.subject] = line.text
				say(n.out, "%s %s %s", timeline.Instant(latest.Time), line.subject, line.text)
			}
		}
	}
}

type progress struct{ subject, text string }

func progressOf(cluster status.Cluster, scope status.Scope) (lines []progress) {
	prefix, explained := "", false
	if scope.Namespace == "" {
		prefix = cluster.Namespace + "/"
	}
	for _, owner := range cluster.Owners {
		verdict := convergence.Verdict{Counts: owner.Counts, Cause: owner.Cause}
		lines = append(lines, progress{prefix + owner.Short, describeState(owner.State, verdict.Message())})
		explained = explained || strings.HasPrefix(cluster.Cause, owner.Short+": ")
	}
	if cluster.Cause != "" && !explained {
		lines = append(lines, progress{prefix + "cluster/" + cluster.Name, describeState(cluster.State, cluster.Cause)})
	}
	return lines
}

func describeState(state status.State, message string) string {
	if state.EndsWait {
		message += "; " + state.Next
	}
	return fmt.Sprintf("%s: %s", state.Reason, message)
}

// changesIn signals when an object that a survey reads may have changed. A
// watch that breaks is opened again, and one that is forbidden is not missed for long.
func (s *session) changesIn(ctx context.Context, namespace string) <-chan struct{} {
	changed := make(chan struct{}, 1)
	watched := []schema.GroupVersionKind{capi.Cluster, capi.MachinePool, capi.Machine}
	for _, kind := range kinds.All() {
		watched = append(watched, kind.GroupVersionKind)
	}
	for _, kind := range watched {
		go wait.UntilWithContext(ctx, func(ctx context.Context) {
			watch, err := s.client.Watch(ctx, capi.MetadataList(kind), client.InNamespace(namespace))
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
