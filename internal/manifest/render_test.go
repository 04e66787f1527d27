package manifest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func rendering(commands ...string) Sources {
	return Sources{Renderers: commands, RenderTimeout: time.Minute}
}

func TestARendererRunsOnBothSidesAndLeavesTheRepositoryAsItWas(t *testing.T) {
	onBranch(t, map[string]string{"fleet/all.txt": plain, "fleet/render": "#!/bin/sh\ncat $(dirname $0)/all.txt"})
	require.NoError(t, os.Chmod("fleet/render", 0o700))
	runGit(t, addAll, commit, "branch --force main")
	write(t, map[string]string{"fleet/all.txt": template, "staged.txt": "a"})
	runGit(t, "add staged.txt")
	root, scratch := workingDirectory(t), t.TempDir()
	state := func() string {
		return runGit(t, "status --porcelain") + runGit(t, "worktree list") + runGit(t, "for-each-ref")
	}
	before := state()
	t.Chdir("fleet")
	t.Setenv("TMPDIR", scratch)
	t.Setenv("CHART", filepath.Join(root, "fleet"))
	t.Setenv("PATH", filepath.Join(root, "fleet")+string(filepath.ListSeparator)+os.Getenv("PATH"))
	t.Setenv("GIT_INDEX_FILE", filepath.Join(root, ".git", "index")) // As in a hook.

	for _, command := range []string{"./render", "render", `cat "$CHART/all.txt"`, `cat "$(git rev-parse --show-toplevel)/fleet/all.txt"`} {
		in := readBase(t, rendering(command))
		assert.Equal(t, []string{"MachineTemplate <render>"}, places(in), command)
		assert.Equal(t, []string{"MachineTemplate <render>", "Pool <render>"}, places(in.Base), command)
		assert.Empty(t, in.Unrendered, "a renderer vouches for the files")
	}
	t.Chdir(root)
	assert.Equal(t, before, state())
	left, _ := os.ReadDir(scratch)
	assert.Empty(t, left)
}

func TestTheBaseFindsADownloadedToolButNoRendererThatTheChangeAdds(t *testing.T) {
	onBranch(t, map[string]string{"all.txt": pool, "bin/.gitkeep": ""})
	write(t, map[string]string{"bin/tool": "#!/bin/sh\ncat all.txt"})
	require.NoError(t, os.Chmod("bin/tool", 0o700))
	t.Setenv("PATH", filepath.Join(workingDirectory(t), "bin")+string(filepath.ListSeparator)+os.Getenv("PATH"))
	sources := rendering("tool")
	assert.Equal(t, []string{"Pool <render>"}, places(readBase(t, sources).Base))

	runGit(t, addAll)
	sources.BaseRevision = "main"
	_, err := Read(sources)
	assert.ErrorContains(t, err, "the change was rendered, but not its base")
}

func workingDirectory(t *testing.T) string {
	path, err := disk{}.RealPath(".")
	require.NoError(t, err)
	return path
}

func TestTheCheckoutOfABaseHasItsSubmodules(t *testing.T) {
	onBranch(t, map[string]string{"all.txt": pool})
	charts := workingDirectory(t)
	onBranch(t, nil)
	runGit(t, "submodule add "+charts+" charts", commit, "branch --force main")
	write(t, map[string]string{"charts/all.txt": template})

	assert.Equal(t, []string{"Pool <render>"}, places(readBase(t, rendering("cat charts/all.txt")).Base))
}

func TestARendererThatGivesNoWholeOutputIsAnError(t *testing.T) {
	onBranch(t, map[string]string{"old.txt": plain})
	write(t, map[string]string{"new.txt": plain})
	link := filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Symlink(workingDirectory(t), link))
	for command, words := range map[string]string{
		"cat " + link + "/*.txt":                                 "link/ by its absolute path",
		"echo no such chart >&2; exit 4":                         "--render 2 failed: exit status 4\n  no such chart",
		"for f in gone.txt old.txt; do cat $f; done":             "--render 2 failed: exit status 1\n  cat: gone.txt",
		"echo https://ops:hunter2hunter2@example.com >&2; false": "[redacted]",
		"yes":                    "--render 2 was stopped: the input is larger than the limit of 64 MiB",
		"tail -f old.txt & true": "ended before the programs that it started",
		"cat new.txt | cat":      "the change was rendered, but not its base",
		"cat new.txt":            "the change was rendered, but not its base",
		"cat " + filepath.Join(workingDirectory(t), "old.txt"): "old.txt by its absolute path",
	} {
		sources := rendering("true", command)
		sources.BaseRevision = "main"
		_, err := Read(sources)
		require.ErrorContains(t, err, words, command)
	}

	_, err := Read(rendering(`printf '%s\n' '-----BEGIN PRIVATE KEY-----' bm90LWEta2V5 '-----END PRIVATE KEY-----' >&2; false`))
	assert.NotContains(t, err.Error(), "bm90LWEta2V5")

	_, err = Read(Sources{Renderers: []string{"tail -f old.txt | cat"}, RenderTimeout: 50 * time.Millisecond})
	assert.ErrorContains(t, err, "it did not end within 50ms, which --render-timeout sets")
}

func TestOutputForTheBaseThatCannotBeReadIsAProblem(t *testing.T) {
	onBranch(t, map[string]string{"all.txt": "kind: [", "old.yaml": "kind: ["})
	write(t, map[string]string{"all.txt": plain})
	rendered := rendering("cat all.txt")
	rendered.BaseRevision = "main"

	for _, sources := range []Sources{rendered, {Paths: []string{"all.txt"}, BaseFiles: []string{"old.yaml"}}} {
		in, err := Read(sources)
		require.NoError(t, err)
		require.Len(t, in.Problems, 1)
		assert.Contains(t, in.Problems[0].Message, "in the base: broken YAML")
	}
}

func TestOnlyOutputPointsAtHelmsTemplate(t *testing.T) {
	printed := "---\n# Source: shop/templates/machine.yaml\n" + template + "---\n" + pool
	inFolder(t, map[string]string{"all.yaml": crlf(printed)})
	want := []string{"MachineTemplate shop/templates/machine.yaml", "Pool "}
	for name, sources := range map[string]Sources{
		"<stdin>":  {Paths: []string{"-"}, Stdin: strings.NewReader(printed)},
		"<render>": rendering("cat all.yaml"),
		"all.yaml": {Paths: []string{"all.yaml"}, BaseFiles: []string{os.DevNull}},
	} {
		in, err := Read(sources)
		require.NoError(t, err)
		assert.Equal(t, []string{want[0], want[1] + name}, places(in))
	}

	committed, err := Read(Sources{Paths: []string{"all.yaml"}})
	require.NoError(t, err)
	assert.Equal(t, "MachineTemplate all.yaml", places(committed)[0])
}

func TestHelmsTemplateIsTheOneTrackedFileThatEndsThatWay(t *testing.T) {
	onBranch(t, map[string]string{
		"charts/shop/templates/a.yaml": "", "charts/workshop/templates/a.yaml": "",
		"charts/shop/templates/b.yaml": "", "old/shop/templates/b.yaml": "",
		"ci/all.txt": "---\n# Source: shop/templates/a.yaml\n" + template + "---\n# Source: shop/templates/b.yaml\n" + pool,
	})
	t.Chdir("ci")
	in, err := Read(rendering("cat all.txt"))
	require.NoError(t, err)
	assert.Equal(t, "../charts/shop/templates/a.yaml (built)", in.Documents[0].Location().String())
	assert.Equal(t, "shop/templates/b.yaml (built)", in.Documents[1].Location().String())
}
