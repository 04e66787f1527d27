package manifest

import (
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSourcesAreReadInAFixedOrder(t *testing.T) {
	inFolder(t, map[string]string{
		"fleet/b.yml": pool, "fleet/a.JSON": poolJSON, "fleet/notes.md": "a: b: c", "fleet/eu/c.yaml": "# a\n" + pool,
		"fleet/.gitlab-ci.yml": "stages: []", "fleet/.github/ci.yaml": "on: push", "pool.txt": pool,
		"overlay/kustomization.yaml": "resources: [base]", "overlay/base/kustomization.yaml": "resources: [pool.yaml]",
		"overlay/base/pool.yaml": pool,
	})
	for name, test := range map[string]struct {
		sources Sources
		want    []string
	}{
		"a folder gives its own manifests": {Sources{Paths: []string{"fleet/"}}, []string{"fleet/a.JSON:1", "fleet/b.yml:1"}},
		"recursion leaves out what is hidden": {
			Sources{Paths: []string{"fleet"}, Recursive: true}, []string{"fleet/a.JSON:1", "fleet/b.yml:1", "fleet/eu/c.yaml:2"},
		},
		"the working directory is not hidden": {Sources{Paths: []string{"fleet/eu/../eu/.", "."}}, []string{"fleet/eu/c.yaml:2"}},
		"a file that is named may have any ending": {
			Sources{Paths: []string{"pool.txt", "fleet/b.yml"}}, []string{"pool.txt:1", "fleet/b.yml:1"},
		},
		"every kustomization is built": {
			Sources{Kustomizations: []string{"overlay", "overlay/base"}}, []string{"overlay/base/pool.yaml:1", "overlay/base/pool.yaml:1"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			in, err := Read(test.sources)
			require.NoError(t, err)
			assert.Empty(t, in.Problems)
			var got []string
			for _, d := range in.Documents {
				got = append(got, d.Location().String())
			}
			assert.Equal(t, test.want, got)
		})
	}
}

func TestAMissingSourceIsAnError(t *testing.T) {
	inFolder(t, nil)
	_, err := Read(Sources{Paths: []string{"gone.yaml"}})
	require.ErrorIs(t, err, fs.ErrNotExist)
	_, err = Read(Sources{Kustomizations: []string{"."}})
	assert.ErrorContains(t, err, "kustomization.yaml")
}
