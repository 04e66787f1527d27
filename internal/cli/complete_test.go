package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCompletionThatNeedsNoCluster(t *testing.T) {
	const owners = "md/\tMachineDeployment\nkcp/\tKubeadmControlPlane\n"
	// The last line is cobra's directive: 4 is no file names, 6 also no space, 8 these extensions, 16 folders, 0 any file.
	for line, want := range map[string]string{
		"history ":                       owners + "cluster/\tCluster\nclusterclass/\tClusterClass\n:6\n",
		"undo k":                         "kcp/\tKubeadmControlPlane\n:6\n",
		"undo c":                         "cluster/\tCluster\nclusterclass/\tClusterClass\n:6\n",
		"undo machine/":                  ":4\n",
		"history md/a ":                  ":4\n",
		"diff md/a 1 2 ":                 ":4\n",
		"history --revision ":            ":4\n",
		"history md/a -o ":               "json\nyaml\nwide\n:4\n",
		"undo md/a --dry-run=":           "none\nclient\nserver\n:4\n",
		"check -f ":                      "yaml\nyml\njson\n:8\n",
		"check -k ":                      ":16\n",
		"doctor --kubeconfig ":           ":0\n",
		"doctor --context ":              "prod\nstaging\n:4\n",
		"doctor --context st":            "staging\n:4\n",
		"doctor --cluster ":              "management\n:4\n",
		"doctor --user ":                 "admin\n:4\n",
		"history --context missing kcp/": ":4\n",
	} {
		t.Run(line, func(t *testing.T) {
			got := runOffline(t, Args(append([]string{"/usr/bin/kubectl_complete-capiguard"}, strings.Split(line, " ")...))...)
			assert.Zero(t, got.code)
			assert.Equal(t, want, got.stdout)
		})
	}
}

func TestUnderItsOwnNameThePluginDoesNotComplete(t *testing.T) {
	assert.Equal(t, []string{"status", "-A"}, Args([]string{"/usr/bin/kubectl-capiguard", "status", "-A"}))
}
