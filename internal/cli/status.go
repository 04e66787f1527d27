package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/memo"
	"github.com/capiguard/capiguard/internal/status"
)

func newStatus(s *session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [cluster/NAME | kcp/NAME | md/NAME | -A]",
		Short: "Show ready against desired, and what stands in the way",
		Long: `Show ready against desired, and what stands in the way. It is worked out from
the objects, so it is right also while capiguard's server is down.

With no object it lists the clusters of the namespace, the worst first. It exits
1 if something has not converged, and 3 if all has but a part could not be read.`,
		Example: `  kubectl capiguard status cluster/shop
  kubectl capiguard status cluster/shop --wait --timeout=30m --stall-timeout=10m
  kubectl capiguard status -A`,
	}
	all := cmd.Flags().BoolP("all-namespaces", "A", false, "List the clusters of every namespace.")
	wait := cmd.Flags().Bool("wait", false, "Print each change, until it has converged (exit 0), or is Blocked or the time is up (exit 1).")
	timeout := cmd.Flags().Duration("timeout", 30*time.Minute, "How long to wait. 0 means for ever.")
	stall := cmd.Flags().Duration("stall-timeout", 0, "With --wait, exit 1 once any part has made no progress for this long. 0 means never.")
	output := addOutput(cmd, "json", "yaml", "wide")

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var t target
		switch {
		case *all && len(args) > 0:
			return errors.New("give an object or -A, not both")
		case *timeout < 0, cmd.Flags().Changed("timeout") && !*wait:
			return errors.New("--timeout needs --wait, and a time that is not negative")
		case *stall < 0, cmd.Flags().Changed("stall-timeout") && !*wait:
			return errors.New("--stall-timeout needs --wait, and a time that is not negative")
		case len(args) > 0:
			t, err = parseOnlyTarget(args, ownersAndClusters)
		}
		if *wait && *timeout > 0 {
			ctx, cancel := s.endRequestsAfter(cmd.Context(), *timeout)
			defer cancel()
			cmd.SetContext(ctx)
		}
		if err == nil {
			err = s.connect()
		}
		if err == nil {
			t, err = s.resolve(t)
		}
		if err != nil {
			return err
		}
		scope := status.Scope{Kind: t.kind, Name: t.name, Namespace: s.namespace}
		if *all {
			scope.Namespace = ""
		}
		var latest *status.Survey
		if *wait {
			latest, err = s.waitFor(cmd.Context(), scope, *timeout, *stall, output)
		} else {
			latest, err = s.surveyOnce(cmd.Context(), scope)
		}
		if latest == nil {
			return err
		}
		if err := s.printSurvey(latest, scope, output); err != nil {
			return err
		}
		if err != nil {
			return err
		}
		switch latest.Worst() {
		case convergence.Converged:
			return nil
		case convergence.Unchecked:
			return exit(exitUnchecked)
		default:
			return exit(exitRefused)
		}
	}
	return cmd
}

func (s *session) surveyOnce(ctx context.Context, scope status.Scope) (*status.Survey, error) {
	reader := memo.Client(s.client)
	surveyor := &status.Surveyor{Client: reader, Prober: s.prober(ctx, reader, nil), ServerTime: s.clock.Now}
	taken, err := surveyor.Take(ctx, scope)
	if err != nil {
		return nil, err
	}
	for _, what := range taken.Unseen {
		s.warn("could not see %s", what)
	}
	return taken, nil
}
