package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aymanbagabas/go-udiff"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/internal/timeline"
	"github.com/capiguard/capiguard/internal/undo"
)

func newDiff(s *session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff (cluster/NAME | md/NAME | kcp/NAME | clusterclass/NAME | KIND/NAME) [FROM [TO]]",
		Short: "Show what changed between two revisions, or since a time",
		Long:  "Show what changed between two revisions, or since a time. TO is the newest unless given, and FROM the one before it.",
		Example: `  kubectl capiguard diff cluster/shop --since 18:00
  kubectl capiguard diff md/shop-workers
  kubectl capiguard diff kcp/shop-cp 2 5`,
	}
	var during period
	addTime(cmd, &during.since, "since", "Compare with the state at this time. For a cluster, that of all its objects.")
	addTime(cmd, &during.until, "until", "With --since: compare the state at this time, and not the present one.")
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
		switch err := during.validate(); {
		case len(rest) > 0 && during.isSet():
			return errors.New("give revision numbers or --since, not both")
		case during.isSet() && during.since.IsZero():
			return errors.New("--until needs --since")
		case err != nil:
			return err
		}
		object, err := s.openHistory(cmd.Context(), t)
		switch {
		case err != nil:
			return err
		case during.isSet():
			return s.diffPeriod(cmd.Context(), object, during)
		case object.Deleted != nil:
			say(s.stderr, "%s was %s", object.Short(), object.Deleted)
		}
		return s.diff(cmd.Context(), object, numbers[0], numbers[1])
	}
	return cmd
}

// diffPeriod shows all that it can, and then fails if the record of some object does not reach back.
func (s *session) diffPeriod(ctx context.Context, object *timeline.Object, during period) (result error) {
	objects := []*timeline.Object{object}
	say(s.stderr, "Changes %s", during)
	if object.GroupVersionKind() == capi.Cluster {
		cluster, err := s.gather(ctx, object)
		if err != nil {
			return err
		}
		say(s.stderr, "%s", s.archive.NotRecorded())
		if objects = cluster.Objects(); !slices.Contains(objects, object) && object.Deleted != nil {
			say(s.stdout, "%s was %s", object.Short(), object.Deleted) // With no topology, it has no fields to show.
		}
	}
	for _, object := range objects {
		if err := s.diffObject(ctx, object, during); errors.As(err, new(timeline.Refusal)) {
			result = exit(exitRefused)
			say(s.stderr, "error: %s is not shown: %v", object.Short(), err)
		} else if err != nil {
			return err
		}
	}
	return result
}

// diffObject compares what had an object's name at the beginning of a period and at its end.
func (s *session) diffObject(ctx context.Context, object *timeline.Object, during period) error {
	from, errFrom := object.StateAt(during.since)
	to, errTo := object.Present(), error(nil)
	if !during.until.IsZero() {
		to, errTo = object.StateAt(during.until)
	}
	switch err := cmp.Or(errFrom, errTo); {
	case err != nil, from == to:
		return err
	case from.Object == to.Object:
		return s.diff(ctx, from.Object, from.Revision, to.Revision)
	}
	before, after, err := timeline.Comparable(from, to)
	switch {
	case err != nil:
		return err
	case before == nil:
		return printObjects(s.stdout, nil, after, "")
	case after == nil:
		return printObjects(s.stdout, before, nil, from.Deleted.String())
	default:
		say(s.stdout, "%s was %s, and created again", object.Short(), from.Deleted)
		return printObjects(s.stdout, before, after, "")
	}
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
	times := [2]time.Time{object.EndOf(from), object.EndOf(to)}
	return s.printChange(ctx, object.Unstructured, from, fmt.Sprint("revision ", to), before, after, times)
}

// printChange shows how an object's fields differ from a revision. Where a reference has
// changed and both templates can be read, it shows how those differ too, each as it was at one of two times.
func (s *session) printChange(
	ctx context.Context, object *unstructured.Unstructured, from int64, to string, before, after []byte, times [2]time.Time,
) error {
	w, name, namespace := s.messages(), capi.Short(object), object.GetNamespace()
	if err := printDiff(w, fmt.Sprint(name, " revision ", from), name+" "+to, before, after); err != nil {
		return err
	}
	for _, swap := range timeline.Swaps(before, after) {
		if from, to := s.archive.Templates(ctx, namespace, swap, times); from != nil {
			if err := printObjects(w, from, to, ""); err != nil {
				return err
			}
		}
	}
	return nil
}

// printObjects compares two objects, of which either may be nil. A note goes beside the name of the second.
func printObjects(w io.Writer, from, to *unstructured.Unstructured, note string) (err error) {
	names, fields := [2]string{"/dev/null", "/dev/null"}, [2]json.RawMessage{}
	for i, object := range []*unstructured.Unstructured{from, to} {
		if object != nil && err == nil {
			names[i] = text.Escape(capi.Short(object))
			fields[i], err = timeline.Fields(object)
		}
	}
	if note != "" {
		names[1] += "\t" + text.Escape(note)
	}
	return cmp.Or(err, printDiff(w, names[0], names[1], fields[0], fields[1]))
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
