package webhooks

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/capiguard/capiguard/internal/graph"
)

// slowToConfirm is a cache in front of an API server that takes a while for each read.
type slowToConfirm struct {
	Cache
	delay time.Duration
}

func (s slowToConfirm) Objects(live client.Reader, freshReads int) graph.Reader {
	if freshReads == 0 {
		return s.Cache.Objects(live, 0)
	}
	return slowObjects{s.Cache.Objects(live, freshReads), s.delay}
}

type slowObjects struct {
	graph.Reader
	delay time.Duration
}

func (s slowObjects) Get(ctx context.Context, key graph.Key) (*unstructured.Unstructured, error) {
	select {
	case <-time.After(s.delay):
		return s.Reader.Get(ctx, key)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func scaling(t *testing.T) []byte {
	return review(t, func(r *admissionv1.AdmissionRequest) {
		r.Operation, r.OldObject.Raw = admissionv1.Update, []byte(deployment)
		r.Object.Raw = []byte(strings.Replace(deployment, `"spec":{`, `"spec":{"replicas":3,`, 1))
	})
}

func TestASlowAPIServerDoesNotHideWhatARuleFound(t *testing.T) {
	for _, test := range []struct {
		name     string
		paused   bool
		delay    time.Duration
		warnings []string
	}{
		{"a sound write does not wait for it", false, time.Hour, nil},
		{"a finding has more time than the search", true, rulesTime + time.Millisecond, []string{"capiguard: Paused: "}},
		{"one that is not confirmed is named", true, time.Hour, []string{"capiguard: the rule Paused was not checked: no answer came in time"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster := &clusterv1.Cluster{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "shop"}}
				cluster.Spec.Paused = &test.paused
				options := denyingOptions("no", interceptor.Funcs{}, cluster)
				options.Cache = slowToConfirm{options.Cache, test.delay}

				start := time.Now()
				response := post(t, Handlers(options)[ownersPath], scaling(t))
				assert.True(t, response.Allowed)
				if assert.Len(t, response.Warnings, len(test.warnings)) {
					for i, words := range test.warnings {
						assert.Contains(t, response.Warnings[i], words)
					}
				}
				assert.Equal(t, test.paused, time.Since(start) > 0, "only a finding is worth a wait")
				assert.LessOrEqual(t, time.Since(start), deadline)
			})
		})
	}
}

// slowToSearch is a cache that lacks the objects of a write, in front of an API server that does not answer.
type slowToSearch struct{ Cache }

func (s slowToSearch) Objects(live client.Reader, freshReads int) graph.Reader {
	return slowObjects{s.Cache.Objects(live, freshReads), time.Hour}
}

func TestASearchThatRunsOutOfTimeIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options := denyingOptions("no", interceptor.Funcs{})
		options.Cache = slowToSearch{options.Cache}

		start := time.Now()
		response := post(t, Handlers(options)[ownersPath], scaling(t))
		assert.True(t, response.Allowed)
		require.Len(t, response.Warnings, 1)
		assert.Regexp(t, `^capiguard: the rule \w+ was not checked: no answer came in time`, response.Warnings[0])
		assert.Equal(t, rulesTime, time.Since(start))
	})
}
