// Package share lets identical reads that come at once be one request, and
// gives none of them an answer from before it asked.
package share

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

// maxWait keeps a request that hangs from holding up the next.
const maxWait = 100 * time.Millisecond

// Reads wraps the transport of a client that always asks as the same user.
//
// A read goes out at once, unless the same one is on its way. That one may
// have been answered already, so the read waits for it to end, and then goes
// out together with all that have come meanwhile.
//
// The request is everyone's, so no one caller's deadline ends it. The timeout does.
func Reads(next http.RoundTripper, timeout time.Duration) http.RoundTripper {
	return &reads{next: next, timeout: timeout}
}

type reads struct {
	next    http.RoundTripper
	timeout time.Duration
	// waiting holds the reads that are yet to be sent.
	waiting singleflight.Group
	// sent holds, for each read on its way, a channel that is closed when it ends.
	sent sync.Map
}

type answer struct {
	http.Response
	body []byte
}

func (r *reads) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet || request.URL.Query().Has("watch") {
		return r.next.RoundTrip(request)
	}
	key := request.URL.String() + " " + request.Header.Get("Accept")
	select {
	case <-request.Context().Done():
		return nil, request.Context().Err()
	case result := <-r.waiting.DoChan(key, func() (any, error) { return r.send(key, request) }):
		if result.Err != nil {
			return nil, result.Err
		}
		shared := result.Val.(*answer)
		own := shared.Response
		own.Request, own.Header, own.Body = request, shared.Header.Clone(), io.NopCloser(bytes.NewReader(shared.body))
		return &own, nil
	}
}

func (r *reads) send(key string, request *http.Request) (*answer, error) {
	if earlier, found := r.sent.Load(key); found {
		select {
		case <-earlier.(chan struct{}):
		case <-time.After(maxWait):
		}
	}
	ended := make(chan struct{})
	r.sent.Store(key, ended)
	defer close(ended)
	defer r.sent.CompareAndDelete(key, ended)
	// Whoever comes after this line needs a later answer.
	r.waiting.Forget(key)

	ctx, cancel := context.WithTimeout(context.WithoutCancel(request.Context()), r.timeout)
	defer cancel()
	response, err := r.next.RoundTrip(request.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return &answer{*response, body}, err
}
