package webhooks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admission/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

const (
	// deadline is a check's 3 s, and time to confirm a denial. It is well short of
	// the API server's 5 s, after which the user would not even get a warning.
	deadline = 3800 * time.Millisecond
	// maxReview is enough for two objects of the 3 MiB that the API server accepts.
	maxReview = 7 << 20
)

// Stretch multiplies the time limits of a review, so that a test's verdict does not depend on the machine's speed. Zero counts as 1.
type Stretch int

// Of returns a stretched limit.
func (s Stretch) Of(limit time.Duration) time.Duration { return time.Duration(max(1, s)) * limit }

// handler answers a request. An error allows the write, with a warning.
type handler func(context.Context, admission.Request) (admission.Response, error)

// failOpen serves a handler so that nothing but its own verdict refuses a write.
// A failure policy of Ignore covers an outage. It does not cover an answer that
// reports an error, which is what controller-runtime's wrapper would give.
type failOpen struct {
	path    string
	handle  handler
	answers *prometheus.CounterVec
	stretch Stretch
}

func (f *failOpen) ServeHTTP(w http.ResponseWriter, httpRequest *http.Request) {
	var response admission.Response
	r, err := readReview(httpRequest.Body, f.path == deletionPath)
	if err == nil {
		ctx, cancel := context.WithTimeout(httpRequest.Context(), f.stretch.Of(deadline))
		defer cancel()
		err = recovering(func() (err error) {
			response, err = f.handle(ctx, r)
			return err
		})
	}

	outcome := "allowed"
	switch {
	case err != nil:
		outcome, response = "failed", answer{warnings: []string{"allowed without a check: " + err.Error()}}.response(r)
		log.Log.Error(err, "Allowed a write without a check", f.describe(r)...)
	case !response.Allowed:
		outcome = "refused"
		log.Log.Info("Refused a write", append(f.describe(r), "denials", response.Result.Details.Causes)...)
	case len(response.Warnings) > 0:
		outcome = "warned"
	}
	f.answers.WithLabelValues(f.path, outcome).Inc()

	response.UID = r.UID
	review := admissionv1.AdmissionReview{Response: &response.AdmissionResponse}
	review.SetGroupVersionKind(admissionv1.SchemeGroupVersion.WithKind("AdmissionReview"))
	w.Header().Set("Content-Type", "application/json")
	if err := json.NewEncoder(w).Encode(review); err != nil {
		log.Log.Error(err, "Could not send an answer", f.describe(r)...)
	}
}

var errBug = errors.New("capiguard hit a bug")

// recovering turns a panic into an error. Every goroutine that a handler starts needs it too.
func recovering(work func() error) (err error) {
	defer func() {
		if recovered := recover(); recovered != nil {
			if err, _ = recovered.(error); errors.Is(err, errBug) {
				return // inParallel passed it on, and it has been logged.
			}
			err = fmt.Errorf("%w: %v", errBug, recovered)
			log.Log.Error(err, "A handler panicked", "stack", string(debug.Stack()))
		}
	}()
	return work()
}

func (f *failOpen) describe(r admission.Request) []any {
	return []any{
		"webhook", f.path, "kind", r.Kind.Kind, "namespace", r.Namespace, "name", r.Name, "user", r.UserInfo.Username, "dryRun", isDryRun(r),
	}
}

// inParallel calls do for each number below n, all at once. It passes a panic on to its caller, and so to the user's warning.
func inParallel(n int, do func(i int)) {
	var group errgroup.Group
	for i := range n {
		group.Go(func() error { return recovering(func() error { do(i); return nil }) })
	}
	if err := group.Wait(); err != nil {
		panic(err)
	}
}
