package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/spf13/cobra"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/memo"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/internal/timeline"
	"github.com/capiguard/capiguard/internal/undo"
)

type historyCommand struct {
	*session
	period period
}

func newHistory(s *session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history (cluster/NAME | md/NAME | kcp/NAME | clusterclass/NAME | KIND/NAME | -A | -l SELECTOR)",
		Short: "List who changed or deleted what: in a whole cluster, in one object, or in the fleet",
		Example: `  kubectl capiguard history cluster/shop --since 18:00
  kubectl capiguard history md/shop-workers --revision 3
  kubectl capiguard history kubeadmconfigtemplate/shop-workers -o wide
  kubectl capiguard history -A --since=12h -l env=prod`,
	}
	h := &historyCommand{session: s}
	number := cmd.Flags().Int64("revision", 0, "Show this revision whole.")
	cmd.Flags().BoolVarP(&s.allNamespaces, "all-namespaces", "A", false, "List the revisions of every cluster.")
	addTime(cmd, &h.period.since, "since", "List only the revisions after this time. With no object, those of the namespace.")
	addTime(cmd, &h.period.until, "until", "List only the revisions up to this time.")
	s.addSelector(cmd)
	s.addOutput(cmd, "json", "yaml", "wide")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch err := h.period.validate(); {
		case err != nil:
			return err
		case *number < 0:
			return errors.New("--revision must be positive")
		case *number > 0 && (s.allNamespaces || h.period.isSet()):
			return errors.New("--revision goes with none of --since, --until and -A")
		case s.allNamespaces && len(args) > 0:
			return errObjectAndAll
		case !s.selector.Empty() && len(args) > 0:
			return errObjectAndSelector
		case !s.selector.Empty() && *number > 0:
			return errors.New("--revision needs an object, not -l")
		case s.allNamespaces || !s.selector.Empty() || len(args) == 0 && h.period.isSet():
			return h.listFleet(cmd.Context())
		}
		t, err := parseOnlyTarget(args, recorded)
		if err != nil {
			return err
		}
		object, err := s.openHistory(cmd.Context(), t)
		switch {
		case err != nil:
			return err
		case *number > 0:
			return s.showRevision(cmd.Context(), object, *number)
		case t.kind == capi.Cluster:
			return h.listCluster(cmd.Context(), object)
		}
		revisions, err := object.Timeline()
		if errors.As(err, new(timeline.Refusal)) {
			say(s.stderr, "%v", err)
		} else if err != nil {
			return err
		}
		return h.printRevisions(cmd.Context(), revisions, oneObject, func(*timeline.Object) string { return "" })
	}
	return cmd
}

// gather reads the objects of a cluster, and says which it may not.
func (s *session) gather(ctx context.Context, object *timeline.Object) (*timeline.Cluster, error) {
	cluster, err := s.archive.Gather(ctx, object)
	if err == nil {
		s.sayEach("Skipped ", cluster.Unread)
	}
	return cluster, err
}

func (h *historyCommand) listCluster(ctx context.Context, object *timeline.Object) error {
	cluster, err := h.gather(ctx, object)
	if err != nil {
		return err
	}
	if len(cluster.Objects()) == 0 {
		say(h.stderr, "%s has no control plane or workers of a kind that has a history", object.Short())
	}
	revisions, problems := cluster.Revisions()
	for _, problem := range problems {
		say(h.stderr, "%v", problem)
	}
	return h.printRevisions(ctx, revisions, oneCluster, func(*timeline.Object) string { return object.GetName() })
}

func (h *historyCommand) listFleet(ctx context.Context) (err error) {
	if err := h.connect(); err != nil {
		return err
	}
	if h.archive, err = timeline.OpenArchive(ctx, memo.Client(h.client), h.namespace); err != nil {
		return err
	}
	found, err := h.archive.GatherFleet(ctx, h.selector)
	if err != nil {
		return err
	}
	if found.Clusters == 0 && !h.selector.Empty() {
		return h.errNoMatch()
	}
	h.sayEach("Skipped ", found.Unread)
	if found.WithoutHistory > 0 {
		say(h.stderr, "Skipped %s with no history; history cluster/NAME names them", text.Count(found.WithoutHistory, "object"))
	}
	return h.printRevisions(ctx, found.Revisions, manyClusters, found.ClusterOf)
}

func (h *historyCommand) printRevisions(
	ctx context.Context, revisions []*timeline.Revision, of breadth, clusterOf func(*timeline.Object) string,
) error {
	shown := []revision{}
	for _, r := range revisions {
		if r.IsBetween(h.period.since, h.period.until) {
			shown = append(shown, revisionOf(r, clusterOf(r.Object), h.archive.SwapChanges(ctx, r)))
		}
	}
	if h.period.isSet() {
		say(h.stderr, "%s %s", text.Count(len(shown), "revision"), h.period)
	}
	if of != oneObject {
		say(h.stderr, "%s", h.archive.NotRecorded())
	}
	if h.wantsData() {
		return printData(h.stdout, h.output, map[string][]revision{"revisions": shown})
	}
	if len(shown) == 0 {
		return nil
	}
	return printTable(h.stdout, revisionTable(shown, of, h.output == "wide"))
}

// requireHistory says why an object has no revisions of its own to pick from.
func requireHistory(object *timeline.Object) error {
	if object.GroupVersionKind() == capi.Cluster && object.Kind().Content.Path.In(object.Object) == nil {
		return fmt.Errorf("%s has no topology, and so no revision numbers of its own: give a time, or name one of its objects", object.Short())
	}
	return object.Err
}

func (s *session) showRevision(ctx context.Context, object *timeline.Object, number int64) error {
	if err := requireHistory(object); err != nil {
		return err
	}
	revisions, err := object.Revisions()
	if err := cmp.Or(err, undo.Kept(object.History, number)); err != nil {
		return err
	}
	source := revisions[number-revisions[0].Revision]
	r := revisionOf(source, "", s.archive.SwapChanges(ctx, source))
	fields, err := object.FieldsAt(number, true)
	if err != nil {
		return err
	}
	r.Fields = masked(nil, fields)
	if s.wantsData() {
		return printData(s.stdout, s.output, r)
	}

	rows := [][]string{
		{"Time:", r.when()}, {"User:", r.who()}, {"Manager:", orNone(r.Manager)}, {"Effect:", string(r.Effect)}, {"Cause:", orNone(r.Cause)},
	}
	for _, c := range r.Changes {
		rows = append(rows, []string{"Changed:", c.Field + ": " + c.values(math.MaxInt)})
	}
	for _, swap := range r.Swaps {
		for _, c := range swap.Changes {
			rows = append(rows, []string{"Changed:", swap.Kind + " " + c.Field + ": " + c.values(math.MaxInt)})
		}
	}
	for _, field := range r.source.Unkept {
		rows = append(rows, []string{"Changed:", field + " (its values are not kept)"})
	}
	say(s.stdout, "%s with revision #%d", object.Short(), r.Revision)
	if err := printTable(s.stdout, rows); err != nil {
		return err
	}
	shown, err := asYAML(r.Fields)
	fmt.Fprint(s.stdout, "\n", shown)
	return err
}
