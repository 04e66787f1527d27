package cli

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// printed is what a command line printed, and its exit code.
type printed struct {
	stdout, stderr string
	code           int
}

// runOffline runs a command line that must need no cluster. Its kubeconfig has
// the contexts prod and staging, and any request to them fails the test.
func runOffline(t *testing.T, args ...string) printed {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Fail(t, "the cluster was asked", "%s %s", r.Method, r.URL)
		http.NotFound(w, r)
	}))
	defer server.Close()
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:  map[string]*clientcmdapi.Cluster{"management": {Server: server.URL}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"admin": {}},
		Contexts: map[string]*clientcmdapi.Context{
			"prod": {Cluster: "management"}, "staging": {Cluster: "management"}, "bell\a": {Cluster: "management"},
		},
		CurrentContext: "prod",
	}, kubeconfig))
	t.Setenv("KUBECONFIG", kubeconfig)

	var stdout, stderr strings.Builder
	code := Main(args, strings.NewReader(""), &stdout, &stderr)
	return printed{stdout.String(), stderr.String(), code}
}
