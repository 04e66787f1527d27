package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/version"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/check"
	"github.com/capiguard/capiguard/internal/finding"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/manifest"
	"github.com/capiguard/capiguard/internal/memo"
	"github.com/capiguard/capiguard/internal/offline"
	"github.com/capiguard/capiguard/internal/report"
	"github.com/capiguard/capiguard/internal/startup"
	"github.com/capiguard/capiguard/preflight"
)

type checkCommand struct {
	*session
	run               check.Run
	sources           manifest.Sources
	prune             bool
	ignoreDenialsFrom []string
	isOffline         bool
	crds              []string
	// isPublished is that of the input, once that has been read.
	isPublished func(string) bool
}

func newCheck(s *session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check (-f PATH | -k DIR | --render COMMAND | md/NAME | kcp/NAME | cluster/NAME | -n NAMESPACE | -A)",
		Short: "Say what a change will do and what is wrong with it, or judge what is live",
		Long: `Say what applying the input would do, and what is wrong with it. The input, and the
objects that Cluster API would create for each machine, are dry-run. Nothing is stored.

Objects in the input win over live ones, and see each other, which they do not
under kubectl apply --dry-run=server.`,
		Example: `  kubectl capiguard check -f clusters/ -R --base origin/main -o github
  kubectl capiguard check --render 'helm template shop ./chart' -n prod --base origin/main
  kubectl capiguard check --offline -f clusters/ -R --base HEAD
  kubectl capiguard check -k overlays/prod --fail-on=rollout,delete
  kubectl capiguard check -A --problems-only
  kubectl capiguard check -A -l env=prod --target-version v1.35`,
	}
	c := &checkCommand{session: s, sources: manifest.Sources{Stdin: s.stdin}}
	var restrictor string
	var failOn []string
	var reports []reportFile
	flags := cmd.Flags()
	flags.StringSliceVarP(&c.sources.Paths, "filename", "f", nil, "A file, a folder, or - for standard input. May be repeated.")
	flags.BoolVarP(&c.sources.Recursive, "recursive", "R", false, "Read the folders below those given with -f too.")
	flags.StringArrayVarP(&c.sources.Kustomizations, "kustomize", "k", nil, "A kustomization to build. May be repeated.")
	addChoice(cmd, &restrictor, "load-restrictor", "", "Whether a kustomization may read files outside its folder. By default it may not.",
		"LoadRestrictionsRootOnly", loadAnywhere)
	flags.StringVar(&c.sources.BaseRevision, "base", "",
		"A Git revision. Check only the clusters that the input's change since its merge base with HEAD reaches.")
	flags.StringArrayVar(&c.sources.Renderers, "render", nil,
		"A shell command that prints manifests. With --base it also runs in a temporary checkout of the base. May be repeated.")
	flags.DurationVar(&c.sources.RenderTimeout, "render-timeout", 2*time.Minute, "How long each run of a --render command may take.")
	flags.StringArrayVar(&c.sources.BaseFiles, "base-file", nil, "The base, rendered already, in place of --base. May be repeated.")
	flags.BoolVar(&c.prune, "prune", true, "With a base, count the objects that the input no longer has as deleted.")
	flags.BoolVar(&c.isOffline, "offline", false, "Use no cluster. The base stands for what is live.")
	flags.StringArrayVar(&c.crds, "crds", nil, "With --offline, a file or a folder of CRDs whose schemas judge the input. May be repeated.")
	maxRolled := flags.Uint("max-clusters-rolled", 0,
		"Exit 1 if Machines or pools are replaced in more clusters than this. By default there is no limit.")
	flags.BoolVarP(&s.allNamespaces, "all-namespaces", "A", false, "Check every live cluster.")
	flags.StringSliceVar(&c.ignoreDenialsFrom, "ignore-denials-from", nil,
		"Webhooks and policies, by name, whose refusal counts as unchecked.")
	flags.StringVar(&c.run.StandInNamespace, "stand-in-namespace", "",
		"Where to probe for a namespace that does not exist yet. By default, one with the same labels.")
	flags.StringArrayVar(&c.sources.Exclude, "exclude", nil, "A glob of files that make no cluster, such as 'addons/**'. May be repeated.")
	addWordList(cmd, &c.run.Ignore, "ignore", "Rules to silence for this run, by reason, such as ClusterDeleted.", check.IgnorableReasons())
	addWordList(cmd, &failOn, "fail-on",
		"Also exit 1 on these. Any of: rollout, delete, warning. A finding's reason, such as TemplateEdited, works too.",
		append([]string{report.OnRollout, report.OnDelete, report.OnWarning}, check.Reasons()...))
	flags.Func("target-version", "A minor version of Kubernetes, such as v1.35. Also list what stands in the way of an upgrade to it.",
		c.setTarget)
	s.addSelector(cmd)
	problemsOnly := flags.Bool("problems-only", false, "Leave out the objects that are admitted with no finding.")
	s.addOutput(cmd, reportFormats...)
	addReportFiles(cmd, &reports)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c.sources.LoadAnywhere = restrictor == loadAnywhere
		c.sources.Kustomizations = slices.DeleteFunc(c.sources.Kustomizations, func(dir string) bool { return dir == "" })
		c.run.LimitsPlan = flags.Changed("max-clusters-rolled") || sets.New(failOn...).HasAny(report.OnRollout, report.OnDelete)
		outcome, err := c.check(cmd, args)
		if err != nil {
			return err
		}
		outcome.Conceal(c.isPublished)
		outcome.FailOn(failOn)
		if flags.Changed("max-clusters-rolled") {
			outcome.LimitClustersRolled(int(min(*maxRolled, math.MaxInt32)))
		}
		if *problemsOnly {
			outcome.KeepProblems()
		}
		if err := errors.Join(printReport(s.stdout, s.output, outcome), writeReports(reports, outcome)); err != nil {
			return err
		}
		if outcome.Count(finding.Invalid) > 0 {
			return exit(exitUnusable)
		}
		return exitFor(outcome.Count(finding.Error) > 0, outcome.Count(finding.Unchecked) > 0)
	}
	return cmd
}

func (c *checkCommand) setTarget(value string) error {
	target, err := version.ParseGeneric(value)
	if err != nil {
		return errors.New("give a version such as v1.35")
	}
	if err := startup.Covers(target); err != nil {
		return fmt.Errorf("that is %w", err)
	}
	c.run.TargetMinor = int(target.Minor())
	return nil
}

const loadAnywhere = "LoadRestrictionsNone"

func (c *checkCommand) hasInput() bool {
	return len(c.sources.Paths)+len(c.sources.Kustomizations)+len(c.sources.Renderers) > 0
}

// validate finds flags that cannot mean what they say.
func (c *checkCommand) validate(given func(flag string) bool, args []string) error {
	// An empty -f or -k, as from a variable that is not set, must not turn into a check of the namespace.
	wholeNamespace := (*c.flags.Namespace != "" || given("selector")) && !given("filename") && !given("kustomize") && !given("render")
	isBlank := func(value string) bool { return strings.TrimSpace(value) == "" }
	switch live := c.allNamespaces || len(args) > 0 || wholeNamespace; {
	case len(c.sources.Paths) > 0 && len(args) > 0:
		return fmt.Errorf("unexpected argument %q: give -f before each file, or name their folder", args[0])
	case given("render") && len(args) > 0:
		return fmt.Errorf("unexpected argument %q: put the whole command of --render in quotes", args[0])
	case c.hasInput() == live, c.allNamespaces && len(args) > 0:
		return errors.New("give one of: input (-f, -k, --render), an object such as cluster/NAME, -n NAMESPACE, or -A")
	case given("selector") && (c.hasInput() || len(args) > 0):
		return errors.New("-l selects live Clusters: give it with -n or -A, and with no file or object")
	case slices.ContainsFunc(slices.Concat(c.sources.Renderers, c.sources.BaseFiles, c.crds), isBlank):
		return errors.New("--render, --base-file and --crds each need a value")
	case c.sources.RenderTimeout <= 0:
		return errors.New("--render-timeout must be more than 0")
	case given("base") && (live || c.sources.BaseRevision == ""):
		return errors.New("--base needs a Git revision, and input (-f, -k, --render) to read there")
	case given("base") && given("base-file"):
		return errors.New("give only one of --base and --base-file")
	case live && (given("base-file") || c.isOffline || given("max-clusters-rolled")):
		return errors.New("--base-file, --offline and --max-clusters-rolled need input (-f, -k, --render)")
	case slices.Contains(c.sources.BaseFiles, "-") && slices.Contains(c.sources.Paths, "-"):
		return errors.New("standard input cannot be both the input and its base")
	case given("prune") && c.prune && !given("base") && !given("base-file"):
		return errors.New("--prune needs --base or --base-file, to know what the input had before")
	case c.isOffline && c.run.LimitsPlan && !given("base") && !given("base-file"):
		return errors.New("offline, all is new without --base or --base-file, so no limit on rollouts or deletions could fail")
	case given("crds") && !c.isOffline:
		return errors.New("--crds needs --offline: a management cluster has its own")
	}
	return nil
}

func (c *checkCommand) check(cmd *cobra.Command, args []string) (*report.Report, error) {
	if err := c.validate(cmd.Flags().Changed, args); err != nil {
		return nil, err
	}
	bar := &progressBar{}
	if isTerminal(c.stderr) {
		defer bar.show(c.stderr)()
	}
	c.run.Progress = bar.set
	if c.hasInput() {
		return c.checkFiles(cmd.Context())
	}
	outcome, err := c.checkLive(cmd.Context(), args)
	if apierrors.IsForbidden(err) {
		return check.Unread(err), nil
	}
	return outcome, err
}

func (c *checkCommand) checkFiles(ctx context.Context) (outcome *report.Report, err error) {
	log.SetOutput(io.Discard) // Kustomize logs users' text there as it is.
	c.sources.Progress = func(done, total int) { c.run.Progress("parsing KiB", done>>10, total>>10) }
	input, err := manifest.Read(c.sources)
	if err != nil {
		return nil, err
	}
	c.isPublished = input.IsPublished
	if outcome, err = c.checkInput(ctx, input); err != nil {
		return nil, err
	}
	for _, file := range input.Skipped {
		outcome.Skip(report.SkippedFile, file)
	}
	for _, file := range input.Excluded {
		outcome.Skip(report.SkippedExcluded, file)
	}
	return outcome, nil
}

func (c *checkCommand) checkInput(ctx context.Context, input *manifest.Input) (*report.Report, error) {
	if input.Problems != nil {
		return check.Unreadable(input), nil
	}
	if c.isOffline {
		schemas, err := offline.ReadSchemas(c.crds)
		if err != nil {
			return nil, err
		}
		c.run.Namespace, c.run.Strict = cmp.Or(*c.flags.Namespace, metav1.NamespaceDefault), *c.flags.Namespace != ""
		return c.run.Offline(ctx, input, c.prune, schemas)
	}
	if err := c.connect(); apierrors.IsForbidden(err) {
		return check.Unread(err), nil
	} else if err != nil {
		return nil, fmt.Errorf("%w\nTo check without a cluster, add --offline", err)
	}
	return c.connectedRun(ctx).Input(ctx, input, c.prune), nil
}

func (c *checkCommand) connectedRun(ctx context.Context) *check.Run {
	reader := memo.Client(c.client)
	c.run.Client, c.run.Prober = reader, c.prober(ctx, reader, c.ignoreDenialsFrom...)
	c.run.Namespace, c.run.Strict = c.namespace, c.namespaceGiven
	return &c.run
}

// checkLive checks the object in args. With none, it checks the namespace, or every namespace.
func (c *checkCommand) checkLive(ctx context.Context, args []string) (*report.Report, error) {
	if len(args) == 0 {
		if err := c.connect(); err != nil {
			return nil, err
		}
		return c.connectedRun(ctx).LiveIn(ctx, c.namespace, c.selector)
	}
	t, err := parseOnlyTarget(args, ownersAndClusters)
	if err != nil {
		return nil, err
	}
	object, err := c.open(ctx, t)
	if err != nil {
		return nil, err
	}
	var members []*unstructured.Unstructured
	if t.kind == capi.Cluster {
		cluster, err := capi.Typed[clusterv1.Cluster](object)
		if err != nil {
			return nil, err
		}
		live := fleet.Live{Reader: c.client, Unlisted: func(kind *kinds.Kind, err error) {
			_, why := preflight.Explain(err)
			say(c.stderr, "Skipped %ss: %s", kind.Kind, why)
		}}
		if members, err = live.Members(ctx, cluster); err != nil {
			return nil, err
		}
	}
	return c.connectedRun(ctx).Live(ctx, append(members, object)), nil
}
