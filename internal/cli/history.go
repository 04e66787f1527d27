package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/capiguard/capiguard/history"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/cli/undo"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/text"
)

func newHistory(s *session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history (md/NAME | kcp/NAME | cluster/NAME)",
		Short: "List the revisions of an owner, or of a whole cluster",
		Example: `  kubectl capiguard history md/shop-workers
  kubectl capiguard history md/shop-workers --revision 3
  kubectl capiguard history cluster/shop -o wide`,
	}
	number := cmd.Flags().Int64("revision", 0, "Show this revision whole.")
	output := addOutput(cmd, "json", "yaml", "wide")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		t, err := parseOnlyTarget(args, ownersAndClusters)
		switch {
		case err != nil:
			return err
		case *number < 0:
			return errors.New("--revision must be positive")
		case *number > 0 && t.kind == capi.Cluster:
			return errors.New("--revision needs md/NAME or kcp/NAME: each has its own numbers")
		}
		object, err := s.open(cmd.Context(), t)
		if err != nil {
			return err
		}
		if *number > 0 {
			return s.showRevision(object, *number, output)
		}
		return s.listRevisions(cmd.Context(), object, output)
	}
	return cmd
}

func (s *session) listRevisions(ctx context.Context, object *unstructured.Unstructured, output *choice) error {
	members, err := s.ownersIn(ctx, object)
	if err != nil {
		return err
	}
	timeline, all := object.GroupVersionKind() == capi.Cluster, []revision{}
	if len(members) == 0 {
		say(s.stderr, "%s has no control plane or workers of a kind that has a history", capi.Short(object))
	}
	for _, owner := range members {
		h, err := historyOf(owner)
		var revisions []revision
		if err == nil {
			revisions, err = revisionsOf(owner, h)
		}
		// One owner's trouble must not hide the rest of a cluster's timeline.
		if err != nil && !timeline && !errors.As(err, new(undo.Refusal)) {
			return err
		} else if err != nil {
			say(s.stderr, "%v", err)
		}
		all = append(all, revisions...)
	}
	if timeline {
		slices.SortStableFunc(all, byTime)
	}
	if output.isData() {
		return printData(s.stdout, output.value, map[string][]revision{"revisions": all})
	}
	if len(all) == 0 {
		return nil
	}
	return printTable(s.stdout, revisionTable(all, timeline, output.value == "wide"))
}

func revisionTable(revisions []revision, timeline, wide bool) [][]string {
	const maxCell = 60
	pick := func(object, number, age, when, user, manager, effect, cause, changed string) []string {
		row := []string{number, age, user, effect, text.Clip(cause, maxCell), changed}
		if wide {
			row = []string{number, age, when, user, manager, effect, cause, changed}
		}
		if timeline {
			return append([]string{object}, row...)
		}
		return row
	}
	rows := [][]string{pick("OBJECT", "REVISION", "AGE", "TIME", "USER", "MANAGER", "EFFECT", "CAUSE", "CHANGED")}
	for _, r := range revisions {
		age := "<unknown>"
		if !r.Time.IsZero() {
			age = duration.HumanDuration(time.Since(r.Time))
		}
		rows = append(rows, pick(r.object, fmt.Sprint(r.Revision), age, r.when(), r.who(), orNone(r.Manager), string(r.Effect), orNone(r.Cause), orNone(r.changed(wide))))
	}
	return rows
}

func (r revision) when() string {
	if r.Time.IsZero() {
		return "<unknown>"
	}
	return r.Time.Format(time.RFC3339)
}

func (r revision) who() string {
	if r.Unobserved {
		return "<unobserved>"
	}
	return cmp.Or(r.User, "<unknown>")
}

// shortField leaves out the part of a field's path that says nothing in a table.
func (r revision) shortField(field string) string {
	for _, prefix := range []kinds.Path{r.kind.MachineTemplate.Child("spec"), r.kind.MachineTemplate.Child("metadata"), "spec"} {
		if short, found := strings.CutPrefix(field, string(prefix)+"."); found {
			return short
		}
	}
	return field
}

// changed names what a revision changed: all of it with values if wide, or else the
// first few. What replaces Machines comes first, so that it is never cut off.
func (r revision) changed(wide bool) string {
	const few = 3
	var fields, inPlace []string
	for _, field := range r.AlsoChanged {
		fields = append(fields, r.shortField(field))
	}
	for _, c := range r.Changes {
		field := r.shortField(c.Field)
		if wide {
			field += ": " + c.values()
		}
		if c.Effect == history.Rollout {
			fields = append(fields, field)
		} else {
			inPlace = append(inPlace, field)
		}
	}
	fields = append(fields, inPlace...)
	if !wide && len(fields) > few {
		fields = append(fields[:few], fmt.Sprintf("+%d more", len(fields)-few))
	}
	return strings.Join(fields, ", ")
}

func (c change) values() string {
	show := func(value json.RawMessage) string {
		var plain string
		if json.Unmarshal(value, &plain) == nil && plain != "" {
			return plain
		}
		return orNone(string(value))
	}
	return show(c.From) + " -> " + show(c.To)
}

func (s *session) showRevision(owner *unstructured.Unstructured, number int64, output *choice) error {
	h, err := historyOf(owner)
	if err != nil {
		return err
	}
	if err := undo.Kept(h, number); err != nil {
		return err
	}
	revisions, err := revisionsOf(owner, h)
	if err != nil {
		return err
	}
	r := revisions[number-revisions[0].Revision]
	if r.Fields, err = h.At(number); err != nil {
		return err
	}
	if output.isData() {
		return printData(s.stdout, output.value, r)
	}

	rows := [][]string{{"Time:", r.when()}, {"User:", r.who()}, {"Manager:", orNone(r.Manager)}, {"Effect:", string(r.Effect)}, {"Cause:", orNone(r.Cause)}}
	for _, c := range r.Changes {
		rows = append(rows, []string{"Changed:", c.Field + ": " + c.values()})
	}
	for _, field := range r.AlsoChanged {
		rows = append(rows, []string{"Changed:", field + " (its values are not kept)"})
	}
	say(s.stdout, "%s with revision #%d", r.object, r.Revision)
	if err := printTable(s.stdout, rows); err != nil {
		return err
	}
	fields, err := asYAML(r.Fields)
	fmt.Fprint(s.stdout, "\n", fields)
	return err
}
