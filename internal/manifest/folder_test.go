package manifest

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOtherToolsFilesInAFolderAreSkippedUnlessNamed(t *testing.T) {
	foreign := map[string]string{
		"values.yaml":                "kind: DaemonSet\nreplicas: 2\n",
		"values-prod.yaml":           "issuer: {kind: ClusterIssuer}\n",
		"Chart.yaml":                 "apiVersion: v2\nname: shop\n",
		"templates/pool.yaml":        "{{- if .Values.on }}\n" + pool + "{{- end }}\n",
		"clusterctl.yaml":            "providers: [{name: aws}]\nAWS_REGION: eu-west-1\n",
		"renovate.json":              `{"extends": ["config:recommended"]}`,
		"commented.json":             "{\n// Why.\n\"a\": 1}",
		"patch.json":                 `[{"op": "replace", "path": "/kind", "value": "A"}]`,
		"patch.yaml":                 "- {op: add, path: /spec/ref, value: {kind: A}}\n",
		"kustomization.yaml":         "resources: [pool.yaml]\n",
		"overlay/kustomization.yaml": "apiVersion: kustomize.config.k8s.io/v1beta1\nresources: [..]\n",
	}
	files := maps.Clone(foreign)
	files["pool.yaml"], files["templates/plain.yaml"], files["empty.yaml"] = pool, template, "# Nothing yet.\n"
	inFolder(t, files)

	in, err := Read(Sources{Paths: []string{"."}, Recursive: true})
	require.NoError(t, err)
	assert.Empty(t, in.Problems)
	assert.Len(t, in.Documents, 2)
	assert.ElementsMatch(t, slices.Collect(maps.Keys(foreign)), in.Skipped)

	for name := range foreign {
		in, err := Read(Sources{Paths: []string{name}})
		require.NoError(t, err)
		assert.NotEmpty(t, in.Problems, name)
	}
}

func TestAFaultyManifestInAFolderIsNotSkipped(t *testing.T) {
	for name, files := range map[string]map[string]string{
		"it has only an apiVersion":            {"a.yaml": "apiVersion: v1\nmetadata: {name: a}\n"},
		"it has only a kind":                   {"a.yaml": "kind: Pool\n"},
		"a stray separator cuts it in two":     {"a.yaml": pool + "---\nspec: {}\n"},
		"it does not parse":                    {"a.yaml": "a: b: c\n"},
		"it is JSON that is cut short":         {"a.json": `{"apiVersion": "v1", `},
		"it is a bare list of objects":         {"a.json": "[" + poolJSON + "]"},
		"it is a template, but of no chart":    {"templates/a.yaml": "{{- if .on }}\n" + pool},
		"it is UTF-16 with no byte order mark": {"a.json": "{\x00\"\x00k\x00i\x00n\x00d\x00"},
	} {
		t.Run(name, func(t *testing.T) {
			inFolder(t, files)
			in, err := Read(Sources{Paths: []string{"."}, Recursive: true})
			require.NoError(t, err)
			assert.NotEmpty(t, in.Problems)
			assert.Empty(t, in.Skipped)
		})
	}
}

func TestVariablesThatBreakAFileAreNamed(t *testing.T) {
	for name, test := range map[string]struct{ text, variable string }{
		"in a flow mapping":             {"ref: {name: ${NAME}}\n", "${NAME}"},
		"with a default":                {"zones: [${ZONE:=a}]\n", "${ZONE:=a}"},
		"in the place of whole lines":   {"a: ${A}\n${MORE}\nb: 1\n", "${MORE}"},
		"not if the fault is another":   {"run: echo ${HOME}\na: b: c\n", ""},
		"nor if it is on the same line": {"run: echo ${HOME}: c\n", ""},
	} {
		t.Run(name, func(t *testing.T) {
			in := read(t, pool+test.text)
			require.Len(t, in.Problems, 1)
			assert.Contains(t, in.Problems[0].Message, "broken YAML")
			if test.variable == "" {
				assert.NotContains(t, in.Problems[0].Message, "substituted")
			} else {
				assert.Contains(t, in.Problems[0].Message, test.variable+" has not been substituted: fill in the variables first")
			}
		})
	}
}
