package manifest

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const sizePatch = "apiVersion: example.com/v1\nkind: Pool\nmetadata: {name: workers}\nspec:\n  disks: [{size: 1}]\n"

func TestAFieldOfABuiltObjectIsFoundWhereItWasSet(t *testing.T) {
	const size = "spec.disks.0.size"
	for name, test := range map[string]struct {
		// overlay follows the line "resources: [../base]".
		overlay     string
		files       map[string]string
		field, want string
	}{
		"in the resource":                     {field: size, want: "base/all.yaml:15"},
		"under a new name and namespace":      {overlay: "namePrefix: eu-\nnamespace: prod", field: size, want: "base/all.yaml:15"},
		"in a patch file":                     {overlay: "patches: [{path: size.yaml}]", field: size, want: "prod/size.yaml:5"},
		"not in a patch that only names it":   {overlay: "patches: [{path: size.yaml}]", field: "metadata.name", want: "base/all.yaml:12"},
		"in the deprecated field for patches": {overlay: "patchesStrategicMerge: [size.yaml]", field: size, want: "prod/size.yaml:5"},
		"in the later of two equal patches": {
			overlay: "patches: [{path: size.yaml}, {path: again.yaml}]", files: map[string]string{"prod/again.yaml": sizePatch}, field: size,
			want: "prod/again.yaml:5",
		},
		"not in a patch for another object": {
			overlay: "patches: [{path: size.yaml, target: {kind: MachineTemplate}}]", field: size, want: "base/all.yaml:15",
		},
		"in an inline JSON patch": {
			overlay: "patches:\n- target: {name: work.*}\n  patch: |-\n    - op: replace\n      path: /spec/disks/0/size\n      value: 1",
			field:   size, want: "prod/kustomization.yaml:7",
		},
		"in a quoted patch": {
			overlay: "patches:\n- target: {kind: Pool}\n  patch: \"- op: add\\n  path: /spec/disks/-\\n  value: {size: 1}\"",
			field:   "spec.disks.1.size", want: "prod/kustomization.yaml:4",
		},
		"in the resource, though it has moved": {
			overlay: "patches:\n- target: {kind: Pool}\n  patch: '- {op: add, path: /spec/disks/0, value: {size: 1}}'", field: "spec.disks.1.size",
			want: "base/all.yaml:15",
		},
		"after a patch has renamed the object": {
			overlay: "patches:\n- target: {kind: Pool}\n  patch: '- {op: replace, path: /metadata/name, value: b}'", field: size,
			want: "base/all.yaml:15",
		},
		"after a replacement has renamed it": {
			overlay: "replacements:\n- source: {kind: MachineTemplate}\n  targets: [{select: {kind: Pool}, fieldPaths: [metadata.name]}]",
			field:   size, want: "base/all.yaml:15",
		},
		"in the labels of the kustomization": {
			overlay: "labels:\n- pairs:\n    team: a", field: "metadata.labels.team", want: "prod/kustomization.yaml:4",
		},
		"in the namespace of the kustomization": {overlay: "namespace: prod", field: "metadata.namespace", want: "prod/kustomization.yaml:2"},
		"in a component": {
			overlay: "components: [../small]", field: size, want: "small/size.yaml:5",
			files: map[string]string{"small/kustomization.yaml": "kind: Component\npatches: [{path: size.yaml}]", "small/size.yaml": sizePatch},
		},
		"in a patch that picks it by a label and an earlier name": {
			overlay: "patches: [{path: size.yaml, target: {name: workers, labelSelector: team=a}}]", field: size, want: "prod/size.yaml:5",
			files: map[string]string{"base/kustomization.yaml": "resources: [all.yaml]\nnameSuffix: -a\nlabels: [{pairs: {team: a}}]"},
		},
		"in a file with a byte order mark and CRLF": {
			overlay: "patches: [{path: size.yaml}]", field: size, want: "prod/size.yaml:5",
			files: map[string]string{"prod/size.yaml": "\ufeff" + crlf(sizePatch)},
		},
	} {
		t.Run(name, func(t *testing.T) {
			inFolder(t, map[string]string{
				"base/kustomization.yaml": "resources: [all.yaml]", "base/all.yaml": plain,
				"prod/kustomization.yaml": "resources: [../base]\n" + test.overlay, "prod/size.yaml": sizePatch,
			})
			write(t, test.files)
			in, err := Read(Sources{Kustomizations: []string{"prod"}})
			require.NoError(t, err)
			require.Len(t, in.Documents, 2)
			built := in.Documents[slices.IndexFunc(in.Documents, func(d *Document) bool { return d.Object.GetKind() == "Pool" })]
			assert.Equal(t, "base/all.yaml:9", built.Location().String())
			at, found := built.Locate(strings.Split(test.field, ".")...)
			require.True(t, found)
			assert.Equal(t, test.want, at.String())
			_, found = built.Locate("spec", "absent")
			assert.False(t, found)
		})
	}
}

func TestEachCopyOfASharedBaseHasItsOwnPatches(t *testing.T) {
	inFolder(t, map[string]string{
		"kustomization.yaml": "resources: [a, b]\nconfigMapGenerator: [{name: c}]", "base/kustomization.yaml": "resources: [pool.yaml]",
		"base/pool.yaml":       pool,
		"a/kustomization.yaml": "{resources: [../base], namePrefix: a-, patches: [{path: size.yaml}]}", "a/size.yaml": sizePatch,
		"b/kustomization.yaml": "{resources: [../base], namespace: b, patches: [{path: size.yaml}]}", "b/size.yaml": sizePatch,
	})
	in, err := Read(Sources{Kustomizations: []string{"."}})
	require.NoError(t, err)
	require.Len(t, in.Documents, 3)
	for i, want := range []string{"a/size.yaml:5", "b/size.yaml:5"} {
		at, _ := in.Documents[i].Locate("spec", "disks", "0", "size")
		assert.Equal(t, want, at.String())
	}
	assert.True(t, in.Documents[2].Location().Built, "a generated object has no line of its own")
}

func TestAKustomizationReadsOutsideItsFolderOnlyIfAllowed(t *testing.T) {
	inFolder(t, map[string]string{"prod/kustomization.yaml": "resources: [../base/pool.yaml]", "base/pool.yaml": pool})
	_, err := Read(Sources{Kustomizations: []string{"prod"}})
	require.ErrorContains(t, err, "--load-restrictor=LoadRestrictionsNone")
	in, err := Read(Sources{Kustomizations: []string{"prod"}, LoadAnywhere: true})
	require.NoError(t, err)
	assert.Equal(t, "base/pool.yaml:1", in.Documents[0].Location().String())
}

func TestBrokenYAMLInAKustomizationIsAProblemAtItsLine(t *testing.T) {
	inFolder(t, map[string]string{
		"broken/kustomization.yaml": "resources: [pool.yaml]", "broken/pool.yaml": pool + "ref: {name: ${NAME}}\n",
		"sound/kustomization.yaml": "resources: [pool.yaml]", "sound/pool.yaml": pool,
	})
	in, err := Read(Sources{Kustomizations: []string{"broken", "sound"}})
	require.NoError(t, err)
	require.Len(t, in.Problems, 1)
	assert.Equal(t, "broken/pool.yaml:8", in.Problems[0].String())
	assert.Contains(t, in.Problems[0].Message, "${NAME} has not been substituted")
}
