package webhooks

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/preflight"
)

const templatesPath = "/preflight/templates"

// toyPools are pools that share the template of toyTemplate, after its CRD.
func toyPools(n int) []client.Object {
	objects := []client.Object{&apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{
		Name: "toymachinetemplates.example.com", Labels: map[string]string{"cluster.x-k8s.io/v1beta2": "v1"},
	}}}
	for i := range n {
		pool := &clusterv1.MachineDeployment{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: fmt.Sprintf("pool-%04d", i)}}
		pool.Spec.ClusterName = "shop"
		pool.Spec.Template.Spec.InfrastructureRef = capi.Ref{APIGroup: "example.com", Kind: "ToyMachineTemplate", Name: "large"}
		objects = append(objects, pool)
	}
	return objects
}

func toyTemplate(t *testing.T) []byte {
	return review(t, func(r *admissionv1.AdmissionRequest) {
		r.Kind.Kind, r.Name, r.DryRun = "ToyMachineTemplate", "large", new(true)
		r.Object.Raw = []byte(`{"apiVersion":"example.com/v1","kind":"ToyMachineTemplate","metadata":{"name":"large"},` +
			`"spec":{"template":{"spec":{}}}}`)
	})
}

func TestATemplateThatManyOwnersShare(t *testing.T) {
	const owners = 1000
	denial := apierrors.NewInvalid(capi.Machine.GroupKind(), "probe", field.ErrorList{field.Required(field.NewPath("spec", "size"), "no")})
	for _, test := range []struct {
		name string
		// admit answers the probe for the pool with a number.
		admit        func(ctx context.Context, pool int) error
		mode         policy.Mode
		allowed      bool
		words        []string
		atMostProbes int
	}{
		{
			name: "a fault in the template is refused after a few probes", admit: func(context.Context, int) error { return denial },
			atMostProbes: firstBatch,
			words: []string{
				"MachineDeployment pool-0000, MachineDeployment pool-0001 and MachineDeployment pool-0002 could not", "997 more owners",
			},
		},
		{
			name: "so is a warning given", admit: func(context.Context, int) error { return denial }, mode: "warn", allowed: true,
			atMostProbes: firstBatch,
			words:        []string{"Allowed because", "997 more owners"},
		},
		{
			name: "a fault for one owner in the middle is found", atMostProbes: 550, words: []string{"MachineDeployment pool-0500 could not"},
			admit: func(_ context.Context, pool int) error { return map[int]error{500: denial}[pool] },
		},
		{
			name: "a denial is kept when time runs out for the others", atMostProbes: firstBatch,
			words: []string{"MachineDeployment pool-0001 could not"},
			admit: func(ctx context.Context, pool int) error {
				if pool == 1 {
					return denial
				}
				<-ctx.Done()
				return ctx.Err()
			},
		},
		{
			name: "those for whom there was no time are counted", allowed: true, atMostProbes: 100,
			words: []string{"955 more owners, for which it was not tried"},
			admit: func(context.Context, int) error {
				<-time.After(700 * time.Millisecond)
				return nil
			},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var probes atomic.Int32
				options := denyingOptions("", interceptor.Funcs{}, toyPools(owners)...)
				options.Mode = test.mode
				options.Checker = preflight.NewChecker(interceptor.NewClient(options.Client.(client.WithWatch), interceptor.Funcs{
					Create: func(ctx context.Context, _ client.WithWatch, clone client.Object, _ ...client.CreateOption) error {
						var pool int
						_, err := fmt.Sscanf(clone.GetName(), "pool-%d", &pool)
						probes.Add(1)
						return cmp.Or(err, test.admit(ctx, pool))
					},
				}), preflight.Options{})

				response := post(t, Handlers(options)[templatesPath], toyTemplate(t))
				require.Equal(t, test.allowed, response.Allowed, response.Warnings)
				said := strings.Join(response.Warnings, "\n") + cmp.Or(response.Result, &metav1.Status{}).Message
				for _, words := range test.words {
					assert.Contains(t, said, words)
				}
				assert.Less(t, len(said), 1000)
				assert.LessOrEqual(t, int(probes.Load()), test.atMostProbes)
			})
		})
	}
}

// A real cache lags for milliseconds, and never on demand.
func TestADeniedTemplateGetsTheSameAnswerHoweverTheCacheLags(t *testing.T) {
	without, with, template := denyingOptions("no", interceptor.Funcs{}, toyPools(0)...),
		denyingOptions("no", interceptor.Funcs{}, toyPools(1)...), toyTemplate(t)

	for name, cache := range map[string]Cache{"has the owner": with.Cache, "has no owner": without.Cache} {
		t.Run("the cache "+name, func(t *testing.T) {
			owned, orphaned := with, without
			owned.Cache, orphaned.Cache = cache, cache

			response := post(t, Handlers(owned)[templatesPath], template)
			require.False(t, response.Allowed, response.Warnings)
			assert.Contains(t, response.Result.Message, "MachineDeployment pool-0000 could not create machines")

			response = post(t, Handlers(orphaned)[templatesPath], template)
			assert.True(t, response.Allowed)
			assert.Contains(t, strings.Join(response.Warnings, "\n"), "nothing refers to the template yet")
		})
	}
}
