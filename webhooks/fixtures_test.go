package webhooks

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/server/metrics"
	"github.com/capiguard/capiguard/preflight"
)

const (
	ownersPath = "/preflight/owners"
	deployment = `{"apiVersion":"cluster.x-k8s.io/v1beta2","kind":"MachineDeployment","metadata":{"name":"shop-workers"},` +
		`"spec":{"clusterName":"shop","template":{"spec":{"version":"v1.34.3"}}}}`
)

// denying serves a cluster whose schema refuses every clone in these words, so
// a write that is allowed was not allowed for being sound.
func denying(words string, faults interceptor.Funcs) map[string]http.Handler {
	return Handlers(denyingOptions(words, faults))
}

func denyingOptions(words string, faults interceptor.Funcs, stored ...client.Object) Options {
	faults.Create = func(_ context.Context, _ client.WithWatch, clone client.Object, _ ...client.CreateOption) error {
		return apierrors.NewInvalid(capi.Machine.GroupKind(), clone.GetName(),
			field.ErrorList{field.Required(field.NewPath("spec", "version"), words)})
	}
	c := fake.NewClientBuilder().WithScheme(capi.NewScheme()).WithObjects(stored...).WithInterceptorFuncs(faults).Build()
	return Options{
		Client: c, Cache: uncached{fleet.Live{Reader: c}}, Live: fleet.Live{Reader: c}, Checker: preflight.NewChecker(c, preflight.Options{}),
		Metrics: metrics.New(prometheus.NewRegistry(), time.Now), Mode: "enforce",
		ExpectDeletion: func(context.Context, *unstructured.Unstructured, string) error { return nil },
	}
}

// review is the creation of a deployment, unless edits say otherwise.
func review(t *testing.T, edits ...func(*admissionv1.AdmissionRequest)) []byte {
	t.Helper()
	r := &admissionv1.AdmissionRequest{
		UID: "uid-1", Kind: metav1.GroupVersionKind(kinds.MachineDeployment.GroupVersionKind), Namespace: "shop", Name: "shop-workers",
		Operation: admissionv1.Create, Object: runtime.RawExtension{Raw: []byte(deployment)},
	}
	for _, edit := range edits {
		edit(r)
	}
	body, err := json.Marshal(admissionv1.AdmissionReview{Request: r})
	require.NoError(t, err)
	return body
}

func post(t *testing.T, handler http.Handler, body []byte) *admissionv1.AdmissionResponse {
	t.Helper()
	return stream(t, handler, bytes.NewReader(body))
}

func stream(t *testing.T, handler http.Handler, body io.Reader) *admissionv1.AdmissionResponse {
	t.Helper()
	recorder := httptest.NewRecorder()
	handler.ServeHTTP(recorder, httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", body))
	require.Equal(t, http.StatusOK, recorder.Code)
	require.Equal(t, "application/json", recorder.Header().Get("Content-Type"))

	var reply admissionv1.AdmissionReview
	require.NoError(t, json.Unmarshal(recorder.Body.Bytes(), &reply))
	require.Equal(t, metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"}, reply.TypeMeta)
	require.NotNil(t, reply.Response)
	return reply.Response
}

// uncached stands in for the cache.
type uncached struct{ View }

func (u uncached) Objects(client.Reader, int) graph.Reader { return fleet.Objects(u) }
