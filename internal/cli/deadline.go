package cli

import (
	"context"
	"io"
	"net/http"
	"time"

	"k8s.io/client-go/rest"
)

// endRequestsAfter must come before connect. It ends every request once timeout
// has passed, also those of API discovery, which take no caller's context.
func (s *session) endRequestsAfter(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	deadline := time.Now().Add(timeout)
	s.flags.WrapConfigFn = func(config *rest.Config) *rest.Config {
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return deadlineTransport{next, deadline} })
		return config
	}
	return context.WithDeadline(ctx, deadline)
}

type deadlineTransport struct {
	next     http.RoundTripper
	deadline time.Time
}

func (t deadlineTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	// The caller's context ends first, so that the caller sees its time run out and not a failed request.
	const grace = 100 * time.Millisecond
	ctx, cancel := context.WithDeadline(request.Context(), t.deadline.Add(grace))
	response, err := t.next.RoundTrip(request.WithContext(ctx))
	if err != nil {
		cancel()
		return nil, err
	}
	response.Body = cancelOnClose{response.Body, cancel}
	return response, nil
}

// WrappedRoundTripper lets client-go reach the transport below.
func (t deadlineTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (body cancelOnClose) Close() error {
	defer body.cancel()
	return body.ReadCloser.Close()
}
