package webhooks

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

func assertAllowedUnchecked(t *testing.T, response *admissionv1.AdmissionResponse, why string) {
	t.Helper()
	assert.True(t, response.Allowed)
	assert.Nil(t, response.Result)
	assert.Nil(t, response.Patch)
	require.Len(t, response.Warnings, 1)
	assert.Regexp(t, "^capiguard: allowed without a check: .*"+why, response.Warnings[0])
}

func TestAHandlerThatGoesWrongAllowsWithAWarning(t *testing.T) {
	for _, test := range []struct {
		name   string
		handle handler
		why    string
	}{
		{"it fails", func(context.Context, admission.Request) (admission.Response, error) {
			return admission.Response{}, errors.New("boom")
		}, "boom"},
		{"it fails halfway to a refusal or a patch", func(context.Context, admission.Request) (admission.Response, error) {
			return admission.Response{AdmissionResponse: admissionv1.AdmissionResponse{Patch: []byte("[]")}}, errors.New("boom")
		}, "boom"},
		{"it panics", func(context.Context, admission.Request) (admission.Response, error) { panic("boom") }, "capiguard hit a bug: boom"},
		{"one of its goroutines panics", func(context.Context, admission.Request) (admission.Response, error) {
			inParallel(1, func(int) { panic("boom") })
			return admission.Allowed(""), nil
		}, "capiguard hit a bug: boom"},
		{"it waits for ever", func(ctx context.Context, _ admission.Request) (admission.Response, error) {
			<-ctx.Done()
			return admission.Response{}, ctx.Err()
		}, "deadline exceeded"},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				answers := prometheus.NewCounterVec(prometheus.CounterOpts{Name: "answers"}, []string{"webhook", "answer"})
				response := post(t, &failOpen{path: "/test", handle: test.handle, answers: answers}, review(t))

				assertAllowedUnchecked(t, response, test.why)
				assert.EqualValues(t, "uid-1", response.UID)
				assert.InDelta(t, 1, testutil.ToFloat64(answers.WithLabelValues("/test", "failed")), 0)
			})
		})
	}
}

func TestADenialThatCannotBeConfirmedAllowsWithAWarning(t *testing.T) {
	// Whichever read fails, it might have found the pause or the label that excuses the write.
	var reads, failing int
	handler := denying("no", interceptor.Funcs{
		Get: func(ctx context.Context, c client.WithWatch, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
			if reads++; failing > 0 && reads >= failing {
				return errors.New("connection reset")
			}
			return c.Get(ctx, key, into)
		},
	})[ownersPath]
	require.False(t, post(t, handler, review(t)).Allowed)
	require.Positive(t, reads)

	for failing = reads; failing > 0; failing-- {
		reads = 0
		assertAllowedUnchecked(t, post(t, handler, review(t)), "connection reset")
	}
}

func TestAReviewThatMakesNoSenseIsNeverRefused(t *testing.T) {
	type in = admissionv1.AdmissionRequest
	handlers := denying("no", interceptor.Funcs{})
	whole := review(t)
	require.False(t, post(t, handlers[ownersPath], whole).Allowed, "the review is refused while it is whole")

	for _, test := range []struct {
		name string
		body []byte
		why  string
	}{
		{"it is empty", nil, "decoding the review"},
		{"it is not JSON", []byte("kind: AdmissionReview"), "decoding the review"},
		{"it is cut short", whole[:len(whole)/2], "decoding the review"},
		{"it is null", []byte("null"), "holds no request"},
		{"its request is null", []byte(`{"request":null}`), "holds no request"},
		{"it is nested without end", append([]byte(`{"request":{"object":`), bytes.Repeat([]byte("["), maxReview/2)...), "decoding the review"},
		{"its request is a list", []byte(`{"request":[]}`), "decoding the review"},
		{"it is too large", append(bytes.Repeat([]byte(" "), maxReview), whole...), "larger than 7 MiB"},
		{"it has no object", review(t, func(r *in) { r.Object.Raw = nil }), "lacks an object"},
		{"it is an update with a null oldObject", review(t, func(r *in) { r.Operation = admissionv1.Update }), "lacks an object"},
		{"it is a deletion", review(t, func(r *in) { r.Operation = admissionv1.Delete }), "only the creation or update"},
		{"it is of a subresource", review(t, func(r *in) { r.SubResource = "status" }), "only the creation or update"},
		{"its object is a string", review(t, func(r *in) { r.Object.Raw = []byte(`"shop"`) }), ""},
		{"its kind is unknown", review(t, func(r *in) {
			r.Kind.Kind, r.Object.Raw = "Machine", []byte(strings.Replace(deployment, "MachineDeployment", "Machine", 1))
		}), `"Machine"`},
	} {
		for path, handler := range handlers {
			why := test.why
			if path == deletionPath {
				why = ""
			}
			t.Run(test.name+" at "+path, func(t *testing.T) {
				assertAllowedUnchecked(t, post(t, handler, test.body), why)
			})
		}
	}
	t.Run("its connection breaks", func(t *testing.T) {
		assertAllowedUnchecked(t, stream(t, handlers[ownersPath], iotest.ErrReader(io.ErrUnexpectedEOF)), "reading the review")
	})
}

func TestAWarningDoesNotQuoteAnObjectThatCannotBeDecoded(t *testing.T) {
	response := post(t, denying("no", interceptor.Funcs{})[ownersPath], review(t, func(r *admissionv1.AdmissionRequest) {
		r.Object.Raw = []byte(`{"spec":{"files":[{"content":"hunter2"}]}}`)
	}))
	assertAllowedUnchecked(t, response, "not a Kubernetes object")
	assert.NotContains(t, response.Warnings[0], "hunter2")
}
