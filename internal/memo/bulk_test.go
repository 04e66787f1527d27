package memo

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/capiguard/capiguard/internal/capi"
)

func TestManyReadsOfAKindBecomeOneListWithTheSameAnswers(t *testing.T) {
	const total = 2 * singleReads
	for name, test := range map[string]struct {
		namespaces   int
		onlyNarrowly bool
		requests     int
	}{
		"in one namespace":                 {namespaces: 1, requests: singleReads + 1},
		"in many namespaces":               {namespaces: total, requests: 2*singleReads + 1},
		"but not for one who may not list": {namespaces: total, onlyNarrowly: true, requests: 2*total + 2},
	} {
		t.Run(name, func(t *testing.T) {
			var machines []client.Object
			for i := range total {
				machines = append(machines, &clusterv1.Machine{ObjectMeta: metav1.ObjectMeta{
					Namespace: fmt.Sprint("n", i%test.namespaces), Name: fmt.Sprint("m", i), Labels: map[string]string{"pool": fmt.Sprint(i)},
				}})
			}
			requests := 0
			reader := Client(fake.NewClientBuilder().WithScheme(capi.NewScheme()).WithObjects(machines...).WithInterceptorFuncs(interceptor.Funcs{
				Get: func(ctx context.Context, c client.WithWatch, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
					requests++
					return c.Get(ctx, key, into)
				},
				List: func(ctx context.Context, c client.WithWatch, into client.ObjectList, options ...client.ListOption) error {
					if requests++; test.onlyNarrowly && len(options) == 1 {
						return errors.New("forbidden")
					}
					return c.List(ctx, into, options...)
				},
			}).Build())

			for _, want := range machines {
				var one clusterv1.Machine
				require.NoError(t, reader.Get(t.Context(), client.ObjectKeyFromObject(want), &one))
				assert.Equal(t, want.GetLabels(), one.Labels)
				var pool clusterv1.MachineList
				require.NoError(t, reader.List(t.Context(), &pool, client.InNamespace(want.GetNamespace()), client.MatchingLabels(want.GetLabels())))
				require.Len(t, pool.Items, 1)
				assert.Equal(t, want.GetName(), pool.Items[0].Name)
			}
			assert.True(t, apierrors.IsNotFound(reader.Get(t.Context(), client.ObjectKey{Namespace: "n0", Name: "absent"}, &clusterv1.Machine{})))
			assert.Equal(t, test.requests, requests)
		})
	}
}
