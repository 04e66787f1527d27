package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/capiguard/capiguard/internal/doctor"
	"github.com/capiguard/capiguard/internal/text"
)

// doctorTimeout outlasts a dry run on which several webhooks time out in turn.
const doctorTimeout = time.Minute

func newDoctor(s *session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Prove that the install works",
		Long: `Prove by dry runs that each webhook answers, and name each provider whose machines
the server cannot probe, with the rule to grant. Nothing is stored.

The dry runs go to the current namespace, which may be empty, though the webhook
for deletions is then untried. It exits 1 if a check failed, and 3 if none did but
one could not be made.`,
		Example: `  kubectl capiguard doctor
  kubectl capiguard doctor -n clusters -o json`,
		Args: cobra.NoArgs,
	}
	s.addOutput(cmd, "json", "yaml")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := s.connect(); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), doctorTimeout)
		defer cancel()
		report, err := doctor.Examine(ctx, s.client, s.namespace, s.clock.Now)
		if err != nil {
			return err
		}
		if s.wantsData() {
			err = printData(s.stdout, s.output, report)
		} else {
			err = s.printChecks(report)
		}
		return cmp.Or(err, exitOfChecks(report))
	}
	return cmd
}

func exitOfChecks(report *doctor.Report) error {
	return exitFor(report.Count(doctor.Failed) > 0, report.Count(doctor.Unchecked) > 0)
}

func (s *session) printChecks(report *doctor.Report) error {
	if server := report.Server; server != nil {
		say(s.stdout, "Server %s, in the mode %s, as %s", server.Version, server.Mode, server.Account)
		fmt.Fprintln(s.stdout)
	}
	rows := [][]string{{"CHECK", "RESULT", "DETAIL"}}
	for _, check := range report.Checks {
		rows = append(rows, []string{check.Name, string(check.Result), check.Detail})
	}
	if err := printTable(s.stdout, rows); err != nil {
		return err
	}
	for _, check := range report.Checks {
		if check.Grant != "" {
			// The YAML encoder has escaped what is not printable.
			fmt.Fprintf(s.stdout, "\nFor the %s, apply this:\n%s", text.Escape(check.Name), check.Grant)
		}
		if check.Command != "" {
			fmt.Fprintf(s.stdout, "\nFor the %s, run this, and make the same change where you install from:\n", text.Escape(check.Name))
			say(s.stdout, "%s", check.Command)
		}
	}
	fmt.Fprintln(s.stdout)
	if failed, unchecked := report.Count(doctor.Failed), report.Count(doctor.Unchecked); failed+unchecked > 0 {
		say(s.stdout, "Of %s, %d failed and %d could not be made.", text.Count(len(report.Checks), "check"), failed, unchecked)
	} else if untried := report.Count(doctor.Untried); untried > 0 {
		say(s.stdout, "%s passed, and %d had nothing to try.", text.Count(report.Count(doctor.OK), "check"), untried)
	} else {
		say(s.stdout, "All %s passed.", text.Count(len(report.Checks), "check"))
	}
	return nil
}
