package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/status"
	"github.com/capiguard/capiguard/internal/text"
)

func (s *session) printSurvey(latest *status.Survey, scope status.Scope) error {
	s.warnOfUnseen(latest)
	switch {
	case s.wantsData():
		return printData(s.stdout, s.output, latest)
	case len(latest.Clusters) == 0:
		say(s.stderr, "No clusters found in %s.", cmp.Or(scope.Namespace, "any namespace"))
		return nil
	case scope.Name == "":
		return printTable(s.stdout, fleetTable(latest, s.output == "wide"))
	default:
		return printTree(s.stdout, latest.Clusters[0], latest.Time, scope.Kind == capi.Cluster, s.output == "wide")
	}
}

func fleetTable(latest *status.Survey, wide bool) [][]string {
	const maxCause = 100
	heading := withImage(wide, "IMAGES", "NAMESPACE", "CLUSTER", "CONTROL-PLANE", "WORKERS", "STATE", "SINCE", "VERSION")
	// The cause stays last, since it alone has spaces.
	rows := [][]string{append(heading, "CAUSE")}
	for _, cluster := range latest.Clusters {
		cause := cluster.Cause
		if !wide {
			cause = text.Clip(cause, maxCause)
		}
		row := withImage(wide, imagesOf(cluster.Owners...),
			cluster.Namespace, orNone(cluster.Name), ratio(cluster, kinds.ControlPlane), ratio(cluster, kinds.Workers),
			string(cluster.Reason), orNone(sinceProgress(cluster.State, latest.Time)), orNone(cluster.VersionSummary()))
		rows = append(rows, append(row, orNone(cause)))
	}
	return rows
}

// withImage is a row that ends in an image if it is wide.
func withImage(wide bool, image string, cells ...string) []string {
	if wide {
		return append(cells, image)
	}
	return cells
}

// imagesOf has each image of some owners once. An image that takes several fields has their names.
func imagesOf(owners ...status.Owner) string {
	var images []string
	for _, owner := range owners {
		var parts []string
		for _, field := range slices.Sorted(maps.Keys(owner.Image)) {
			part := owner.Image[field]
			if len(owner.Image) > 1 {
				part = field[strings.LastIndex(field, ".")+1:] + "=" + part
			}
			parts = append(parts, part)
		}
		if image := strings.Join(parts, ","); image != "" && !slices.Contains(images, image) {
			images = append(images, image)
		}
	}
	return orNone(strings.Join(images, ";"))
}

// ratio is ready against desired. The old Machines of a rollout are counted apart, and those beyond the desired ones not at all.
func ratio(cluster status.Cluster, role kinds.Role) string {
	var ready, desired, old int32
	owners := slices.DeleteFunc(slices.Clone(cluster.Owners), func(owner status.Owner) bool { return owner.Role != role })
	for _, owner := range owners {
		if owner.Old != nil {
			owner.Ready, old = owner.New.Ready, old+owner.Old.Current
		}
		ready, desired = ready+min(owner.Ready, owner.Desired), desired+owner.Desired
	}
	switch {
	case len(owners) == 0:
		return "<none>"
	case old > 0:
		return fmt.Sprintf("%d/%d+%dold", ready, desired, old)
	default:
		return fmt.Sprintf("%d/%d", ready, desired)
	}
}

// sinceProgress is "" for a state that is Converged.
func sinceProgress(state status.State, now time.Time) string {
	if state.Since.IsZero() {
		return ""
	}
	return duration.HumanDuration(max(now.Sub(state.Since), 0))
}

// printTree prints a cluster's owners, under the cluster itself if rooted.
func printTree(w io.Writer, cluster status.Cluster, now time.Time, rooted, wide bool) error {
	rows := [][]string{withImage(wide, "IMAGE", "NAME", "DESIRED", "READY", "UP-TO-DATE", "REVISION", "STATE", "VERSION")}
	// notes go under the row of the same index, outside the columns.
	notes := map[int][]string{}
	note := func(indent, label, words string) { notes[len(rows)-1] = append(notes[len(rows)-1], indent+label+words) }
	explain := func(indent string, state status.State) {
		note(indent, "cause: ", state.Cause)
		if state.Reason != convergence.Unchecked {
			note(indent, "since: ", cmp.Or(sinceProgress(state, now), "an unknown time")+" without progress")
		}
		note(indent, "next:  ", state.Next)
	}
	if rooted {
		rows = append(rows, []string{"cluster/" + cluster.Name, "", "", "", "", string(cluster.Reason), orNone(cluster.VersionSummary())})
		if hasOwnCause(cluster) {
			explain("│ ", cluster.State)
		}
	}
	for i, owner := range cluster.Owners {
		branch, indent := "", "  "
		if rooted && i == len(cluster.Owners)-1 {
			branch, indent = "└─", "    "
		} else if rooted {
			branch, indent = "├─", "│   "
		}
		revision, ready, upToDate := "<none>", fmt.Sprint(owner.Ready), fmt.Sprint(owner.UpToDate)
		if owner.Revision > 0 {
			revision = fmt.Sprint(owner.Revision)
		}
		if owner.Old != nil {
			ready = fmt.Sprintf("%d old, %d new", owner.Old.Ready, owner.New.Ready)
			upToDate = fmt.Sprintf("%d of %d", owner.UpToDate, owner.Current)
		}
		rows = append(rows, withImage(wide, imagesOf(owner),
			branch+owner.Short, fmt.Sprint(owner.Desired), ready, upToDate, revision, string(owner.Reason), orNone(owner.VersionSummary())))
		if owner.Cause != "" {
			explain(indent, owner.State)
		}
		for _, words := range owner.Notes {
			note(indent, "note:  ", words)
		}
	}

	var table strings.Builder
	if err := printTable(&table, rows); err != nil {
		return err
	}
	for i, line := range strings.Split(strings.TrimSuffix(table.String(), "\n"), "\n") {
		for _, line := range append([]string{line}, notes[i]...) {
			say(w, "%s", line)
		}
	}
	return nil
}
