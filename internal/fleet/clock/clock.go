// Package clock tells the time by the API server's clock, which dates the
// objects that we judge. Ours, on a laptop or a node, may be minutes off.
package clock

import (
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
)

// Server is the API server's clock, as its latest answer showed it. It runs up to a second late.
type Server struct{ offset atomic.Int64 }

// Follow sets the clock by every answer to a client made from config.
func Follow(config *rest.Config) *Server {
	s := &Server{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return reader{s, next} })
	return s
}

// Now is the local time until the first answer has come.
func (s *Server) Now() time.Time { return time.Now().Add(time.Duration(s.offset.Load())) }

type reader struct {
	clock *Server
	next  http.RoundTripper
}

func (r reader) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := r.next.RoundTrip(request)
	if err == nil {
		if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
			r.clock.offset.Store(int64(time.Until(date)))
		}
	}
	return response, err
}

// WrappedRoundTripper lets client-go reach the transport below.
func (r reader) WrappedRoundTripper() http.RoundTripper { return r.next }
