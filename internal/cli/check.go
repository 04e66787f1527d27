package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/cli/check"
	"github.com/capiguard/capiguard/internal/cli/check/manifest"
	"github.com/capiguard/capiguard/internal/cli/check/report"
	"github.com/capiguard/capiguard/internal/cli/memo"
	"github.com/capiguard/capiguard/internal/fleet"
)

type checkOptions struct {
	sources           manifest.Sources
	all               bool
	ignoreDenialsFrom []string
	standInNamespace  string
	failOn, output    *choice
}

func newCheck(s *session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check (-f PATH | -k DIR | md/NAME | kcp/NAME | cluster/NAME | -A)",
		Short: "Find out whether machines could be created, from files or as things are",
		Long: `Dry-run the objects that Cluster API would create for each machine. Nothing is stored.

Objects in the input win over live ones, and see each other, which they do not
under kubectl apply --dry-run=server.`,
		Example: `  kubectl capiguard check -f clusters/ -R -o github
  kubectl capiguard check -k overlays/prod --fail-on=rollout
  kubectl capiguard check -A`,
	}
	o := checkOptions{sources: manifest.Sources{Stdin: s.stdin}}
	flags := cmd.Flags()
	flags.StringSliceVarP(&o.sources.Paths, "filename", "f", nil, "A file, a folder, or - for standard input. May be repeated.")
	flags.BoolVarP(&o.sources.Recursive, "recursive", "R", false, "Read the folders below those given with -f too.")
	flags.StringVarP(&o.sources.Kustomization, "kustomize", "k", "", "A kustomization to build.")
	flags.BoolVarP(&o.all, "all-namespaces", "A", false, "Check every live owner.")
	flags.StringSliceVar(&o.ignoreDenialsFrom, "ignore-denials-from", nil, "Webhooks and policies, by name, whose refusal counts as unchecked.")
	flags.StringVar(&o.standInNamespace, "stand-in-namespace", "", "Where to probe for a namespace that does not exist yet. By default, one with the same labels.")
	o.failOn = addChoice(cmd, "fail-on", "", "Also exit 1 on this.", "rollout")
	o.output = addOutput(cmd, "text", "json", "junit", "markdown", "github")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		outcome, err := s.check(cmd.Context(), o, args)
		if err != nil {
			return err
		}
		write := map[string]func(io.Writer) error{
			"": outcome.Text, "text": outcome.Text, "junit": outcome.JUnit, "markdown": outcome.Markdown, "github": outcome.GitHub,
			"json": func(w io.Writer) error { return printData(w, "json", outcome) },
		}[o.output.value]
		if err := write(s.stdout); err != nil {
			return err
		}
		switch {
		case outcome.Count(report.Invalid) > 0:
			return exit(exitUnusable)
		case outcome.Count(report.Error) > 0:
			return exit(exitRefused)
		case outcome.Count(report.Unchecked) > 0:
			return exit(exitUnchecked)
		default:
			return nil
		}
	}
	return cmd
}

func (s *session) check(ctx context.Context, o checkOptions, args []string) (*report.Report, error) {
	files := o.sources.Paths != nil || o.sources.Kustomization != ""
	if o.sources.Paths != nil && len(args) > 0 {
		return nil, fmt.Errorf("unexpected argument %q: give -f before each file, or name their folder", args[0])
	}
	if files == (o.all || len(args) > 0) || o.all && len(args) > 0 {
		return nil, errors.New("give one of: files (-f, -k), an object such as cluster/NAME, or -A")
	}
	bar := &progressBar{}
	if isTerminal(s.stderr) {
		defer bar.show(s.stderr)()
	}
	o.sources.Progress = func(done, total int) { bar.set("parsing KiB", done>>10, total>>10) }
	var input *manifest.Input
	var live []*unstructured.Unstructured
	var err error
	if files {
		if input, err = manifest.Read(o.sources); err == nil && input.Problems == nil {
			err = s.connect()
		}
	} else {
		live, err = s.liveOwners(ctx, o.all, args)
	}
	if apierrors.IsForbidden(err) {
		return check.Unread(err), nil
	} else if err != nil {
		return nil, err
	}
	if files && input.Problems != nil {
		return check.Unreadable(input), nil
	}

	reader := memo.Client(s.client)
	run := check.Run{
		Client: reader, Prober: s.prober(ctx, reader, o.ignoreDenialsFrom), Namespace: s.namespace, Strict: s.namespaceGiven,
		StandInNamespace: o.standInNamespace, FailOnRollout: o.failOn.value == "rollout", Progress: bar.set,
	}
	if files {
		return run.Files(ctx, input), nil
	}
	return run.Live(ctx, live), nil
}

// liveOwners returns every owner if all is set, or else those of the object in args.
func (s *session) liveOwners(ctx context.Context, all bool, args []string) ([]*unstructured.Unstructured, error) {
	if all {
		if err := s.connect(); err != nil {
			return nil, err
		}
		return fleet.Live{Reader: s.client}.Owners(ctx)
	}
	t, err := parseOnlyTarget(args, ownersAndClusters)
	if err != nil {
		return nil, err
	}
	object, err := s.open(ctx, t)
	if err != nil {
		return nil, err
	}
	return s.ownersIn(ctx, object)
}
