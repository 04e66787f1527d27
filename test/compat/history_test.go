package compat

import (
	"io/fs"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

// The release's tests show that it writes its golden files byte for byte, and
// the tests of the package history show that they open whole. That proves
// nothing if a file is changed to suit new code.
var storedHistories = promise{
	name:     "the golden histories",
	broken:   changedGoldenFiles,
	sabotage: []edit{{"history/testdata/v1-machinedeployment.json", `"ben"`, `"bea"`}},
	noticed:  []string{"history/testdata/v1-machinedeployment.json is not as it was released"},
}

func changedGoldenFiles(t *testing.T, earlier, later tree) (changed []string) {
	names, err := fs.Glob(os.DirFS(string(earlier)), "history/testdata/v*.json")
	require.NoError(t, err)
	require.NotEmpty(t, names)
	for _, name := range names {
		if earlier.read(t, name) != later.read(t, name) {
			changed = append(changed, name+" is not as it was released")
		}
	}
	return changed
}
