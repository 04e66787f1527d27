package clock_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/capiguard/capiguard/internal/fleet/clock"
)

func TestTheClockFollowsTheLatestDateThatItCanRead(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Date", r.Header.Get("Echo"))
	}))
	defer server.Close()
	config := &rest.Config{Host: server.URL}
	serverClock := clock.Follow(config)
	client, err := rest.HTTPClientFor(config)
	require.NoError(t, err)
	answerWith := func(date string) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
		require.NoError(t, err)
		request.Header.Set("Echo", date)
		response, err := client.Do(request)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
	}

	assert.WithinDuration(t, time.Now(), serverClock.Now(), time.Minute)
	for _, skew := range []time.Duration{time.Hour, -time.Hour} {
		answerWith(time.Now().Add(skew).UTC().Format(http.TimeFormat))
		assert.WithinDuration(t, time.Now().Add(skew), serverClock.Now(), time.Minute)
		answerWith("noon")
		assert.WithinDuration(t, time.Now().Add(skew), serverClock.Now(), time.Minute)
	}
}
