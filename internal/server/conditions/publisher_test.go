package conditions_test

import (
	"context"
	"errors"
	"io"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/internal/server/conditions"
	"github.com/capiguard/capiguard/internal/server/metrics"
)

func TestPublishingTheSameDenialTwice(t *testing.T) {
	const news = "Warning MachineDenied MachinesAdmissible is False: no"
	judged := func(is metav1.ConditionStatus, message string, generation int64) []metav1.Condition {
		return []metav1.Condition{{Type: "MachinesAdmissible", Status: is, Reason: "MachineDenied", Message: message,
			ObservedGeneration: generation}}
	}
	outage := apierrors.NewInternalError(errors.New("conversion webhook failed"))
	quota := apierrors.NewForbidden(schema.GroupResource{}, "event", errors.New("exceeded quota"))
	conflict := apierrors.NewConflict(schema.GroupResource{}, "pool", errors.New("modified"))

	for _, test := range []struct {
		name            string
		has             []metav1.Condition
		answer, wantErr error
		// firstEvent is the answer to the first Event.
		firstEvent error
		applies    int
		events     []string
		counted    float64
	}{
		{name: "writes nothing to an object that has it", has: judged("False", "no", 2), counted: 1},
		{name: "writes new words with no Event", has: judged("False", "nay", 2), applies: 2, counted: 1},
		{name: "writes a new generation with no Event", has: judged("False", "no", 1), applies: 2, counted: 1},
		{name: "gives one Event for a new status", has: judged("True", "", 2), applies: 2, events: []string{news}, counted: 1},
		{name: "gives the Event and the metric while it cannot write", answer: outage, wantErr: outage, applies: 2, events: []string{news},
			counted: 1},
		{name: "sends an Event again that was lost", firstEvent: io.EOF, applies: 2, events: []string{news, news}, counted: 1},
		{name: "gives up on an Event that is refused", firstEvent: quota, applies: 2, events: []string{news}, counted: 1},
		{name: "does not fail for an Event that cannot be stored", firstEvent: outage, applies: 2, events: []string{news}, counted: 1},
		{name: "tells nothing of an object that has changed since", answer: conflict, wantErr: conflict, applies: 2},
		{name: "tells nothing of an object that has gone", answer: apierrors.NewNotFound(schema.GroupResource{}, "pool"), applies: 2},
	} {
		run := func(t *testing.T) {
			var applies int
			var told []string
			c := fake.NewClientBuilder().WithInterceptorFuncs(interceptor.Funcs{
				SubResourceApply: func(context.Context, client.Client, string, runtime.ApplyConfiguration, ...client.SubResourceApplyOption) error {
					applies++
					return test.answer
				},
				Create: func(_ context.Context, _ client.WithWatch, object client.Object, _ ...client.CreateOption) error {
					event := object.(*eventsv1.Event)
					if told = append(told, event.Type+" "+event.Reason+" "+event.Note); len(told) == 1 {
						return test.firstEvent
					}
					return nil
				},
			}).Build()
			m := metrics.New(prometheus.NewRegistry(), time.Now)
			publisher := conditions.NewPublisher(c, m)
			pool := &clusterv1.MachineDeployment{ObjectMeta: metav1.ObjectMeta{Name: "pool", Generation: 2}}

			var errs []error
			for range 2 {
				errs = append(errs, publisher.Publish(t.Context(), conditions.Target{Kind: kinds.MachineDeployment.GroupVersionKind, Object: pool,
					Conditions: test.has}, judged("False", "no", 0)[0]))
			}
			require.ErrorIs(t, errors.Join(errs...), test.wantErr)

			letEventsEnd()
			gauge := m.Conditions.WithLabelValues("MachineDeployment", "MachinesAdmissible", "False", "MachineDenied")
			assert.Equal(t, test.applies, applies)
			assert.Equal(t, test.events, told)
			assert.InDelta(t, test.counted, testutil.ToFloat64(gauge), 0)

			key := graph.Key{GroupKind: kinds.MachineDeployment.GroupKind(), Namespace: pool.GetNamespace(), Name: pool.GetName()}
			publisher.Forget(key, "MachinesAdmissible")
			assert.Zero(t, testutil.ToFloat64(gauge))
		}
		t.Run(test.name, func(t *testing.T) { synctest.Test(t, run) })
	}
}

// letEventsEnd moves the test's own clock past the last retry. Only Wait
// orders the senders' writes before the test's reads.
func letEventsEnd() {
	<-time.After(time.Hour)
	synctest.Wait()
}

func TestEventsThatHangHoldUpNoConditionAndAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hanging atomic.Int64
		c := fake.NewClientBuilder().WithInterceptorFuncs(interceptor.Funcs{
			SubResourceApply: func(context.Context, client.Client, string, runtime.ApplyConfiguration, ...client.SubResourceApplyOption) error {
				return nil
			},
			Create: func(ctx context.Context, _ client.WithWatch, _ client.Object, _ ...client.CreateOption) error {
				hanging.Add(1)
				defer hanging.Add(-1)
				<-ctx.Done()
				return ctx.Err()
			},
		}).Build()
		publisher := conditions.NewPublisher(c, metrics.New(prometheus.NewRegistry(), time.Now))

		start := time.Now()
		for i := range 1100 {
			pool := &clusterv1.MachineDeployment{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(i)}}
			require.NoError(t, publisher.Publish(t.Context(), conditions.Target{Kind: kinds.MachineDeployment.GroupVersionKind, Object: pool},
				metav1.Condition{Type: "MachinesAdmissible", Status: "True"}))
		}
		synctest.Wait()
		assert.Zero(t, time.Since(start))
		assert.EqualValues(t, 1000, hanging.Load())

		letEventsEnd()
		assert.Zero(t, hanging.Load())
	})
}
