package cli

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAWaitEndsThoughTheAPIServerHangs(t *testing.T) {
	t.Setenv("KUBECONFIG", os.DevNull)
	discovery := map[string]string{
		"/api":  `{"versions": []}`,
		"/apis": `{"groups": [{"name": "cluster.x-k8s.io", "versions": [{"groupVersion": "cluster.x-k8s.io/v1beta2", "version": "v1beta2"}]}]}`,
		"/apis/cluster.x-k8s.io/v1beta2": `{"groupVersion": "cluster.x-k8s.io/v1beta2", "resources": [
			{"name": "clusters", "kind": "Cluster", "namespaced": true},
			{"name": "machinedeployments", "kind": "MachineDeployment", "namespaced": true}]}`,
	}
	for name, answers := range map[string]map[string]string{"from the first request": nil, "after discovery": discovery} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
				if answer, ok := answers[request.URL.Path]; ok {
					w.Header().Set("Content-Type", "application/json")
					fmt.Fprint(w, answer)
					return
				}
				_, _ = io.Copy(io.Discard, request.Body) // Only then does the server notice that the client has gone.
				<-request.Context().Done()
			}))
			defer server.Close()
			var stderr strings.Builder
			code := Main([]string{"status", "cluster/shop", "--wait", "--timeout=300ms", "--server", server.URL}, nil, io.Discard, &stderr)
			t.Log(stderr.String())
			assert.NotZero(t, code)
			assert.Regexp(t, "not converged after 300ms|no cluster at .*deadline exceeded", stderr.String())
		})
	}
}
