package integration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestKubectlCompletesNamesRevisionsAndFlagValues(t *testing.T) {
	long(t)
	s := parallel(t)
	s.given(append(shop().only(cluster, kcp, md), copyOf(md, "batch")))
	s.edit(md, both(because("to batch\n:0\t\x1b[31m"), tier("batch"))).allowed()
	links := t.TempDir()
	bin := filepath.Dir(env.Kubectl())
	require.NoError(t, os.Symlink(filepath.Join(bin, "kubectl-capiguard"), filepath.Join(links, "kubectl_complete-capiguard")))

	// The last line is cobra's directive: 4 is no file names, 6 also no space, 36 also keep the order.
	const revisions = "2\tInPlace: to batch :0 \\x1b[31m\n1\tInitial\n:36\n"
	for line, want := range map[string]string{
		"history ":                     "md/\tMachineDeployment\nkcp/\tKubeadmControlPlane\ncluster/\tCluster\nclusterclass/\tClusterClass\n:6\n",
		"history md/":                  "md/batch\nmd/shop-workers\n:4\n",
		"check machinedeployments/sh":  "machinedeployments/shop-workers\n:4\n",
		"status cluster/":              "cluster/shop\n:4\n",
		"undo kcp ":                    "shop-cp\n:4\n",
		"diff md/shop-workers ":        revisions,
		"diff md shop-workers 1 ":      revisions,
		"diff md/missing ":             ":4\n",
		"history md/batch --revision ": "1\tInitial\n:36\n",
		"undo md/batch --to-revision=": "1\tInitial\n:36\n",
		"doctor -n capiguard-sy":       "capiguard-system\n:4\n",
		"history --as nobody md/":      ":4\n",
	} {
		command, rest, _ := strings.Cut(line, " ")
		cmd := s.command(env.Kubectl(), append([]string{"__complete", "capiguard", command, "-n", s.ns}, strings.Split(rest, " ")...)...)
		cmd.Env = append(cmd.Env, "PATH="+bin+string(os.PathListSeparator)+links)
		assert.Equal(t, want, s.run(cmd).exits(0).stdout, line)
	}
}

func TestBothProgramsPrintTheirVersion(t *testing.T) {
	s := parallel(t)
	plugin := s.plugin("--version").exits(0).stdout
	require.Regexp(t, `^kubectl capiguard version (v\d\S+|\(devel\))\n$`, plugin)
	assert.Equal(t, plugin, s.plugin("version").exits(0).stdout)
	assert.Equal(t, strings.Replace(plugin, "kubectl capiguard", "webhook", 1), s.run(s.command(env.Server.Path, "--version")).exits(0).stdout)
}
