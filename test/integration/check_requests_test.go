package integration

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// relay passes requests on to the lab's API server, and notes them.
type relay struct {
	// flag sends the plugin through it.
	flag string
	mu   sync.Mutex
	seen []string
}

func (s *sandbox) relay() *relay {
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(env.Config.Host)))
	proxy.Transport = must(rest.TransportFor(env.Config))
	r := &relay{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.mu.Lock()
		r.seen = append(r.seen, request.Method+" "+request.URL.Path+"?"+request.URL.RawQuery)
		r.mu.Unlock()
		proxy.ServeHTTP(w, request)
	}))
	s.t.Cleanup(server.Close)
	r.flag = "--server=" + server.URL
	return r
}

// count is the number of requests that hold all of parts.
func (r *relay) count(parts ...string) (n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
next:
	for _, request := range r.seen {
		for _, part := range parts {
			if !strings.Contains(request, part) {
				continue next
			}
		}
		n++
	}
	return n
}

func TestCheckListsWhatItNeedsMuchOfAndOnlyDryRuns(t *testing.T) {
	long(t)
	s := parallel(t)
	s.label("capiguard.io/preflight", `"off"`)
	s.given(workersInCluster().without(md, mdTemplate))
	var file manifests
	for i := range 70 {
		name := fmt.Sprint("pool-", i)
		file = append(file, copyOf(md, name, pointMD(name)))
		if i%10 != 9 {
			s.given(manifests{copyOf(mdTemplate, name)})
		}
	}
	r := s.relay()

	s.check(file, r.flag).exits(1, "63 admitted, 7 denied", "AWSMachineTemplate pool-69 is neither")
	assert.LessOrEqual(t, r.count("GET", "/awsmachinetemplates/"), 50)
	assert.Equal(t, 1, r.count("GET", "/kubeadmconfigtemplates/"))
	assert.Equal(t, 70*4-7, r.count("POST", "dryRun=All"))
	assert.Equal(t, r.count(), r.count("GET ")+r.count("POST", "dryRun=All")+r.count("POST", "/selfsubjectreviews"))
}

func TestCheckProbesManyOwnersAtOnce(t *testing.T) {
	s := parallel(t)
	const owners = 8
	var arrived atomic.Int32
	together := make(chan struct{})
	s.webhook(hook{resources: "awsmachines", handle: func(ctx context.Context, _ admission.Request) admission.Response {
		if arrived.Add(1) == owners {
			close(together)
		}
		select {
		case <-together:
		case <-ctx.Done():
		}
		return admission.Allowed("")
	}})
	file := workersInCluster().without(md)
	for i := range owners {
		file = append(file, copyOf(md, fmt.Sprint("pool-", i)))
	}
	s.check(file).exits(0, "8 admitted")
}
