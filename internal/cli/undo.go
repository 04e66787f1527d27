package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/probe"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/internal/timeline"
	"github.com/capiguard/capiguard/internal/undo"
)

// undoOptions are all of the command's flags.
type undoOptions struct {
	undo.Options
	to             *moment
	partial, yes   bool
	dryRun, output *choice
}

func newUndo(s *session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "undo (cluster/NAME --to-time TIME | md/NAME | kcp/NAME | clusterclass/NAME | TEMPLATE/NAME)",
		Short: "Take a whole cluster back to a time, or one object to a revision",
		Example: `  kubectl capiguard undo cluster/shop --to-time 18:00
  kubectl capiguard undo md/shop-workers
  kubectl capiguard undo kcp/shop-cp --to-revision=3 --in-place-only
  kubectl capiguard undo md/shop-workers --dry-run -o yaml > workers.yaml`,
	}
	var o undoOptions
	cmd.Flags().Int64Var(&o.To, "to-revision", 0, "The revision to go back to. 0 means the one before the newest.")
	o.to = addMoment(cmd, "to-time", "The time to go back to.")
	cmd.Flags().BoolVar(&o.InPlaceOnly, "in-place-only", false, "Restore only those fields of an owner that replace no machine.")
	cmd.Flags().BoolVar(&o.AllowDowngrade, "allow-downgrade", false, "Restore a control plane's version too. kubeadm does not support that.")
	cmd.Flags().BoolVar(&o.Force, "force", false, "Go ahead although the revision's machines would be denied.")
	cmd.Flags().BoolVar(&o.partial, "partial", false, "Go ahead although some of it cannot be restored.")
	cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "For a cluster: do not ask before Machines are replaced or deleted.")
	o.dryRun = addChoice(cmd, "dry-run", "", "Store nothing. With server, the write goes through admission too.", "none", "client", "server")
	cmd.Flags().Lookup("dry-run").NoOptDefVal = "client"
	o.output = addOutput(cmd, "yaml", "json")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		t, err := parseOnlyTarget(args, recorded)
		switch {
		case err != nil:
			return err
		case o.To < 0:
			return errors.New("--to-revision must be positive")
		case o.To > 0 && !o.to.IsZero():
			return errors.New("give --to-revision or --to-time, not both")
		case t.kind == capi.Cluster && o.To == 0 && o.to.IsZero():
			return errors.New("a cluster needs --to-time; with --to-revision, only its topology goes back")
		}
		object, err := s.openHistory(cmd.Context(), t)
		switch {
		case err != nil:
			return err
		case o.InPlaceOnly && !object.Kind().IsOwner():
			return errors.New("--in-place-only is for a control plane or a pool")
		case t.kind == capi.Cluster && o.To == 0:
			return s.undoCluster(cmd.Context(), object, o)
		default:
			return s.undo(cmd.Context(), object, o)
		}
	}
	return cmd
}

// messages is where an undo tells what it does. With -o, standard output is the manifest alone.
func (s *session) messages(o undoOptions) io.Writer {
	if o.output.isData() {
		return s.stderr
	}
	return s.stdout
}

func (o undoOptions) isDryRun() bool { return o.dryRun.value == "client" || o.dryRun.value == "server" }

// outcome ends the last line. Only a whole undo is "rolled back".
func (o undoOptions) outcome(unrestorable []string) string {
	done := "rolled back"
	if len(unrestorable) > 0 {
		done = "restored only in part"
	}
	return done + map[string]string{"client": " (dry run)", "server": " (server dry run)"}[o.dryRun.value]
}

// refuseHalf is the answer to an undo that cannot be whole. It offers --partial only if the rest can be written.
func (s *session) refuseHalf(ctx context.Context, name string, steps []*undo.Plan, unrestorable []string) error {
	reasons := strings.Join(unrestorable, "\n  ")
	if len(steps) == 0 {
		return timeline.Refuse("nothing was written, since nothing that differs in %s can be restored:\n  %s", name, reasons)
	}
	if err := undo.TrySteps(ctx, steps, s.rehearse); err != nil {
		return timeline.Refuse("%v\nBesides, this cannot be restored:\n  %s", err, reasons)
	}
	return timeline.Refuse("nothing was written, since not all of %s can be restored (--partial restores the rest):\n  %s", name, reasons)
}

func (s *session) warnOfUnrestorable(unrestorable []string) {
	for _, why := range unrestorable {
		s.warn("not restored: %s", why)
	}
}

func (s *session) undo(ctx context.Context, object *timeline.Object, o undoOptions) (err error) {
	if err := requireHistory(object); err != nil {
		return err
	}
	messages := s.messages(o)
	if !o.to.IsZero() {
		if o.To, err = object.RevisionAt(o.to.Time); err != nil {
			return timeline.Refuse("%s cannot go back to %s: %v", object.Short(), o.to.understood(), strings.Replace(err.Error(), "was created", "it was created", 1))
		}
		say(messages, "At %s, %s had revision %d", o.to.understood(), object.Short(), o.To)
	}
	prober := s.prober(ctx, s.client, nil)
	plan, err := undo.Prepare(ctx, s.client, prober, object, o.Options)
	if err != nil {
		return err
	}
	if len(plan.Changes) == 0 {
		say(messages, "%s skipped: it already matches revision %d", object.Short(), plan.To)
	} else if err := s.undoObject(ctx, prober, plan, o); err != nil {
		return err
	}
	if o.output.isData() {
		return printData(s.stdout, o.output.value, plan.Manifest())
	}
	return nil
}

func (s *session) undoObject(ctx context.Context, prober *probe.Prober, plan *undo.Plan, o undoOptions) error {
	messages, name, steps := s.messages(o), capi.Short(plan.Object), []*undo.Plan{plan}
	if err := s.describeStep(ctx, messages, plan); err != nil {
		return err
	}
	if len(plan.Unrestorable) > 0 && !o.partial {
		return s.refuseHalf(ctx, name, steps, plan.Unrestorable)
	}
	s.warnOfUnrestorable(plan.Unrestorable)
	if capi.KindOf(plan.Object) != nil {
		say(messages, "%s", effectOnOwner(plan))
		s.warnOf(plan.Warnings)
	} else {
		review, err := s.review(ctx, messages, prober, steps, o)
		if err != nil {
			return err
		}
		if plan.Object.GroupVersionKind() == capi.Cluster && !s.agrees(review, o) {
			return errDeclined
		}
	}
	if o.dryRun.value != "client" {
		if err := s.write(ctx, plan, o.isDryRun()); err != nil {
			return err
		}
	}
	if !o.isDryRun() {
		if err := undo.ReconcileTopologies(ctx, s.client, steps); err != nil {
			return err
		}
	}
	say(messages, "%s %s", name, o.outcome(plan.Unrestorable))
	return nil
}

func (s *session) warnOf(warnings []string) {
	for _, warning := range warnings {
		s.warn("%s", warning)
	}
}

func (s *session) write(ctx context.Context, plan *undo.Plan, dryRun bool) error {
	return s.writeWith(ctx, &warningRelay{session: s, plan: plan}, plan, dryRun)
}

// rehearse is write without the warnings. Those of a dry run that cannot see the other steps may be untrue.
func (s *session) rehearse(ctx context.Context, plan *undo.Plan, dryRun bool) error {
	return s.writeWith(ctx, rest.NoWarnings{}, plan, dryRun)
}

func (s *session) writeWith(ctx context.Context, warnings rest.WarningHandlerWithContext, plan *undo.Plan, dryRun bool) error {
	config := rest.CopyConfig(s.config)
	config.WarningHandlerWithContext = warnings
	c, err := client.New(config, client.Options{Scheme: s.client.Scheme(), Mapper: s.client.RESTMapper()})
	if err != nil {
		return err
	}
	switch err := plan.Write(ctx, c, dryRun); {
	case errors.Is(err, undo.ErrNotHandedOver):
		s.warn("%v", err)
		return nil
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err), apierrors.IsBadRequest(err), apierrors.IsConflict(err):
		return undo.Refusal(err.Error())
	default:
		return err
	}
}

// warningRelay passes on the API server's warnings about a write, each once.
type warningRelay struct {
	*session
	plan *undo.Plan
}

func (r *warningRelay) HandleWarningHeaderWithContext(_ context.Context, _ int, _, warning string) {
	if !slices.Contains(r.relayed, warning) && !r.plan.Repeats(warning) {
		r.relayed = append(r.relayed, warning)
		r.warn("%s", warning)
	}
}

// describeStep says where the undo of one object goes, and what it changes.
func (s *session) describeStep(ctx context.Context, w io.Writer, plan *undo.Plan) error {
	name, through := capi.Short(plan.Object), ""
	if plan.Before != plan.Object {
		through = ", through the topology of " + capi.Short(plan.Before)
	}
	say(w, "Undoing %s from revision %d to revision %d%s", name, plan.From, plan.To, through)
	before, errBefore := timeline.Fields(plan.Object)
	after, errAfter := timeline.Fields(plan.Restored)
	return cmp.Or(errBefore, errAfter,
		printDiff(w, revisionLabel(plan.Object, plan.From), name+" after the undo", before, after), s.printSwaps(ctx, w, plan.Object.GetNamespace(), before, after))
}

func effectOnOwner(plan *undo.Plan) string {
	effect := "Machines will be replaced, except any that already match."
	switch {
	case slices.ContainsFunc(plan.Changes, func(c history.Change) bool { return c.Effect == history.NewMachinesOnly }):
		effect = "No machine will be replaced: only new ones get all of the change."
	case !plan.Rollout() && capi.KindOf(plan.Object).Differ(plan.Object.Object, plan.Restored.Object, kinds.RollsSome):
		effect = "Some machines may be replaced: kubectl capiguard check counts them in what --dry-run -o yaml prints."
	case !plan.Rollout():
		effect = "No machine will be replaced: the change is made in place."
	case capi.KindOf(plan.Object).RolloutStrategy.Child("type").In(plan.Restored.Object) == "OnDelete":
		effect = "Machines will be replaced, each when you delete it: the strategy is OnDelete."
	}
	if plan.Paused != "" {
		effect = "Nothing happens while " + plan.Paused + " is paused. After that, " + strings.ToLower(effect[:1]) + effect[1:]
	}
	return effect
}

// review says what some steps do to Machines, and what is wrong with their result.
func (s *session) review(ctx context.Context, w io.Writer, prober *probe.Prober, steps []*undo.Plan, o undoOptions) (*undo.Review, error) {
	review, err := undo.ReviewSteps(ctx, s.client, prober, steps, o.Options)
	if review == nil {
		return nil, err
	}
	for _, effect := range review.Effects {
		say(w, "%s", effect)
	}
	say(w, "Plan: %s; %s to restore.", review.Machines, text.Count(len(steps), "object"))
	for _, step := range steps {
		s.warnOf(step.Warnings)
	}
	s.warnOf(review.Warnings)
	return review, err
}
