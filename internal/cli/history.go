package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/memo"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/internal/timeline"
	"github.com/capiguard/capiguard/internal/undo"
)

func newHistory(s *session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history (cluster/NAME | md/NAME | kcp/NAME | clusterclass/NAME | TEMPLATE/NAME | -A)",
		Short: "List who changed what: in a whole cluster, in one object, or in the fleet",
		Example: `  kubectl capiguard history cluster/shop --since 18:00
  kubectl capiguard history md/shop-workers --revision 3
  kubectl capiguard history kubeadmconfigtemplate/shop-workers -o wide
  kubectl capiguard history -A --since=12h`,
	}
	number := cmd.Flags().Int64("revision", 0, "Show this revision whole.")
	all := cmd.Flags().BoolP("all-namespaces", "A", false, "List the revisions of every cluster.")
	since := addMoment(cmd, "since", "List only the revisions after this time. With no object, those of the namespace.")
	output := addOutput(cmd, "json", "yaml", "wide")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case *number < 0:
			return errors.New("--revision must be positive")
		case *number > 0 && (*all || !since.IsZero()):
			return errors.New("--revision goes with neither --since nor -A")
		case *all && len(args) > 0:
			return errors.New("give an object or -A, not both")
		case *all || len(args) == 0 && !since.IsZero():
			return s.listFleet(cmd.Context(), *all, since, output)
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
			return s.showRevision(object, *number, output)
		case t.kind == capi.Cluster:
			return s.listCluster(cmd.Context(), object, since, output)
		}
		revisions, err := object.Revisions()
		if errors.As(err, new(timeline.Refusal)) {
			say(s.stderr, "%v", err)
		} else if err != nil {
			return err
		}
		return s.printRevisions(revisions, nil, oneObject, since, output)
	}
	return cmd
}

// gather reads the objects of a cluster, and says which it may not.
func (s *session) gather(ctx context.Context, object *timeline.Object) (*timeline.Cluster, error) {
	cluster, err := timeline.Gather(ctx, s.client, object.Unstructured)
	if err != nil {
		return nil, err
	}
	for _, unread := range cluster.Unread {
		say(s.stderr, "Skipped %s", unread)
	}
	return cluster, nil
}

func (s *session) listCluster(ctx context.Context, object *timeline.Object, since *moment, output *choice) error {
	cluster, err := s.gather(ctx, object)
	if err != nil {
		return err
	}
	if len(cluster.Objects()) == 0 {
		say(s.stderr, "%s has no control plane or workers of a kind that has a history", object.Short())
	}
	revisions, problems := cluster.Revisions()
	for _, problem := range problems {
		say(s.stderr, "%v", problem)
	}
	return s.printRevisions(revisions, func(*timeline.Object) string { return object.GetName() }, oneCluster, since, output)
}

// listFleet lists the revisions of the namespace, or of all.
func (s *session) listFleet(ctx context.Context, all bool, since *moment, output *choice) error {
	if err := s.connect(); err != nil {
		return err
	}
	namespace := s.namespace
	if all {
		namespace = metav1.NamespaceAll
	}
	found, err := timeline.GatherFleet(ctx, memo.Client(s.client), namespace)
	if err != nil {
		return err
	}
	for _, unread := range found.Unread {
		say(s.stderr, "Skipped %s", unread)
	}
	if found.WithoutHistory > 0 {
		say(s.stderr, "Skipped %s with no history; history cluster/NAME names them", text.Count(found.WithoutHistory, "object"))
	}
	return s.printRevisions(found.Revisions, found.ClusterOf, manyClusters, since, output)
}

// printRevisions takes a nil clusterOf for the revisions of one object.
func (s *session) printRevisions(revisions []*timeline.Revision, clusterOf func(*timeline.Object) string, of breadth, since *moment, output *choice) error {
	shown := []revision{}
	for _, r := range revisions {
		if !since.IsZero() && !r.IsSince(since.Time) {
			continue
		}
		var cluster string
		if clusterOf != nil {
			cluster = clusterOf(r.Object)
		}
		shown = append(shown, revisionOf(r, cluster))
	}
	if !since.IsZero() {
		say(s.stderr, "%s since %s", text.Count(len(shown), "revision"), since.understood())
	}
	if output.isData() {
		return printData(s.stdout, output.value, map[string][]revision{"revisions": shown})
	}
	if len(shown) == 0 {
		return nil
	}
	return printTable(s.stdout, revisionTable(shown, of, output.value == "wide"))
}

// requireHistory says why an object has no revisions of its own to pick from.
func requireHistory(object *timeline.Object) error {
	if object.GroupVersionKind() == capi.Cluster && object.Kind().Content.Path.In(object.Object) == nil {
		return fmt.Errorf("%s has no topology, and so no revision numbers of its own: give a time, or name one of its objects", object.Short())
	}
	return object.Err
}

func (s *session) showRevision(object *timeline.Object, number int64, output *choice) error {
	if err := requireHistory(object); err != nil {
		return err
	}
	revisions, err := object.Revisions()
	if err := cmp.Or(err, undo.Kept(object.History, number)); err != nil {
		return err
	}
	r := revisionOf(revisions[number-revisions[0].Revision], "")
	fields, err := object.FieldsAt(number, true)
	if err != nil {
		return err
	}
	r.Fields = masked(nil, fields)
	if output.isData() {
		return printData(s.stdout, output.value, r)
	}

	rows := [][]string{{"Time:", r.when()}, {"User:", r.who()}, {"Manager:", orNone(r.Manager)}, {"Effect:", string(r.Effect)}, {"Cause:", orNone(r.Cause)}}
	for _, c := range r.Changes {
		rows = append(rows, []string{"Changed:", c.Field + ": " + c.values(math.MaxInt)})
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
