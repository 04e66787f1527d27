package webhooks

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
)

// The review is from the lab: a label changes on a pool that has 20 revisions.
func BenchmarkAnswer(b *testing.B) {
	relabel, err := os.ReadFile("testdata/update.json")
	require.NoError(b, err)
	handlers := denying("no", interceptor.Funcs{})
	for _, test := range []struct {
		name, path string
		review     []byte
		answer     string
	}{
		{"history", "/history", relabel, `"patch":`},
		{"no clone changes", ownersPath, bytes.Replace(relabel, []byte(`tier":"t1"`), []byte(`tier":"t-20"`), 1), `"allowed":true}`},
	} {
		b.Run(test.name, func(b *testing.B) {
			b.ReportAllocs()
			request := httptest.NewRequestWithContext(b.Context(), http.MethodPost, "/", bytes.NewReader(test.review))
			recorder := httptest.NewRecorder()
			for b.Loop() {
				recorder.Body.Reset()
				request.Body = io.NopCloser(bytes.NewReader(test.review))
				handlers[test.path].ServeHTTP(recorder, request)
			}
			require.Contains(b, recorder.Body.String(), test.answer)
		})
	}
}
