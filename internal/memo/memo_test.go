package memo

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/capiguard/capiguard/internal/capi"
)

// readerWhoseFirstReadIs reads one object through a Client. Every request after the first succeeds.
func readerWhoseFirstReadIs(first func(context.Context) error) (read func(context.Context) error, requests *int) {
	requests = new(int)
	c := Client(fake.NewClientBuilder().WithScheme(capi.NewScheme()).WithInterceptorFuncs(interceptor.Funcs{
		Get: func(ctx context.Context, _ client.WithWatch, _ client.ObjectKey, _ client.Object, _ ...client.GetOption) error {
			if *requests++; *requests == 1 {
				return first(ctx)
			}
			return nil
		},
	}).Build())
	return func(ctx context.Context) error { return c.Get(ctx, client.ObjectKey{Name: "a"}, &clusterv1.Machine{}) }, requests
}

func TestOnlyALastingFailureIsGivenToLaterCallers(t *testing.T) {
	for name, test := range map[string]struct {
		failure error
		lasting bool
	}{
		"a missing object stays missing":       {apierrors.NewNotFound(schema.GroupResource{}, "a"), true},
		"a missing right stays missing":        {apierrors.NewForbidden(schema.GroupResource{}, "a", errors.New("no")), true},
		"a server's error is tried again":      {apierrors.NewInternalError(errors.New("etcd")), false},
		"a broken connection is tried again":   {errors.New("connection reset"), false},
		"an overloaded server is tried again ": {apierrors.NewTooManyRequests("later", 1), false},
	} {
		t.Run(name, func(t *testing.T) {
			read, requests := readerWhoseFirstReadIs(func(context.Context) error { return test.failure })
			require.ErrorIs(t, read(t.Context()), test.failure)
			if test.lasting {
				require.ErrorIs(t, read(t.Context()), test.failure)
				assert.Equal(t, 1, *requests)
				return
			}
			require.NoError(t, read(t.Context()))
			require.NoError(t, read(t.Context()))
			assert.Equal(t, 2, *requests)
		})
	}
}

func TestEachCallerOfAHangingReadKeepsItsOwnDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		read, _ := readerWhoseFirstReadIs(func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
		start := time.Now()
		call := func(timeout, wantAfter time.Duration, want error) {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			assert.Equal(t, want, read(ctx))
			assert.Equal(t, wantAfter, time.Since(start))
		}
		go call(time.Minute, time.Minute, context.DeadlineExceeded)
		synctest.Wait()
		go call(time.Second, time.Second, context.DeadlineExceeded)
		call(time.Hour, time.Minute, nil)
		synctest.Wait()
	})
}
