package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/cli/status"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/text"
)

func (s *session) printSurvey(latest *status.Survey, scope status.Scope, output *choice) error {
	switch {
	case output.isData():
		return printData(s.stdout, output.value, latest)
	case len(latest.Clusters) == 0:
		say(s.stderr, "No clusters found in %s.", cmp.Or(scope.Namespace, "any namespace"))
		return nil
	case scope.Name == "":
		return printTable(s.stdout, fleetTable(latest))
	default:
		return printTree(s.stdout, latest.Clusters[0], scope.Kind == capi.Cluster)
	}
}

func fleetTable(latest *status.Survey) [][]string {
	rows := [][]string{{"NAMESPACE", "CLUSTER", "CONTROL-PLANE", "WORKERS", "STATE", "CAUSE"}}
	for _, cluster := range latest.Clusters {
		ratio := func(role kinds.Role) string {
			var ready, desired int32
			counted := "<none>"
			for _, owner := range cluster.Owners {
				if owner.Role == role {
					ready, desired = ready+owner.Ready, desired+owner.Desired
					counted = fmt.Sprintf("%d/%d", ready, desired)
				}
			}
			return counted
		}
		rows = append(rows, []string{cluster.Namespace, orNone(cluster.Name), ratio(kinds.ControlPlane), ratio(kinds.Workers), string(cluster.Reason), orNone(text.Clip(cluster.Cause, 100))})
	}
	return rows
}

// printTree prints a cluster's owners, under the cluster itself if rooted.
func printTree(w io.Writer, cluster status.Cluster, rooted bool) error {
	rows := [][]string{{"NAME", "DESIRED", "READY", "UP-TO-DATE", "REVISION", "STATE"}}
	// notes go under the row of the same index, outside the columns.
	notes := [][]string{nil}
	explain := func(indent string, state status.State) []string {
		if state.Cause == "" {
			return nil
		}
		return []string{indent + "cause: " + state.Cause, indent + "next:  " + state.Next}
	}
	if rooted {
		rows, notes = append(rows, []string{"cluster/" + cluster.Name, "", "", "", "", string(cluster.Reason)}), append(notes, explain("│ ", cluster.State))
	}
	for i, owner := range cluster.Owners {
		branch, indent := "", "  "
		if rooted {
			if branch, indent = "├─", "│   "; i == len(cluster.Owners)-1 {
				branch, indent = "└─", "    "
			}
			if strings.HasPrefix(cluster.Cause, owner.Short+": ") {
				notes[1] = nil // The cluster's cause is one of its owners'.
			}
		}
		revision := "<none>"
		if owner.Revision > 0 {
			revision = fmt.Sprint(owner.Revision)
		}
		rows = append(rows, []string{branch + owner.Short, fmt.Sprint(owner.Desired), fmt.Sprint(owner.Ready), fmt.Sprint(owner.UpToDate), revision, string(owner.Reason)})
		notes = append(notes, explain(indent, owner.State))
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
