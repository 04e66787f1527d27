package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/capiguard/capiguard/convergence"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/status"
)

func TestPrintedDataKeepsItsValueAndCannotControlATerminal(t *testing.T) {
	for name, value := range map[string]string{
		"plain text":                "move to batch",
		"text that YAML would type": "off",
		"two lines":                 "one\ntwo",
		"a colour":                  "\x1b[31mred",
		"an 8-bit control":          "\u009b31m",
		"a character past 16 bits":  "\U0001F680",
	} {
		for _, format := range []string{"json", "yaml"} {
			t.Run(name+" in "+format, func(t *testing.T) {
				var out strings.Builder
				require.NoError(t, printData(&out, format, map[string]string{"cause": value}))
				assert.NotRegexp(t, "[\x1b\u009b]", out.String())

				var read map[string]any
				require.NoError(t, yaml.Unmarshal([]byte(out.String()), &read), "JSON is YAML too")
				assert.Equal(t, map[string]any{"cause": value}, read)
			})
		}
	}
}

func TestACellCannotAddARowOrAColumn(t *testing.T) {
	var out strings.Builder
	require.NoError(t, printTable(&out, [][]string{{"NAME", "CAUSE"}, {"a\tb", "one\ntwo"}, {"workers", "\x1b[2J"}}))
	assert.Equal(t, `NAME      CAUSE
a\tb      one\ntwo
workers   \x1b[2J
`, out.String())
}

func blockedCluster() status.Cluster {
	blocked := status.State{Reason: convergence.Blocked, Cause: "the key is denied", Next: "mend the template"}
	pool := func(name string, ready int32, state status.State) status.Owner {
		return status.Owner{
			Kind: "MachineDeployment", Role: kinds.Workers, Short: "md/" + name,
			Counts: convergence.Counts{Desired: 2, Ready: ready, UpToDate: ready}, State: state,
		}
	}
	converged := status.State{Reason: convergence.Converged}
	blocked.Since = noon.Add(-12 * time.Minute)
	upgrade := status.Versions{Version: "v1.35.0", OldVersions: []string{"v1.34.3"}}
	whole := blocked
	whole.Cause = "md/batch: " + blocked.Cause
	return status.Cluster{Namespace: "prod", Name: "shop", Versions: upgrade, State: whole, Owners: []status.Owner{
		{
			Kind: "KubeadmControlPlane", Role: kinds.ControlPlane, Short: "kcp/cp", Revision: 4, Versions: status.Versions{Version: "v1.35.0"},
			Counts: convergence.Counts{Desired: 3, Ready: 3, UpToDate: 3}, State: converged,
		},
		pool("batch", 0, blocked), pool("web", 2, converged),
	}}
}

func TestTheFleetsTableAddsUpEachClustersPools(t *testing.T) {
	empty := status.Cluster{Namespace: "prod", State: status.State{Reason: convergence.Converged}}
	assert.Equal(t, [][]string{
		{"NAMESPACE", "CLUSTER", "CONTROL-PLANE", "WORKERS", "STATE", "SINCE", "VERSION", "CAUSE"},
		{"prod", "shop", "3/3", "2/4", "Blocked", "12m", "v1.34.3->v1.35.0", "md/batch: the key is denied"},
		{"prod", "<none>", "<none>", "<none>", "Converged", "<none>", "<none>", "<none>"},
	}, fleetTable(&status.Survey{Clusters: []status.Cluster{blockedCluster(), empty}, Time: noon}, false))
}

func TestAClustersTreeGivesACauseOnceUnderTheOwnerThatHasIt(t *testing.T) {
	var out strings.Builder
	require.NoError(t, printTree(&out, blockedCluster(), noon, true, false))
	assert.Equal(t, `NAME           DESIRED   READY   UP-TO-DATE   REVISION   STATE       VERSION
cluster/shop                                             Blocked     v1.34.3->v1.35.0
├─kcp/cp       3         3       3            4          Converged   v1.35.0
├─md/batch     2         0       0            <none>     Blocked     <none>
│   cause: the key is denied
│   since: 12m without progress
│   next:  mend the template
└─md/web       2         2       2            <none>     Converged   <none>
`, out.String())
}

var noon = time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC)

func TestARolloutShowsOldAndNewMachinesApartAndWideCutsNoCause(t *testing.T) {
	state := status.State{Reason: convergence.RollingOut, Cause: strings.Repeat("long ", 40)}
	cluster := status.Cluster{Name: "shop", State: state, Owners: []status.Owner{{
		Role: kinds.Workers, Short: "md/web", State: state, Counts: convergence.Counts{Desired: 1, Current: 2, Ready: 1, UpToDate: 1},
		Old: &convergence.Group{Current: 1, Ready: 1}, New: &convergence.Group{Current: 1},
	}}}
	var out strings.Builder
	require.NoError(t, printTree(&out, cluster, noon, false, false))
	assert.Contains(t, out.String(), "md/web   1         1 old, 0 new   1 of 2")

	survey := &status.Survey{Clusters: []status.Cluster{cluster}}
	assert.Equal(t, "0/1+1old", fleetTable(survey, false)[1][3])
	assert.NotEqual(t, state.Cause, fleetTable(survey, false)[1][7])
	assert.Equal(t, state.Cause, fleetTable(survey, true)[1][8])
}

func TestWideShowsEachImageOnce(t *testing.T) {
	cluster := blockedCluster()
	cluster.Owners[0].Image = map[string]string{"image.computeGallery.name": "ubuntu", "image.computeGallery.version": "1.35.0"}
	cluster.Owners[1].Image = map[string]string{"ami.id": "ami-1"}
	cluster.Owners[2].Image = cluster.Owners[1].Image
	assert.Equal(t, "name=ubuntu,version=1.35.0;ami-1", fleetTable(&status.Survey{Clusters: []status.Cluster{cluster}}, true)[1][7])

	var out strings.Builder
	require.NoError(t, printTree(&out, cluster, noon, true, true))
	assert.Regexp(t, `(?s)VERSION +IMAGE\n.*md/web .* ami-1\n`, out.String())
}
