package integration

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/capiguard/capiguard/test/released"
)

// releasedTree has the released source, with its two programs built into its bin.
var releasedTree = sync.OnceValues(func() (string, error) {
	dir := filepath.Join(env.Root, "bin", ".lab", "released")
	if err := released.Unpack(context.Background(), env.Root, dir); err != nil {
		return "", err
	}
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", "bin/", "./cmd/...")
	build.Dir = dir
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the release: %w\n%s", err, out)
	}
	return dir, nil
})

func TestTheReleasedServerAndPluginWorkBesideTheseOnTheSameObjects(t *testing.T) {
	long(t)
	s, bin := alone(t), filepath.Join(must(releasedTree()), "bin")
	servers := []string{env.Server.Path, filepath.Join(bin, "webhook")}
	serve := func(path string) {
		s.stopServer()
		env.Server.Path = path
		require.NoError(t, env.Server.Start(context.Background()))
	}
	t.Cleanup(func() { serve(servers[0]) })
	oldPlugin := func(line string) run {
		return s.run(s.command(filepath.Join(bin, "kubectl-capiguard"), append(strings.Fields(line), "--namespace", s.ns)...))
	}
	s.given(shop().with(cluster, pausedCluster).with(kcp, `spec: {kubeadmConfigSpec: `+apiServerFlag("1")+`}`).templatesFirst())

	for revision := 2; revision <= 5; revision++ {
		serve(servers[(revision+1)%2])
		s.edit(md, tier(fmt.Sprint("t", revision))).allowed()
		s.edit(kcp, `spec: {kubeadmConfigSpec: `+apiServerFlag(fmt.Sprint(revision))+`, machineTemplate: {metadata: {labels: {turn: t`+fmt.Sprint(revision)+`}}}}`).allowed()
	}
	assert.Equal(t, []string{"5 InPlace", "4 InPlace", "3 InPlace", "2 InPlace", "1 Initial"}, s.revisions(md))
	assert.Equal(t, []string{"5 Rollout", "4 Rollout", "3 Rollout", "2 Rollout", "1 Initial"}, s.revisions(kcp))
	const common = "revisions.#.{revision,time,user,effect,alsoChanged,first:changes.0}"
	for _, object := range []string{"md/shop-workers", "kcp/shop-cp"} {
		line := "history -o json " + object
		assert.JSONEq(t, gjson.Get(oldPlugin(line).exits(0).stdout, common).Raw, gjson.Get(s.plugin(line).exits(0).stdout, common).Raw, object)
	}
	for revision := 1; revision <= 5; revision++ {
		shown := s.plugin(fmt.Sprint("history kcp/shop-cp -o json --revision ", revision)).exits(0).stdout
		assert.Equal(t, fmt.Sprint(revision), gjson.Get(shown, "fields.spec.kubeadmConfigSpec.clusterConfiguration.apiServer.extraArgs.0.value").Str)
	}

	oldPlugin("undo md/shop-workers --to-revision=2").exits(0)
	assert.Equal(t, "t2", tierOf(s.get(md)))
	serve(servers[1])
	s.plugin("undo kcp/shop-cp --to-revision=2").exits(0)
	oldPlugin("history kcp/shop-cp").exits(0, "undo kcp/shop-cp from revision 5 to 2")
	assert.Contains(t, s.specs()["kcp/shop-cp"], `"value":"2"`)
}
