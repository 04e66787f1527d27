package manifest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func runGit(t *testing.T, commands ...string) (output string) {
	t.Helper()
	for _, command := range commands {
		settings := "-c user.name=test -c user.email=test@example.com -c protocol.file.allow=always "
		printed, err := exec.Command("git", strings.Fields(settings+command)...).CombinedOutput()
		require.NoError(t, err, "git %s: %s", command, printed)
		output = string(printed)
	}
	return output
}

const addAll, commit = "add --all", "commit --allow-empty -m change"

// onBranch makes the working directory a repository whose main has files, and checks out another branch.
func onBranch(t *testing.T, files map[string]string) {
	t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	inFolder(t, files)
	runGit(t, "init -b main", addAll, commit, "checkout -b change")
}

// places are the kinds of the documents, each with its file.
func places(in *Input) (found []string) {
	for _, d := range in.Documents {
		found = append(found, d.Object.GetKind()+" "+d.Location().File)
	}
	return found
}

func readBase(t *testing.T, sources Sources) *Input {
	t.Helper()
	sources.BaseRevision = "main"
	in, err := Read(sources)
	require.NoError(t, err)
	require.Empty(t, in.Problems)
	return in
}

func TestTheBaseIsTheMergeBaseAndLeavesTheRepositoryAlone(t *testing.T) {
	onBranch(t, map[string]string{"fleet/a.yaml": pool, "fleet/é u/b.yaml": template, "fleet/values.yaml": "a: 1",
		".gitattributes": "*.yaml export-ignore"})
	runGit(t, "checkout main", "rm fleet/a.yaml", commit, "checkout change", "mv fleet/a.yaml fleet/moved.yaml", commit)
	write(t, map[string]string{"fleet/untracked.yaml": template})
	status := runGit(t, "status --porcelain")
	index, err := os.ReadFile(".git/index")
	require.NoError(t, err)

	in := readBase(t, Sources{Paths: []string{"fleet"}, Recursive: true})
	assert.Equal(t, []string{"Pool fleet/moved.yaml", "MachineTemplate fleet/untracked.yaml", "MachineTemplate fleet/é u/b.yaml"}, places(in))
	assert.Equal(t, []string{"Pool fleet/a.yaml", "MachineTemplate fleet/é u/b.yaml"}, places(in.Base))
	assert.Empty(t, in.Base.Problems)
	assert.Equal(t, "fleet/a.yaml (at "+runGit(t, "rev-parse HEAD~")[:7]+"):1", in.Base.Documents[0].Location().String())

	indexAfter, err := os.ReadFile(".git/index")
	require.NoError(t, err)
	assert.Equal(t, index, indexAfter)
	assert.Equal(t, status, runGit(t, "status --porcelain"))
}

func TestASourceMayBeNewOrGoneButNotBoth(t *testing.T) {
	onBranch(t, map[string]string{"gone.yaml": pool, "old/kustomization.yaml": "resources: [a.yaml]", "old/a.yaml": template,
		"new/a.yaml": template})
	runGit(t, "rm -r gone.yaml old")
	write(t, map[string]string{"new.yaml": pool, "new/kustomization.yaml": "resources: [a.yaml]"})

	in := readBase(t, Sources{Paths: []string{"gone.yaml", "new.yaml"}, Kustomizations: []string{"old", "new"}})
	assert.Equal(t, []string{"Pool new.yaml", "MachineTemplate new/a.yaml"}, places(in))
	assert.Equal(t, []string{"Pool gone.yaml", "MachineTemplate old/a.yaml"}, places(in.Base))
	assert.Empty(t, in.Base.Problems)

	_, err := Read(Sources{Paths: []string{"misspelt.yaml"}, BaseRevision: "main"})
	assert.ErrorIs(t, err, os.ErrNotExist)
}

func TestTheBaseIsReadFromASubfolderThroughLinksAndSubmodules(t *testing.T) {
	onBranch(t, map[string]string{"kustomization.yaml": "resources: [pool.yaml]", "pool.yaml": pool})
	shared, err := os.Getwd()
	require.NoError(t, err)
	onBranch(t, map[string]string{"envs/prod/kustomization.yaml": "resources: [../../linked]", "envs/t.txt": template})
	require.NoError(t, os.Symlink("shared", "linked"))
	require.NoError(t, os.Symlink("t.txt", "envs/t.yaml"))
	runGit(t, "submodule add "+shared+" shared", addAll, commit, "branch -f main")
	write(t, map[string]string{"shared/pool.yaml": strings.Replace(pool, "80", "90", 1)})
	absolute, err := filepath.Abs("envs")
	require.NoError(t, err)
	t.Chdir("envs/prod")

	in := readBase(t, Sources{Paths: []string{"..", absolute}, Kustomizations: []string{"."}})
	require.Empty(t, in.Base.Problems)
	want := []string{"MachineTemplate ../t.yaml", "MachineTemplate " + absolute + "/t.yaml", "Pool ../../shared/pool.yaml"}
	require.Equal(t, want, places(in))
	require.Equal(t, want, places(in.Base))
	for input, size := range map[*Input]string{in: "90", in.Base: "80"} {
		at, _ := input.Documents[2].Locate("spec", "disks", "0", "size")
		assert.Equal(t, "- size: "+size, at.Text)
	}
}

func TestABrokenBaseDoesNotStopItsRepair(t *testing.T) {
	onBranch(t, map[string]string{"a.yaml": template + "---\na: b: c\n", "k/kustomization.yaml": "resources: [absent.yaml]"})
	write(t, map[string]string{"a.yaml": plain, "k/absent.yaml": pool})
	base := readBase(t, Sources{Paths: []string{"a.yaml"}, Kustomizations: []string{"k"}}).Base
	assert.Equal(t, []string{"MachineTemplate a.yaml"}, places(base))
	require.Len(t, base.Problems, 2)
	assert.Contains(t, base.Problems[0].Message, "absent.yaml")
	assert.Contains(t, base.Problems[1].Message, "broken YAML")
}

func TestABaseThatCannotBeHadIsAClearError(t *testing.T) {
	clone := func(options string) func(*testing.T) {
		return func(t *testing.T) {
			here, err := os.Getwd()
			require.NoError(t, err)
			runGit(t, commit, "checkout main", commit+"-on-main", "checkout change", "clone "+options+" file://"+here+" clone")
			t.Chdir("clone")
		}
	}
	for name, test := range map[string]struct {
		prepare               func(*testing.T)
		revision, path, words string
	}{
		"an unknown revision":       {nil, "nope", "a.yaml", "--base nope: the repository has no such revision"},
		"a revision like an option": {nil, "--all", "a.yaml", "no such revision"},
		"a branch of the remote":    {clone(""), "main", "a.yaml", "did you mean origin/main?"},
		"a clone of one branch":     {clone("--depth=1"), "origin/main", "a.yaml", "no such revision. This clone is shallow"},
		"a shallow clone of both": {
			clone("--depth=1 --no-single-branch"), "origin/main", "a.yaml", "no commit in common with HEAD. This clone is shallow",
		},
		"standard input": {nil, "main", "-", "standard input and pipes have no earlier version"},
		"a path outside": {nil, "main", "..", ".. is outside the working directory's repository"},
		"no git program": {func(t *testing.T) { t.Setenv("PATH", "") }, "main", "a.yaml", "the git program is not on the PATH"},
		"no repository": {func(t *testing.T) {
			t.Setenv("GIT_DIR", "absent")
		}, "main", "a.yaml", "not in a Git work tree"},
	} {
		t.Run(name, func(t *testing.T) {
			onBranch(t, map[string]string{"a.yaml": pool})
			if test.prepare != nil {
				test.prepare(t)
			}
			_, err := Read(Sources{Paths: []string{test.path}, BaseRevision: test.revision})
			assert.ErrorContains(t, err, test.words)
		})
	}
}
