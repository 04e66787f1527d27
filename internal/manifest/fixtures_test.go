package manifest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

const (
	template = `apiVersion: example.com/v1
kind: MachineTemplate
metadata:
  name: größe
spec:
  disks:
    - size: 40
`
	pool = `apiVersion: example.com/v1
kind: Pool
metadata:
  name: workers
spec:
  disks:
    - size: 80
`
	plain = template + "---\n" + pool

	templateJSON = `{"apiVersion": "example.com/v1", "kind": "MachineTemplate", "metadata": {"name": "größe"},
	"spec": {"disks": [{"size": 40}]}}`
	poolJSON = `{"apiVersion": "example.com/v1", "kind": "Pool", "metadata": {"name": "workers"},
	"spec": {"disks": [{"size": 80}]}}`
)

func crlf(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }

func utf16(order unicode.Endianness, text string) string {
	encoded, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		panic(err)
	}
	return encoded
}

// item is an object as an item of a YAML list.
func item(object string) string {
	return "- " + strings.ReplaceAll(strings.TrimSpace(object), "\n", "\n  ") + "\n"
}

func read(t testing.TB, text string) *Input {
	t.Helper()
	in, err := Read(Sources{Paths: []string{"-"}, Stdin: strings.NewReader(text)})
	require.NoError(t, err)
	return in
}

// inFolder makes the working directory a new one that holds files.
func inFolder(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	write(t, files)
}

func write(t *testing.T, files map[string]string) {
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
		require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	}
}
