package manifest

import (
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const shopCluster = "apiVersion: cluster.x-k8s.io/v1beta2\nkind: Cluster\nmetadata: {name: shop}\nspec: {paused: false}\n"

// unrenderedIn describes each file that was not rendered.
func unrenderedIn(in *Input) string {
	tools := map[Tool]string{NoTool: " plain", Helm: " helm", Kustomize: " -k "}
	var found []string
	for _, file := range in.Unrendered {
		words := file.File + tools[file.Tool] + file.Kustomization
		if file.Outside {
			words += " outside"
		}
		if file.Commit != "" {
			words += " deleted"
		}
		found = append(found, words)
	}
	return strings.Join(found, ", ")
}

func TestAChangedFileThatGaveNoObjectsIsNamed(t *testing.T) {
	type files = map[string]string
	edited := strings.Replace(shopCluster, "false", "true", 1)
	chart := func(folder, template string) files {
		return files{
			folder + "/Chart.yaml": "apiVersion: v2", folder + "/values.yaml": "a: 1", folder + "/templates/a.yaml": template + "# {{ . }}",
		}
	}
	kustomization := func(text string) files { return files{"f/kustomization.yaml": "resources: [shop.yaml]\n" + text} }
	built := Sources{Kustomizations: []string{"f"}}
	for name, test := range map[string]struct {
		// before is laid over f/shop.yaml, and edits over that. An empty edit deletes the file, and a new file is committed unless untracked.
		before, edits files
		untracked     bool
		sources       Sources
		want          string
	}{
		"a manifest was read":     {edits: files{"f/shop.yaml": edited}},
		"so was one that is gone": {edits: files{"f/shop.yaml": ""}},
		"values change": {
			before: files{"f/values.yaml": "a: 1"}, edits: files{"f/values.yaml": "a: 2"}, want: "f/values.yaml helm",
		},
		"values go": {
			before: files{"f/values.yaml": "a: 1"}, edits: files{"f/values.yaml": ""}, want: "f/values.yaml helm deleted",
		},
		"values come":                   {edits: files{"f/b/prod.yaml": "a: 1"}, untracked: true, want: "f/b/prod.yaml"},
		"only their comments change":    {before: files{"f/values.yaml": "a: 1"}, edits: files{"f/values.yaml": "# Why\r\na:  1"}},
		"they only look like an object": {edits: files{"f/values.yaml": "{apiVersion: v1, kind: Settings}"}, want: "f/values.yaml helm"},
		"a manifest turns into values":  {edits: files{"f/shop.yaml": "a: 1"}, want: "f/shop.yaml plain"},
		"a broken manifest goes":        {before: files{"f/b.yaml": "a: b: c"}, edits: files{"f/b.yaml": ""}, want: "f/b.yaml deleted"},
		"a chart changes": {
			before: chart("f/c", pool), want: "f/c/Chart.yaml helm, f/c/templates/_a.tpl helm, f/c/templates/a.yaml helm",
			edits: files{
				"f/c/Chart.yaml": "apiVersion: v1", "f/c/templates/a.yaml": "{{ . }}", "f/c/templates/_a.tpl": "a", "f/c/templates/NOTES.txt": "a",
			},
		},
		"other sources change": {
			edits: files{"f/.env": "A=1", "f/a.cue": "a", "f/a.jsonnet": "a", "f/make.sh": "a"}, want: "f/.env, f/a.cue, f/a.jsonnet, f/make.sh",
		},
		"prose and settings change": {
			edits: files{"f/README.md": shopCluster, "f/OWNERS": "a", "f/.github/a.yaml": "a: 1", "f/.gitignore": "a"},
		},
		"a job leaves its own files": {edits: files{"f/kubeconfig": "a: 1", "f/report.xml": "<a/>"}, untracked: true},
		"the file is excluded": {
			edits: files{"f/b/values.yaml": "a: b: c", "f/a.sh": "a"}, sources: Sources{Exclude: []string{"f/b", "*.sh"}},
		},

		"a kustomization is not built": {
			before: kustomization(""), edits: files{"f/kustomization.yaml": "resources: []"}, want: "f/kustomization.yaml -k f",
		},
		"it is built": {before: kustomization(""), edits: kustomization("namePrefix: a"), sources: built},
		"so are its values": {
			before: kustomization("configMapGenerator: [{name: a, literals: [a=b]}]"), sources: built,
			edits: files{"f/kustomization.yaml": "configMapGenerator: [{name: a, files: [values.yaml]}]", "f/values.yaml": "a: 1"},
		},
		"its patch changes": {
			before: kustomization("patches: [{path: p.yaml}]"), edits: files{"f/p.yaml": edited}, want: "f/p.yaml -k f",
		},
		"its JSON patch changes": {
			before: kustomization("patches: [{path: p.yaml}]"), edits: files{"f/p.yaml": "[{op: add}]"}, want: "f/p.yaml -k f",
		},
		"its patch for an add-on does": {before: kustomization("patches: [{path: p.yaml}]"), edits: files{"f/p.yaml": pool}},
		"a file that it only lists":    {before: kustomization(""), edits: files{"f/shop.yaml": edited}},
		"a file that it renames":       {before: kustomization("namePrefix: a"), edits: files{"f/shop.yaml": edited}, want: "f/shop.yaml -k f"},
		"one that it gives a namespace": {
			before: kustomization("namespace: a"), edits: files{"f/shop.yaml": ""}, want: "f/shop.yaml -k f deleted",
		},

		"objects outside change": {before: files{"g/a.yaml": shopCluster}, edits: files{"g/a.yaml": edited}, want: "g/a.yaml plain outside"},
		"they go": {
			before: files{"g/a.yaml": shopCluster}, edits: files{"g/a.yaml": ""}, want: "g/a.yaml plain outside deleted",
		},
		"a build does not list them": {
			before: kustomization(""), edits: files{"f/b.yaml": edited}, sources: built, want: "f/b.yaml plain outside",
		},
		"there is no -R": {
			edits: files{"f/b/a.yaml": edited}, sources: Sources{Paths: []string{"f"}}, want: "f/b/a.yaml plain outside",
		},
		"other things outside change": {
			edits: files{"g/a.yaml": pool, "g/values.yaml": "a: 1", "a.go": shopCluster, ".github/a.yaml": "a: cluster.x-k8s.io/v1"},
		},
		"a chart of clusters outside": {
			before: chart("g", shopCluster), edits: files{"g/values.yaml": "a: 2"}, want: "g/values.yaml helm outside",
		},
		"an add-on's chart outside": {before: chart("g", pool), edits: files{"g/values.yaml": "a: 2"}},
		"a kustomization above drops the input": {
			before: files{"kustomization.yaml": "resources: [f]"}, edits: files{"kustomization.yaml": "resources: []"},
			want: "kustomization.yaml -k . outside",
		},
	} {
		t.Run(name, func(t *testing.T) {
			before := files{"f/shop.yaml": shopCluster}
			maps.Copy(before, test.before)
			onBranch(t, before)
			write(t, test.edits)
			for name, content := range test.edits {
				if content == "" {
					require.NoError(t, os.Remove(name))
				}
			}
			if !test.untracked {
				runGit(t, addAll)
			}
			if test.sources.Paths == nil && test.sources.Kustomizations == nil {
				test.sources.Paths, test.sources.Recursive = []string{"f"}, true
			}
			assert.Equal(t, test.want, unrenderedIn(readBase(t, test.sources)))
		})
	}
}

func TestAChangeIsFoundThroughLinksAndSubmodulesFromAnyFolder(t *testing.T) {
	onBranch(t, map[string]string{"values.yaml": "a: 1", "README.md": "a"})
	shared, err := os.Getwd()
	require.NoError(t, err)
	onBranch(t, map[string]string{"f/shop.yaml": shopCluster, "g/prod.yaml": "a: 1"})
	require.NoError(t, os.Symlink("../g/prod.yaml", "f/linked.yaml"))
	runGit(t, "submodule add "+shared+" f/shared", addAll, commit, "branch -f main")
	write(t, map[string]string{"f/shared/values.yaml": "a: 2", "f/shared/README.md": "b", "g/prod.yaml": "a: 2"})
	t.Chdir("f")

	in := readBase(t, Sources{Paths: []string{"."}, Recursive: true})
	assert.Equal(t, "shared/values.yaml helm, ../g/prod.yaml", unrenderedIn(in))
}

func TestWhatAGlobExcludes(t *testing.T) {
	for glob, want := range map[string]bool{
		"a/b/values.yaml": true, "./a/b/values.yaml": true, "values.yaml": true, "*.yaml": true, "b": true, "b/": true,
		"a/b": true, "a/*": true, "a/**": true, "**/b/*.yaml": true, "a/**/values.yaml": true, "a/b/**/values.yaml": true,
		"b/values.yaml": false, "./b": false, "a/*.yaml": false, "values": false, "a/b/values.yaml/c": false,
	} {
		assert.Equal(t, want, Sources{Exclude: []string{glob}}.excludes("a/b/values.yaml"), glob)
	}
}
