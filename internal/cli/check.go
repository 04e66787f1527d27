package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kustomize "sigs.k8s.io/kustomize/api/types"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/check"
	"github.com/capiguard/capiguard/internal/manifest"
	"github.com/capiguard/capiguard/internal/memo"
	"github.com/capiguard/capiguard/internal/report"
)

type checkOptions struct {
	sources           manifest.Sources
	prune             bool
	all               bool
	ignore            *wordList
	ignoreDenialsFrom []string
	standInNamespace  string
	// isPublished is that of the input, once that has been read.
	isPublished func(string) bool
}

func newCheck(s *session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check (-f PATH | -k DIR | md/NAME | kcp/NAME | cluster/NAME | -n NAMESPACE | -A)",
		Short: "Say what a change will do and what is wrong with it, or judge what is live",
		Long: `Say what applying the input would do, and what is wrong with it. The input, and the
objects that Cluster API would create for each machine, are dry-run. Nothing is stored.

Objects in the input win over live ones, and see each other, which they do not
under kubectl apply --dry-run=server.`,
		Example: `  kubectl capiguard check -f clusters/ -R --base origin/main -o github
  kubectl capiguard check -k overlays/prod --fail-on=rollout,delete
  kubectl capiguard check -A --problems-only`,
	}
	o := checkOptions{sources: manifest.Sources{Stdin: s.stdin}}
	flags := cmd.Flags()
	flags.StringSliceVarP(&o.sources.Paths, "filename", "f", nil, "A file, a folder, or - for standard input. May be repeated.")
	flags.BoolVarP(&o.sources.Recursive, "recursive", "R", false, "Read the folders below those given with -f too.")
	flags.StringArrayVarP(&o.sources.Kustomizations, "kustomize", "k", nil, "A kustomization to build. May be repeated.")
	restrictor := addChoice(cmd, "load-restrictor", "", "Whether a kustomization may read files outside its folder. By default it may not.",
		kustomize.LoadRestrictionsRootOnly.String(), kustomize.LoadRestrictionsNone.String())
	flags.StringVar(&o.sources.BaseRevision, "base", "", "A Git revision. Check only the clusters that the input's change since its merge base with HEAD reaches.")
	flags.BoolVar(&o.prune, "prune", true, "With --base, count the objects that the input no longer has as deleted.")
	flags.BoolVarP(&o.all, "all-namespaces", "A", false, "Check every live cluster.")
	flags.StringSliceVar(&o.ignoreDenialsFrom, "ignore-denials-from", nil, "Webhooks and policies, by name, whose refusal counts as unchecked.")
	flags.StringVar(&o.standInNamespace, "stand-in-namespace", "", "Where to probe for a namespace that does not exist yet. By default, one with the same labels.")
	flags.StringArrayVar(&o.sources.Exclude, "exclude", nil, "A glob of files that make no cluster, such as 'addons/**'. May be repeated.")
	o.ignore = addIgnore(cmd)
	failOn := addFailOn(cmd)
	problemsOnly := flags.Bool("problems-only", false, "Leave out the objects that are admitted with no finding.")
	output := addOutput(cmd, reportFormats...)
	var reports reportFiles
	flags.Var(&reports, "report", "Also write the report to a file, in one of the formats of -o. May be repeated.")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		o.sources.LoadAnywhere = restrictor.value == kustomize.LoadRestrictionsNone.String()
		o.sources.Kustomizations = slices.DeleteFunc(o.sources.Kustomizations, func(dir string) bool { return dir == "" })
		if err := o.validate(flags, args, *s.flags.Namespace); err != nil {
			return err
		}
		outcome, err := s.check(cmd.Context(), &o, args)
		if err != nil {
			return err
		}
		outcome.Conceal(o.isPublished)
		if outcome.FailOn(failOn.words); *problemsOnly {
			outcome.KeepProblems()
		}
		if err := errors.Join(printReport(s.stdout, output.value, outcome), reports.write(outcome)); err != nil {
			return err
		}
		return exitFor(outcome)
	}
	return cmd
}

func (o checkOptions) hasFiles() bool { return len(o.sources.Paths)+len(o.sources.Kustomizations) > 0 }

func (o checkOptions) validate(flags *pflag.FlagSet, args []string, namespace string) error {
	// An empty -f or -k, as from a variable that is not set, must not turn into a check of the namespace.
	wholeNamespace := namespace != "" && !flags.Changed("filename") && !flags.Changed("kustomize")
	switch live := o.all || len(args) > 0 || wholeNamespace; {
	case len(o.sources.Paths) > 0 && len(args) > 0:
		return fmt.Errorf("unexpected argument %q: give -f before each file, or name their folder", args[0])
	case o.hasFiles() == live, o.all && len(args) > 0:
		return errors.New("give one of: files (-f, -k), an object such as cluster/NAME, -n NAMESPACE, or -A")
	case flags.Changed("base") && (live || o.sources.BaseRevision == ""):
		return errors.New("--base needs a Git revision, and files (-f, -k) to read there")
	case flags.Changed("prune") && o.prune && !flags.Changed("base"):
		return errors.New("--prune needs --base, to know what the input had before")
	default:
		return nil
	}
}

func (s *session) check(ctx context.Context, o *checkOptions, args []string) (*report.Report, error) {
	bar := &progressBar{}
	if isTerminal(s.stderr) {
		defer bar.show(s.stderr)()
	}
	if o.hasFiles() {
		return s.checkFiles(ctx, o, bar)
	}
	outcome, err := s.checkLive(ctx, *o, args, bar)
	if apierrors.IsForbidden(err) {
		return check.Unread(err), nil
	}
	return outcome, err
}

func (s *session) checkFiles(ctx context.Context, o *checkOptions, bar *progressBar) (outcome *report.Report, err error) {
	log.SetOutput(io.Discard) // Kustomize logs users' text there as it is.
	o.sources.Progress = func(done, total int) { bar.set("parsing KiB", done>>10, total>>10) }
	input, err := manifest.Read(o.sources)
	if err != nil {
		return nil, err
	}
	o.isPublished = input.IsPublished
	if input.Problems != nil {
		outcome = check.Unreadable(input)
	} else if err := s.connect(); apierrors.IsForbidden(err) {
		outcome = check.Unread(err)
	} else if err != nil {
		return nil, err
	} else {
		outcome = s.newRun(ctx, *o, bar).Input(ctx, input, o.prune)
	}
	for _, file := range input.Skipped {
		outcome.Skip(report.SkippedFile, file)
	}
	for _, file := range input.Excluded {
		outcome.Skip(report.SkippedExcluded, file)
	}
	return outcome, nil
}

func (s *session) newRun(ctx context.Context, o checkOptions, bar *progressBar) *check.Run {
	reader := memo.Client(s.client)
	return &check.Run{
		Client: reader, Prober: s.prober(ctx, reader, o.ignoreDenialsFrom), Namespace: s.namespace, Strict: s.namespaceGiven,
		StandInNamespace: o.standInNamespace, Ignore: o.ignore.words, Progress: bar.set,
	}
}

// checkLive checks the object in args. With none, it checks the namespace, or every namespace.
func (s *session) checkLive(ctx context.Context, o checkOptions, args []string, bar *progressBar) (*report.Report, error) {
	if len(args) == 0 {
		if err := s.connect(); err != nil {
			return nil, err
		}
		namespace := s.namespace
		if o.all {
			namespace = metav1.NamespaceAll
		}
		return s.newRun(ctx, o, bar).LiveIn(ctx, namespace)
	}
	t, err := parseOnlyTarget(args, ownersAndClusters)
	if err != nil {
		return nil, err
	}
	object, err := s.open(ctx, t)
	if err != nil {
		return nil, err
	}
	owners, err := s.ownersIn(ctx, object)
	if err != nil {
		return nil, err
	}
	if object.GroupVersionKind() == capi.Cluster {
		owners = append(owners, object)
	}
	return s.newRun(ctx, o, bar).Live(ctx, owners), nil
}
