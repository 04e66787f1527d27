package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/probe"
	"github.com/capiguard/capiguard/internal/secrets"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/internal/timeline"
	"github.com/capiguard/capiguard/internal/undo"
)

type undoCommand struct {
	*session
	undo.Options
	toTime       time.Time
	partial, yes bool
	dryRun       string
}

func newUndo(s *session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "undo (cluster/NAME --to-time TIME | md/NAME | kcp/NAME | clusterclass/NAME | KIND/NAME)",
		Short: "Take a whole cluster back to a time, or one object to a revision. What was deleted comes back",
		Example: `  kubectl capiguard undo cluster/shop --to-time 18:00
  kubectl capiguard undo md/shop-workers
  kubectl capiguard undo kcp/shop-cp --to-revision=3 --in-place-only
  kubectl capiguard undo md/shop-workers --dry-run -o yaml > workers.yaml`,
	}
	u, flags := &undoCommand{session: s}, cmd.Flags()
	flags.Int64Var(&u.To, "to-revision", 0, "The revision to go back to. 0 means the one before the newest.")
	addTime(cmd, &u.toTime, "to-time", "The time to go back to.")
	flags.BoolVar(&u.InPlaceOnly, "in-place-only", false, "Restore only those fields of an owner that replace no machine.")
	flags.BoolVar(&u.AllowDowngrade, "allow-downgrade", false, "Restore a control plane's version too. kubeadm does not support that.")
	flags.BoolVar(&u.Force, "force", false, "Go ahead although the revision's machines would be denied.")
	flags.BoolVar(&u.partial, "partial", false, "Go ahead although some of it cannot be restored.")
	flags.BoolVarP(&u.yes, "yes", "y", false, "For a cluster: do not ask before Machines are replaced or deleted.")
	addChoice(cmd, &u.dryRun, "dry-run", "", "Store nothing. With server, the write goes through admission too.", "none", "client", "server")
	flags.Lookup("dry-run").NoOptDefVal = "client"
	s.addOutput(cmd, "yaml", "json")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		t, err := parseOnlyTarget(args, recorded)
		switch {
		case err != nil:
			return err
		case u.To < 0:
			return errors.New("--to-revision must be positive")
		case u.To > 0 && !u.toTime.IsZero():
			return errors.New("give --to-revision or --to-time, not both")
		case t.kind == capi.Cluster && u.To == 0 && u.toTime.IsZero():
			return errors.New("a cluster needs --to-time; with --to-revision, only its topology goes back")
		}
		object, err := s.openHistory(cmd.Context(), t)
		switch {
		case err != nil:
			return err
		case u.InPlaceOnly && !object.Kind().IsOwner():
			return errors.New("--in-place-only is for a control plane or a pool")
		case t.kind == capi.Cluster && u.To == 0:
			return u.undoCluster(cmd.Context(), object)
		default:
			return u.undoObject(cmd.Context(), object)
		}
	}
	return cmd
}

func (u *undoCommand) tell(format string, args ...any) { say(u.messages(), format, args...) }

func (u *undoCommand) isDryRun() bool { return u.dryRun == "client" || u.dryRun == "server" }

// stateToRestore is the one that the flags ask for. Its revision is 0 for the one before a live object's newest.
func (u *undoCommand) stateToRestore(object *timeline.Object) (timeline.State, error) {
	if u.toTime.IsZero() {
		if err := requireHistory(object); err != nil {
			return timeline.State{}, err
		}
		if earlier := object.Earlier; object.Deleted == nil && u.To == 0 && len(object.History.Revisions) == 1 &&
			earlier != nil && earlier.History != nil {
			return earlier.Last(), nil // Its only change is that it was created again.
		} else if object.Deleted == nil {
			return timeline.State{Object: object, Revision: u.To}, nil
		}
		revision := cmp.Or(u.To, object.Newest())
		return timeline.State{Object: object, Revision: revision}, undo.Kept(object.History, revision)
	}
	then, err := object.StateAt(u.toTime)
	switch {
	case then.Object == nil && object.Earlier == nil && object.Deleted == nil:
		err = fmt.Errorf("it %w", timeline.ErrCreatedSince)
	case then.Object == nil:
		err = errors.New("it did not exist then")
	case then.Err != nil:
		return then, then.Err
	}
	if err != nil {
		return then, timeline.Refuse("%s cannot go back to %s: %v", object.Short(), spellTime(u.toTime), err)
	}
	u.tell("At %s, %s had revision %d", spellTime(u.toTime), object.Short(), then.Revision)
	return then, nil
}

func (u *undoCommand) undoObject(ctx context.Context, object *timeline.Object) error {
	then, err := u.stateToRestore(object)
	if err != nil {
		return err
	}
	var plan *undo.Plan
	prober := u.prober(ctx, u.client)
	if u.To = then.Revision; then.Deleted != nil {
		plan, err = undo.PrepareDeleted(ctx, u.archive, object, then, u.Options)
	} else {
		plan, err = undo.Prepare(ctx, u.archive, prober, object, u.Options)
	}
	if err != nil {
		return err
	}
	if len(plan.Changes) == 0 {
		u.tell("%s skipped: it already matches revision %d", object.Short(), plan.To)
	} else if err := u.restoreObject(ctx, prober, plan); err != nil {
		return err
	}
	switch {
	case !u.wantsData():
		return nil
	case plan.First != nil:
		return u.printManifests(plan.Steps())
	default:
		return printData(u.stdout, u.output, u.manifestOf(plan))
	}
}

// manifestOf warns of secrets, which no other output has.
func (u *undoCommand) manifestOf(plan *undo.Plan) *unstructured.Unstructured {
	manifest := plan.Manifest()
	if _, concealed := secrets.Conceal(manifest.Object); len(concealed) > 0 {
		u.warn("the manifest of %s has values that may be secrets; read it before you commit it", capi.Short(manifest))
	}
	return manifest
}

func (u *undoCommand) restoreObject(ctx context.Context, prober *probe.Prober, plan *undo.Plan) error {
	name, steps := capi.Short(plan.Object), plan.Steps()
	if err := u.describeSteps(ctx, steps); err != nil {
		return err
	}
	if len(steps) > 1 {
		return u.restoreSteps(ctx, name, steps, plan.Unrestorable)
	}
	if err := u.requireWhole(ctx, name, steps, plan.Unrestorable); err != nil {
		return err
	}
	if plan.IsChecked {
		u.tell("%s", effectOnOwner(plan))
		u.sayEach("Warning: ", plan.Warnings)
	} else if review, err := u.review(ctx, prober, steps); err != nil {
		return err
	} else if plan.Object.GroupVersionKind() == capi.Cluster && !u.agrees(review) {
		return errDeclined
	}
	if u.dryRun != "client" {
		if err := u.write(ctx, plan, u.isDryRun()); err != nil {
			return err
		}
	}
	return u.finish(ctx, name, steps, plan.Unrestorable)
}

// requireWhole refuses an undo that cannot be whole. It offers --partial only if the rest can be written.
func (u *undoCommand) requireWhole(ctx context.Context, name string, steps []*undo.Plan, unrestorable []string) error {
	if len(unrestorable) == 0 || u.partial && len(steps) > 0 {
		u.sayEach("Warning: not restored: ", unrestorable)
		return nil
	}
	reasons := strings.Join(unrestorable, "\n  ")
	if len(steps) == 0 {
		return timeline.Refuse("nothing was written, since nothing that differs in %s can be restored:\n  %s", name, reasons)
	}
	if err := undo.TrySteps(ctx, steps, u.rehearse); err != nil {
		return timeline.Refuse("%v\nBesides, this cannot be restored:\n  %s", err, reasons)
	}
	return timeline.Refuse("nothing was written, since not all of %s can be restored (--partial restores the rest):\n  %s", name, reasons)
}

// finish comes after the writes. Only a whole undo is "rolled back".
func (u *undoCommand) finish(ctx context.Context, name string, steps []*undo.Plan, unrestorable []string) error {
	if !u.isDryRun() {
		if err := undo.ReconcileTopologies(ctx, u.client, steps); err != nil {
			return err
		}
	}
	done := "rolled back"
	if len(unrestorable) > 0 {
		done = "restored only in part"
	}
	u.tell("%s %s%s", name, done, map[string]string{"client": " (dry run)", "server": " (server dry run)"}[u.dryRun])
	return nil
}

func (u *undoCommand) write(ctx context.Context, plan *undo.Plan, dryRun bool) error {
	return u.writeWith(ctx, warningRelay{u.session, plan}, plan, dryRun)
}

// rehearse is write without the warnings. Those of a dry run that cannot see the other steps may be untrue.
func (u *undoCommand) rehearse(ctx context.Context, plan *undo.Plan, dryRun bool) error {
	return u.writeWith(ctx, rest.NoWarnings{}, plan, dryRun)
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
	case apierrors.IsForbidden(err), apierrors.IsInvalid(err), apierrors.IsBadRequest(err), apierrors.IsConflict(err),
		apierrors.IsAlreadyExists(err):
		return timeline.Refusal(err.Error())
	default:
		return err
	}
}

// warningRelay passes on the API server's warnings about a write, each once.
type warningRelay struct {
	*session
	plan *undo.Plan
}

func (r warningRelay) HandleWarningHeaderWithContext(_ context.Context, _ int, _, warning string) {
	if !r.plan.Repeats(warning) {
		r.warnOnce(warning)
	}
}

// describeSteps says where each step goes, and what it changes.
func (u *undoCommand) describeSteps(ctx context.Context, steps []*undo.Plan) error {
	for _, step := range steps {
		if err := u.describeStep(ctx, step); err != nil {
			return err
		}
	}
	return nil
}

func (u *undoCommand) describeStep(ctx context.Context, plan *undo.Plan) error {
	switch name := capi.Short(plan.Object); {
	case plan.Creates:
		replicas := ""
		if count, isSet := kinds.Path("spec.replicas").In(plan.Restored.Object).(int64); isSet {
			replicas = ", with " + text.Count(int(count), "replica")
		}
		u.tell("Creating %s again at revision %d%s: it was %s", name, plan.To, replicas, plan.Deleted)
		return printObjects(u.messages(), nil, plan.Restored, "")
	case !plan.ChangesSpec():
		u.tell("Giving %s back to its Helm release: it was %s, and created again by hand", name, plan.Deleted)
		return nil
	case plan.Deleted != nil:
		u.tell("Giving %s the content of revision %d of the one that was %s", name, plan.To, plan.Deleted)
		return printObjects(u.messages(), plan.Object, plan.Restored, "after the undo")
	case plan.Before != plan.Object:
		u.tell("Undoing %s from revision %d to revision %d, through the topology of %s", name, plan.From, plan.To, capi.Short(plan.Before))
	default:
		u.tell("Undoing %s from revision %d to revision %d", name, plan.From, plan.To)
	}
	before, errBefore := timeline.Fields(plan.Object)
	after, errAfter := timeline.Fields(plan.Restored)
	now := [2]time.Time{time.Now(), time.Now()}
	return cmp.Or(errBefore, errAfter, u.printChange(ctx, plan.Object, plan.From, "after the undo", before, after, now))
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
func (u *undoCommand) review(ctx context.Context, prober *probe.Prober, steps []*undo.Plan) (*undo.Review, error) {
	review, err := undo.ReviewSteps(ctx, u.client, prober, steps, u.Options)
	if review == nil {
		return nil, err
	}
	for _, effect := range review.Effects {
		u.tell("%s", effect)
	}
	u.tell("Plan: %s; %s to restore.", review.Machines, text.Count(len(steps), "object"))
	for _, step := range steps {
		for _, warning := range step.Warnings {
			u.warnOnce(warning)
		}
	}
	u.sayEach("Warning: ", review.Warnings)
	return review, err
}
