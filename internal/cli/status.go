package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/memo"
	"github.com/capiguard/capiguard/internal/status"
	"github.com/capiguard/capiguard/internal/timeline"
)

func newStatus(s *session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [cluster/NAME | kcp/NAME | md/NAME | -A | -l SELECTOR]",
		Short: "Show ready against desired, and what stands in the way",
		Long: `Show ready against desired, and what stands in the way. It is worked out from
the objects, so it is right also while capiguard's server is down.

With no object it lists the clusters of the namespace, the worst first. It exits
1 if something has not converged, and 3 if all has but a part could not be read.`,
		Example: `  kubectl capiguard status cluster/shop
  kubectl capiguard status cluster/shop --wait --timeout=30m --stall-timeout=10m
  kubectl capiguard status -A
  kubectl capiguard status -A -l env=prod -o wide`,
	}
	cmd.Flags().BoolVarP(&s.allNamespaces, "all-namespaces", "A", false, "List the clusters of every namespace.")
	wait := cmd.Flags().Bool("wait", false, "Print each change, until it has converged (exit 0), or is Blocked or the time is up (exit 1).")
	timeout := cmd.Flags().Duration("timeout", 30*time.Minute, "How long to wait. 0 means for ever.")
	stall := cmd.Flags().Duration("stall-timeout", 0, "With --wait, exit 1 once any part has made no progress for this long. 0 means never.")
	s.addSelector(cmd)
	s.addOutput(cmd, "json", "yaml", "wide")

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var t target
		switch {
		case s.allNamespaces && len(args) > 0:
			return errObjectAndAll
		case !s.selector.Empty() && len(args) > 0:
			return errObjectAndSelector
		case *timeout < 0, cmd.Flags().Changed("timeout") && !*wait:
			return errors.New("--timeout needs --wait, and a time that is not negative")
		case *stall < 0, cmd.Flags().Changed("stall-timeout") && !*wait:
			return errors.New("--stall-timeout needs --wait, and a time that is not negative")
		case len(args) > 0:
			if t, err = parseOnlyTarget(args, ownersAndClusters); err != nil {
				return err
			}
		}
		ctx := cmd.Context()
		if *wait && *timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, *timeout)
			defer cancel()
			s.endRequestsWith(ctx)
		}
		kind, err := s.resolve(t)
		if err != nil {
			return err
		}
		scope := status.Scope{Kind: kind, Name: t.name, Namespace: s.namespace, Selector: s.selector}
		surveyor := &status.Surveyor{ServerTime: s.clock.Now}
		var latest *status.Survey
		if *wait {
			surveyor.Prober = s.prober(ctx, s.client)
			latest, err = surveyor.Wait(ctx, s.client, scope, status.Waiting{
				Timeout: *timeout, StallTimeout: *stall, Surveyed: s.narrator(),
				LostSight: func(err error) { s.warn("lost sight of the cluster, and will keep trying: %v", err) },
			})
		} else {
			reader := memo.Client(s.client)
			surveyor.Prober = s.prober(ctx, reader)
			latest, err = surveyor.Take(ctx, reader, scope)
		}
		if isEmpty := errors.Is(err, status.ErrNoClusters) || latest != nil && len(latest.Clusters) == 0; isEmpty && !s.selector.Empty() {
			return s.errNoMatch()
		}
		if errors.As(err, new(status.GaveUp)) {
			say(s.stderr, "error: %v", err)
			err = exit(exitRefused)
		}
		if latest == nil {
			return err
		}
		worst := latest.Worst()
		isUnchecked := worst == convergence.Unchecked
		return cmp.Or(s.printSurvey(latest, scope), err, exitFor(worst != convergence.Converged && !isUnchecked, isUnchecked))
	}
	return cmd
}

func (s *session) warnOfUnseen(survey *status.Survey) {
	for _, what := range survey.Unseen {
		s.warnOnce("could not see " + what)
	}
}

// narrator returns a function that prints what has changed since the survey before.
func (s *session) narrator() func(*status.Survey) {
	lastLines := map[string]string{}
	return func(survey *status.Survey) {
		s.warnOfUnseen(survey)
		for _, cluster := range survey.Clusters {
			tell := func(subject string, state status.State, message string) {
				if s.allNamespaces {
					subject = cluster.Namespace + "/" + subject
				}
				if state.EndsWait {
					message += "; " + state.Next
				}
				if line := string(state.Reason) + ": " + message; lastLines[subject] != line {
					lastLines[subject] = line
					say(s.messages(), "%s %s %s", timeline.Instant(survey.Time), subject, line)
				}
			}
			for _, owner := range cluster.Owners {
				tell(owner.Short, owner.State, convergence.Verdict{Counts: owner.Counts, Cause: owner.Cause}.Message())
			}
			if hasOwnCause(cluster) {
				tell("cluster/"+cluster.Name, cluster.State, cluster.Cause)
			}
		}
	}
}

// hasOwnCause is false for a cluster that only repeats the cause of one of its owners.
func hasOwnCause(cluster status.Cluster) bool {
	isRepeated := func(owner status.Owner) bool { return strings.HasPrefix(cluster.Cause, owner.Short+": ") }
	return cluster.Cause != "" && !slices.ContainsFunc(cluster.Owners, isRepeated)
}
