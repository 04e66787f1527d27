package cli

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/cli/undo"
)

func newUndo(s *session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "undo (md/NAME | kcp/NAME)",
		Short: "Go back to an earlier revision",
		Example: `  kubectl capiguard undo md/shop-workers
  kubectl capiguard undo kcp/shop-cp --to-revision=3 --in-place-only
  kubectl capiguard undo md/shop-workers --dry-run -o yaml > workers.yaml`,
	}
	var options undo.Options
	cmd.Flags().Int64Var(&options.To, "to-revision", 0, "The revision to go back to. 0 means the one before the newest.")
	cmd.Flags().BoolVar(&options.InPlaceOnly, "in-place-only", false, "Restore only the fields that replace no machine.")
	cmd.Flags().BoolVar(&options.AllowDowngrade, "allow-downgrade", false, "Restore a control plane's version too. kubeadm does not support that.")
	cmd.Flags().BoolVar(&options.Force, "force", false, "Go ahead although the revision's machines would be denied.")
	dryRun := addChoice(cmd, "dry-run", "", "Store nothing. With server, the write goes through admission too.", "none", "client", "server")
	cmd.Flags().Lookup("dry-run").NoOptDefVal = "client"
	output := addOutput(cmd, "yaml", "json")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		t, err := parseOnlyTarget(args, owners)
		if err != nil {
			return err
		}
		if options.To < 0 {
			return errors.New("--to-revision must be positive")
		}
		owner, err := s.open(cmd.Context(), t)
		if err != nil {
			return err
		}
		return s.undo(cmd.Context(), owner, options, dryRun.value, output)
	}
	return cmd
}

func (s *session) undo(ctx context.Context, owner *unstructured.Unstructured, options undo.Options, dryRun string, output *choice) error {
	h, err := historyOf(owner)
	if err != nil {
		return err
	}
	plan, err := undo.Prepare(ctx, s.client, s.prober(ctx, s.client, nil), owner, h, options)
	if err != nil {
		return err
	}
	// With -o, standard output is the manifest alone.
	messages := s.stdout
	if output.isData() {
		messages = s.stderr
	}
	outcome := "rolled back"
	if len(plan.Changes) == 0 {
		say(messages, "%s skipped: it already matches revision %d", capi.Short(owner), plan.To)
	} else {
		if err := s.describeUndo(messages, owner, h, plan); err != nil {
			return err
		}
		if dryRun != "client" {
			if err := s.write(ctx, plan, dryRun == "server"); err != nil {
				return err
			}
		}
		outcome += map[string]string{"client": " (dry run)", "server": " (server dry run)"}[dryRun]
		say(messages, "%s %s", capi.Short(owner), outcome)
	}
	if output.isData() {
		return printData(s.stdout, output.value, plan.Manifest())
	}
	return nil
}

func (s *session) write(ctx context.Context, plan *undo.Plan, dryRun bool) error {
	config := rest.CopyConfig(s.config)
	config.WarningHandlerWithContext = &warningRelay{session: s, plan: plan, told: sets.New[string]()}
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
	told sets.Set[string]
}

func (r *warningRelay) HandleWarningHeaderWithContext(_ context.Context, _ int, _, warning string) {
	if !r.told.Has(warning) && !r.plan.Repeats(warning) {
		r.told.Insert(warning)
		r.warn("%s", warning)
	}
}

// describeUndo says where an undo goes, what it changes, and what that does to Machines.
func (s *session) describeUndo(w io.Writer, owner *unstructured.Unstructured, h *history.History, plan *undo.Plan) error {
	through := ""
	if plan.Before != owner {
		through = ", through the topology of " + capi.Short(plan.Before)
	}
	say(w, "Undoing %s from revision %d to revision %d%s", capi.Short(owner), plan.From, plan.To, through)

	before, err := h.At(plan.From)
	var fields map[string]any
	if err := errors.Join(err, utiljson.Unmarshal(before, &fields)); err != nil {
		return err
	}
	for _, change := range plan.Changes {
		err = errors.Join(err, change.Apply(fields))
	}
	after, errAfter := json.Marshal(fields)
	if err := errors.Join(err, errAfter, printDiff(w, revisionLabel(owner, plan.From), capi.Short(owner)+" after the undo", before, after)); err != nil {
		return err
	}

	effect := "Machines will be replaced, except any that already match."
	if !plan.Rollout() {
		effect = "No machine will be replaced: the change is made in place."
	} else if capi.KindOf(owner).RolloutStrategy.Child("type").In(fields) == "OnDelete" {
		effect = "Machines will be replaced, each when you delete it: the strategy is OnDelete."
	}
	if plan.Paused != "" {
		effect = "Nothing happens while " + plan.Paused + " is paused. After that, " + strings.ToLower(effect[:1]) + effect[1:]
	}
	say(w, "%s", effect)
	for _, warning := range plan.Warnings {
		s.warn("%s", warning)
	}
	return nil
}
