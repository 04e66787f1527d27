package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/capiguard/capiguard/internal/cleanup"
	"github.com/capiguard/capiguard/internal/install"
	"github.com/capiguard/capiguard/internal/text"
)

func newCleanup(s *session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cleanup",
		Short: "After an uninstall, remove what capiguard left on your objects",
		Long: `Remove capiguard's conditions, field managers and tombstones, in every namespace unless
-n names one. Without -n, also remove the CRD of tombstones and any leftover admission
policy, but none that keeps an account to dry runs. It changes no spec, and is safe to
run again. What a tombstone held can no longer be brought back.

It refuses while capiguard is still installed, which would put them back.`,
		Example: `  kubectl capiguard cleanup --annotations --dry-run
  kubectl capiguard cleanup`,
		Args: cobra.NoArgs,
	}
	annotations := cmd.Flags().Bool("annotations", false, "Remove the history too, from every object that has one. It cannot be brought back.")
	dryRun := cmd.Flags().Bool("dry-run", false, "Only list what would be removed.")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := s.connect(); err != nil {
			return err
		}
		writers, err := install.Writers(cmd.Context(), s.client, s.clock.Now)
		if err != nil {
			return fmt.Errorf("cannot tell whether capiguard is still installed: %w", err)
		}
		// A dry run lists them all the same, for someone who is planning the uninstall.
		if writers == nil || *dryRun {
			cleaner := cleanup.Cleaner{Client: s.client, Annotations: *annotations}
			if err := s.cleanUp(cmd.Context(), cleaner, *dryRun); err != nil || writers == nil {
				return err
			}
		}
		say(s.stderr, "error: capiguard is still installed, and would put back what is removed. Nothing was changed. Still there:")
		s.sayEach("  ", writers)
		return exit(exitRefused)
	}
	return cmd
}

func (s *session) cleanUp(ctx context.Context, cleaner cleanup.Cleaner, dryRun bool) error {
	namespace, scope := "", "in any namespace"
	if s.namespaceGiven {
		namespace, scope = s.namespace, "in the namespace "+s.namespace
	}
	batches, err := cleaner.FindAll(ctx, s.discovery, namespace)
	if err != nil {
		return err
	}
	leftovers, err := cleaner.FindLeftovers(ctx, namespace)
	if err != nil {
		return err
	}
	verb, total, failures := "removed", 0, 0
	if dryRun {
		verb = "would remove"
	}
	for _, found := range batches {
		errs := make([]error, len(found))
		total += len(found)
		if !dryRun {
			errs = cleaner.Remove(ctx, found)
		}
		for i, t := range found {
			name := fmt.Sprintf("%s %s/%s", t.Object.GetKind(), t.Object.GetNamespace(), t.Object.GetName())
			if errs[i] != nil {
				failures++
				say(s.stderr, "error: %s: %s", name, text.Line(errs[i].Error()))
				continue
			}
			say(s.stdout, "%s: %s %s", name, verb, describeTraces(t))
			for _, gate := range t.Gates() {
				s.warn("%s lists %s in spec.availabilityGates: take it out, or the Cluster cannot be Available", name, gate)
			}
		}
	}
	for _, leftover := range leftovers {
		total += leftover.Objects
		if !dryRun {
			if err := leftover.Remove(ctx); err != nil {
				failures += leftover.Objects
				say(s.stderr, "error: %s: %s", leftover.Name, text.Line(err.Error()))
				continue
			}
		}
		say(s.stdout, "%s: %s", leftover.Name, verb)
	}
	switch {
	case failures > 0:
		say(s.stderr, "error: %d of %s could not be cleaned; mend the cause and run cleanup again", failures, text.Count(total, "object"))
		return exit(exitRefused)
	case total == 0:
		say(s.stdout, "Nothing to remove %s.", scope)
	case dryRun:
		say(s.stdout, "%s would be cleaned (dry run).", text.Count(total, "object"))
	default:
		say(s.stdout, "%s cleaned.", text.Count(total, "object"))
	}
	return nil
}

func describeTraces(t cleanup.Traces) string {
	var parts []string
	add := func(noun string, names []string) {
		if len(names) > 1 {
			noun += "s"
		}
		if len(names) > 0 {
			parts = append(parts, noun+" "+strings.Join(names, ", "))
		}
	}
	add("condition", t.Conditions)
	add("field manager", t.Managers)
	add("annotation", t.Annotations)
	return strings.Join(parts, "; ")
}
