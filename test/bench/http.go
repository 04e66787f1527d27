package bench

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/capiguard/capiguard/internal/capi"
)

// Timed requests are bare HTTP: a client's decoding would count on both sides,
// and draw every ratio toward 1.

type reply struct {
	status   int
	body     []byte
	warnings string
}

// serverSideApply stands for a method: it is a patch of another type.
const serverSideApply = "APPLY"

func send(ctx context.Context, c *http.Client, method, url string, body []byte) (reply, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return reply{}, err
	}
	request.Header.Set("Content-Type", "application/json")
	switch method {
	case http.MethodPatch:
		request.Header.Set("Content-Type", "application/merge-patch+json")
	case serverSideApply:
		request.Method = http.MethodPatch
		request.Header.Set("Content-Type", "application/apply-patch+yaml")
	}
	response, err := c.Do(request)
	if err != nil {
		return reply{}, err
	}
	defer response.Body.Close()
	// Growing the buffer would count against the side whose answer is longer.
	content := bytes.NewBuffer(make([]byte, 0, max(response.ContentLength, 0)+bytes.MinRead))
	_, err = content.ReadFrom(response.Body)
	return reply{response.StatusCode, content.Bytes(), strings.Join(response.Header.Values("Warning"), "\n")}, err
}

// expect is work that fails on any other answer, or on a warning of ours. A
// quick failure must never pass for a quick answer.
func expect(c *http.Client, method, url string, body []byte, status int, words string) work {
	return func(ctx context.Context) error {
		r, err := send(ctx, c, method, url, body)
		if err == nil && (r.status != status || !bytes.Contains(r.body, []byte(words)) ||
			strings.Contains(r.warnings, "capiguard") || bytes.Contains(r.body, []byte(`"warnings":["capiguard`))) {
			err = fmt.Errorf("%s %s: wanted %d and %q, and got %d %s %.2000s", method, url, status, words, r.status, r.warnings, r.body)
		}
		return err
	}
}

var awsMachineTemplate = schema.GroupVersionKind{Group: "infrastructure.cluster.x-k8s.io", Version: "v1beta2", Kind: "AWSMachineTemplate"}

// url is that of a collection in the subject's namespace.
func (b *bench) url(s subject, kind schema.GroupVersionKind) string {
	return fmt.Sprintf("%s/apis/%s/namespaces/%s/%s", b.Config.Host, kind.GroupVersion(), s, capi.Resource(kind.Kind))
}

// patching is work that sends a different patch to a pool each time.
func (b *bench) patching(s subject, pool, query string, patch func(int) []byte) work {
	n := 0
	return func(ctx context.Context) error {
		n++
		return expect(b.admin, http.MethodPatch, b.url(s, poolKind)+"/shop-"+pool+"?fieldManager=kubectl-patch"+query,
			patch(n), http.StatusOK, "")(ctx)
	}
}
