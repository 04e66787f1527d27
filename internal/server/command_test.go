package server_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/internal/server"
)

// start gives the server no certificate and no kubeconfig unless flags do, so
// those that pass validation fail on the certificate, before anything listens or connects.
func start(t *testing.T, flags string) error {
	t.Helper()
	dir := t.TempDir()
	cmd := server.NewCommand()
	cmd.SetOut(io.Discard)
	cmd.SetErr(io.Discard)
	cmd.SetArgs(append([]string{"--webhook-cert-dir", dir, "--kubeconfig", filepath.Join(dir, "absent"), "--zap-log-level=error"},
		strings.Fields(flags)...))
	return cmd.ExecuteContext(t.Context())
}

func TestSoundFlagsGetAsFarAsTheCertificate(t *testing.T) {
	for name, flags := range map[string]string{
		"the defaults":      "",
		"the lowest values": "--keep-revisions=1 --max-probes-in-flight=1 --background-rate=0.1 --preflight=off --keep-tombstones=0",
		"the most history":  "--keep-revisions=256 --preflight=warn",
		"an IPv6 address":   "--webhook-addr=[::1]:9443",
	} {
		t.Run(name+" will do", func(t *testing.T) {
			assert.ErrorContains(t, start(t, flags), "loading the serving certificate")
		})
	}
}

func TestABadFlagIsNamed(t *testing.T) {
	for _, test := range []struct{ name, flags, want string }{
		{"a mode must be one of three", "--preflight=audit", `"audit" is not enforce, warn or off`},
		{"some history must be kept", "--keep-revisions=0", "--keep-revisions must be from 1 to 256"},
		{"a history has a limit", "--keep-revisions=257", "--keep-revisions must be from 1 to 256"},
		{"the number of tombstones is not negative", "--keep-tombstones=-1", "--keep-tombstones must be 0 or more"},
		{"a tombstone lasts for some time", "--keep-tombstones-for=0", "--keep-tombstones-for more than 0"},
		{"some probe must be let through", "--max-probes-in-flight=0", "--max-probes-in-flight must be at least 1"},
		{"the background must move", "--background-rate=0", "--background-rate must be more than 0"},
		{"an address needs a port", "--webhook-addr=127.0.0.1", "--webhook-addr: "},
		{"a port is not 0", "--webhook-addr=:0", "is not from 1 to 65535"},
		{"a port has 16 bits", "--webhook-addr=:99999", "is not from 1 to 65535"},
		{"a rate is a number", "--background-rate=NaN", "--background-rate must be more than 0"},
		{"a port is a number", "--webhook-addr=127.0.0.1:https", "--webhook-addr: "},
		{"there are no arguments", "serve", `"serve"`},
	} {
		t.Run(test.name, func(t *testing.T) { assert.ErrorContains(t, start(t, test.flags), test.want) })
	}
}

func TestBadFlagsAreAllNamedAtOnce(t *testing.T) {
	assert.EqualError(t, start(t, "--background-rate=-1 --keep-revisions=-1"),
		"--keep-revisions must be from 1 to 256\n--background-rate must be more than 0")
}

// The stand-in answers as an API server does for a version that no CRD serves.
func TestTheServerSaysSoAndExitsWhereClusterAPIIsTooOld(t *testing.T) {
	old := httptest.NewServer(http.NotFoundHandler())
	defer old.Close()
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, os.WriteFile(kubeconfig, fmt.Appendf(nil,
		`---
{current-context: old, contexts: [{name: old, context: {cluster: old}}], clusters: [{name: old, cluster: {server: %q}}]}`, old.URL), 0o600))

	err := start(t, "--issue-cert-for=127.0.0.1 --kubeconfig="+kubeconfig)
	assert.EqualError(t, err, "this cluster does not serve cluster.x-k8s.io/v1beta2: capiguard needs Cluster API v1.11 or later")
}
