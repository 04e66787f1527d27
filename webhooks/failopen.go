package webhooks

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"runtime/debug"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

// deadline is a check's 3 s, and time to confirm a denial. It is well short of
// the API server's 5 s, after which the user would not even get a warning.
const deadline = 3800 * time.Millisecond

// A handler must not hold on to its request's objects once it has returned.
type handler func(context.Context, *request) (answer, error)

// failOpen serves a handler so that nothing but its own verdict refuses a write.
// A failure policy of Ignore covers an outage. It does not cover an answer that
// reports an error, which is what controller-runtime's wrapper would give.
type failOpen struct {
	path    string
	handle  handler
	answers *prometheus.CounterVec
}

func (f *failOpen) ServeHTTP(w http.ResponseWriter, httpRequest *http.Request) {
	buffer := buffers.Get().(*bytes.Buffer)
	defer recycle(buffer)
	r, err := readRequest(httpRequest.Body, buffer)
	var a answer
	if err == nil {
		a, err = f.run(httpRequest.Context(), r)
	}
	outcome := a.outcome()
	if err != nil {
		outcome, a = "failed", answer{warnings: []string{"allowed without a check: " + err.Error()}}
		log.Log.Error(err, "Allowed a write without a check", f.describe(r)...)
	} else if a.refusals != nil {
		log.Log.Info("Refused a write", append(f.describe(r), "denials", a.refusals)...)
	}
	f.answers.WithLabelValues(f.path, outcome).Inc()

	buffer.Reset()
	reply, err := a.appendReview(buffer.AvailableBuffer(), r)
	if err == nil {
		w.Header().Set("Content-Type", "application/json")
		// With no length, a history would go out in more packets.
		w.Header().Set("Content-Length", strconv.Itoa(len(reply)))
		_, err = w.Write(reply)
	}
	if err != nil {
		log.Log.Error(err, "Could not send an answer", f.describe(r)...)
	}
}

// buffers hold a review, and then its answer. They would be a quarter of a call's
// garbage, and collecting that is what makes the slowest calls slow.
var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// recycle keeps only the room of an everyday review.
func recycle(buffer *bytes.Buffer) {
	if buffer.Cap() <= 256<<10 {
		buffer.Reset()
		buffers.Put(buffer)
	}
}

func (f *failOpen) run(ctx context.Context, r *request) (_ answer, err error) {
	defer func() {
		if recovered := recover(); recovered != nil {
			err = fmt.Errorf("capiguard hit a bug: %v", recovered)
			log.Log.Error(err, "A handler panicked", "stack", string(debug.Stack()))
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, deadline)
	defer cancel()
	return f.handle(ctx, r)
}

func (f *failOpen) describe(r *request) []any {
	return []any{"webhook", f.path, "kind", r.kind, "namespace", r.namespace, "name", r.name, "user", r.user, "dryRun", r.dryRun}
}
