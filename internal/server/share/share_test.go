package share_test

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/capiguard/capiguard/internal/server/share"
)

// server answers with the number of the request, and holds each back until it is released.
type server struct {
	requests atomic.Int32
	released chan struct{}
	failure  error
}

func (s *server) RoundTrip(request *http.Request) (*http.Response, error) {
	number := s.requests.Add(1)
	select {
	case <-s.released:
	case <-request.Context().Done():
	}
	if err := cmp.Or(request.Context().Err(), s.failure); err != nil {
		return nil, err
	}
	recorder := httptest.NewRecorder()
	_, err := recorder.WriteString(strconv.Itoa(int(number)))
	return recorder.Result(), err
}

func start() (*server, http.RoundTripper) {
	s := &server{released: make(chan struct{})}
	return s, share.Reads(s, 5*time.Second)
}

func get(ctx context.Context) *http.Request {
	return httptest.NewRequestWithContext(ctx, http.MethodGet, "/templates/large", nil)
}

// ask returns once the request has got as far as it can. The channel gets the answer, or the error's text.
func ask(transport http.RoundTripper, request *http.Request) <-chan string {
	answer := make(chan string, 1)
	go func() {
		response, err := transport.RoundTrip(request)
		if err != nil {
			answer <- err.Error()
			return
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		answer <- string(body)
	}()
	synctest.Wait()
	return answer
}

func TestReadsThatComeDuringAnotherShareTheNextRequestAndNeverThatOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, transport := start()
		first, second, third := ask(transport, get(t.Context())), ask(transport, get(t.Context())), ask(transport, get(t.Context()))
		require.EqualValues(t, 1, s.requests.Load())

		s.released <- struct{}{}
		synctest.Wait()
		require.EqualValues(t, 2, s.requests.Load())
		fourth := ask(transport, get(t.Context()))
		close(s.released)
		assert.Equal(t, []string{"1", "2", "2", "3"}, []string{<-first, <-second, <-third, <-fourth})
		assert.Equal(t, "4", <-ask(transport, get(t.Context())), "no answer is kept")
	})
}

func TestOnlyTheSameReadIsShared(t *testing.T) {
	for _, test := range []struct {
		name string
		// edit is applied to each of three requests.
		edit func(r *http.Request, n string)
	}{
		{"not a write", func(r *http.Request, _ string) { r.Method = http.MethodPost }},
		{"not a watch", func(r *http.Request, _ string) { r.URL.RawQuery = "watch=true" }},
		{"not that of another object", func(r *http.Request, n string) { r.URL.Path += n }},
		{"not that of another selection", func(r *http.Request, n string) { r.URL.RawQuery = "labelSelector=" + n }},
		{"not that of another form", func(r *http.Request, n string) { r.Header.Set("Accept", n) }},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, transport := start()
				defer close(s.released)
				for n := range 3 {
					request := get(t.Context())
					test.edit(request, strconv.Itoa(n))
					ask(transport, request)
				}
				assert.EqualValues(t, 3, s.requests.Load())
			})
		})
	}
}

func TestACallerThatGivesUpLeavesTheOthersTheirAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, transport := start()
		impatient, giveUp := context.WithCancel(t.Context())
		ask(transport, get(t.Context()))
		second, third := ask(transport, get(impatient)), ask(transport, get(t.Context()))
		giveUp()
		assert.Equal(t, "context canceled", <-second)
		close(s.released)
		assert.Equal(t, "2", <-third)
	})
}

func TestARequestThatHangsEndsByItselfAndDoesNotHoldUpTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, transport := start()
		first, second := ask(transport, get(t.Context())), ask(transport, get(t.Context()))
		assert.Equal(t, "context deadline exceeded", <-first)
		close(s.released)
		assert.Equal(t, "2", <-second)
	})
}

func TestAFailureReachesEveryCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, transport := start()
		s.failure = io.ErrUnexpectedEOF
		answers := []<-chan string{ask(transport, get(t.Context())), ask(transport, get(t.Context())), ask(transport, get(t.Context()))}
		close(s.released)
		for _, answer := range answers {
			assert.Equal(t, "unexpected EOF", <-answer)
		}
	})
}
