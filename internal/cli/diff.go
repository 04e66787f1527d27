package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/aymanbagabas/go-udiff"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/timeline"
	"github.com/capiguard/capiguard/internal/undo"
)

func newDiff(s *session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff (cluster/NAME | md/NAME | kcp/NAME | clusterclass/NAME | TEMPLATE/NAME) [FROM [TO]]",
		Short: "Show what changed between two revisions, or since a time",
		Long:  "Show what changed between two revisions, or since a time. TO is the newest unless given, and FROM the one before it.",
		Example: `  kubectl capiguard diff cluster/shop --since 18:00
  kubectl capiguard diff md/shop-workers
  kubectl capiguard diff kcp/shop-cp 2 5`,
	}
	var since time.Time
	addTime(cmd, &since, "since", "Compare with the state at this time. For a cluster, that of all its objects.")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		t, rest, err := parseTarget(args, recorded)
		if err != nil {
			return err
		}
		var numbers [2]int64
		for i, arg := range rest {
			number, err := strconv.ParseInt(arg, 10, 64)
			if err != nil || number < 1 || i >= len(numbers) {
				return fmt.Errorf("unexpected argument %q: give at most two revision numbers", arg)
			}
			numbers[i] = number
		}
		if len(rest) > 0 && !since.IsZero() {
			return errors.New("give revision numbers or --since, not both")
		}
		object, err := s.openHistory(cmd.Context(), t)
		switch {
		case err != nil:
			return err
		case since.IsZero():
			return s.diff(cmd.Context(), object, numbers[0], numbers[1])
		default:
			return s.diffSince(cmd.Context(), object, since)
		}
	}
	return cmd
}

// diffSince shows all that it can, and then fails if the record of some object does not reach back.
func (s *session) diffSince(ctx context.Context, object *timeline.Object, since time.Time) (result error) {
	objects := []*timeline.Object{object}
	if object.GroupVersionKind() == capi.Cluster {
		cluster, err := s.gather(ctx, object)
		if err != nil {
			return err
		}
		objects = cluster.Objects()
	}
	say(s.stderr, "Changes since %s", spellTime(since))
	for _, object := range objects {
		from, err := object.RevisionAt(since)
		if errors.Is(err, timeline.ErrCreatedSince) {
			err = printObjects(s.stdout, nil, object.Unstructured)
		} else if err == nil && from > 0 {
			err = s.diff(ctx, object, from, 0)
		}
		if errors.As(err, new(timeline.Refusal)) {
			result = exit(exitRefused)
			say(s.stderr, "error: %s is not shown: %v", object.Short(), err)
		} else if err != nil {
			return err
		}
	}
	return result
}

func (s *session) diff(ctx context.Context, object *timeline.Object, from, to int64) error {
	if err := requireHistory(object); err != nil {
		return err
	}
	h := object.History
	to = cmp.Or(to, object.Newest())
	if from == 0 && len(h.Revisions) == 1 {
		say(s.stderr, "%s has only revision %d, so there is no change to show", object.Short(), to)
		return nil
	}
	from = cmp.Or(from, to-1)
	if err := cmp.Or(undo.Kept(h, from), undo.Kept(h, to)); err != nil {
		return err
	}
	_, errBootstrap := h.BootstrapChanges(from, to)
	before, errBefore := object.FieldsAt(from, errBootstrap == nil)
	after, errAfter := object.FieldsAt(to, errBootstrap == nil)
	difference, errDifference := h.Between(from, to)
	if err := cmp.Or(errBefore, errAfter, errDifference); err != nil {
		return err
	}
	for _, field := range difference.AlsoChanged {
		if errBootstrap != nil || !object.IsBootstrap(field) {
			s.warn("%s changed too, and is not shown: its values are not kept", field)
		}
	}
	return s.printChange(ctx, object.Unstructured, from, fmt.Sprint("revision ", to), before, after)
}

// printChange shows how an object's fields differ from a revision. Where a reference has
// changed and both templates can be read, it shows how those differ too.
func (s *session) printChange(ctx context.Context, object *unstructured.Unstructured, from int64, to string, before, after []byte) error {
	w, name, namespace := s.messages(), capi.Short(object), object.GetNamespace()
	if err := printDiff(w, fmt.Sprint(name, " revision ", from), name+" "+to, before, after); err != nil {
		return err
	}
	for _, swap := range timeline.Swaps(before, after) {
		from, errFrom := timeline.Get(ctx, s.client, namespace, swap.From)
		to, errTo := timeline.Get(ctx, s.client, namespace, swap.To)
		if errFrom != nil || errTo != nil {
			continue
		}
		if err := printObjects(w, from, to); err != nil {
			return err
		}
	}
	return nil
}

// printObjects compares two live objects. From is nil for one that is new.
func printObjects(w io.Writer, from, to *unstructured.Unstructured) error {
	after, err := timeline.Fields(to)
	if from == nil {
		return cmp.Or(err, printDiff(w, "/dev/null", capi.Short(to), nil, after))
	}
	before, errBefore := timeline.Fields(from)
	return cmp.Or(err, errBefore, printDiff(w, capi.Short(from), capi.Short(to), before, after))
}

func printDiff(w io.Writer, fromLabel, toLabel string, from, to json.RawMessage) error {
	before, errBefore := asYAML(masked(nil, from))
	after, errAfter := asYAML(masked(from, to))
	if err := errors.Join(errBefore, errAfter); err != nil {
		return err
	}
	colours := map[byte]string{'-': "31", '+': "32", '@': "36"}
	if !isTerminal(w) || os.Getenv("NO_COLOR") != "" {
		colours = nil
	}
	for line := range strings.Lines(udiff.Unified(fromLabel, toLabel, before, after)) {
		if colour := colours[line[0]]; colour != "" {
			line = "\x1b[" + colour + "m" + strings.TrimSuffix(line, "\n") + "\x1b[0m\n"
		}
		fmt.Fprint(w, line)
	}
	return nil
}
