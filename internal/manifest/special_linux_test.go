package manifest

import (
	"fmt"
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWhatIsNoFileIsNeverOpenedUnlessNamed(t *testing.T) {
	inFolder(t, map[string]string{"pool.yaml": pool})
	require.NoError(t, syscall.Mkfifo("fifo.yaml", 0o600))
	require.NoError(t, os.Symlink("fifo.yaml", "link.yaml"))
	require.NoError(t, os.Symlink(os.DevNull, "device.yaml"))
	socket, err := net.Listen("unix", "socket.yaml")
	require.NoError(t, err)
	defer socket.Close()
	special := []string{"device.yaml", "fifo.yaml", "link.yaml", "socket.yaml"}

	in, err := Read(Sources{Paths: []string{"."}})
	require.NoError(t, err)
	assert.Len(t, in.Documents, 1)
	assert.Equal(t, special, in.Skipped)

	for _, name := range special {
		for _, use := range []string{"resources: [%s]", "{resources: [pool.yaml], patches: [{path: %s}]}",
			"configMapGenerator: [{name: a, files: [%s]}]"} {
			require.NoError(t, os.WriteFile("kustomization.yaml", fmt.Appendf(nil, use, name), 0o600))
			_, err = Read(Sources{Kustomizations: []string{"."}, LoadAnywhere: true})
			require.ErrorContains(t, err, "is a pipe, a socket or a device", "%s in %s", name, use)
		}
	}
	require.NoError(t, os.Rename("fifo.yaml", "kustomization.yaml"))
	_, err = Read(Sources{Kustomizations: []string{"."}})
	assert.ErrorContains(t, err, "kustomization.yaml is a pipe")
}

func TestAPipeThatIsNamedIsRead(t *testing.T) {
	out, in, err := os.Pipe()
	require.NoError(t, err)
	defer out.Close()
	_, err = in.WriteString(pool)
	require.NoError(t, err)
	require.NoError(t, in.Close())
	input, err := Read(Sources{Paths: []string{fmt.Sprint("/dev/fd/", out.Fd())}})
	require.NoError(t, err)
	assert.Len(t, input.Documents, 1)
}
