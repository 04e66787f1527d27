package preflight_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/preflight"
)

func TestAProbeThatGoesWrongSpoilsOnlyItsOwnFinding(t *testing.T) {
	for _, test := range []struct {
		name  string
		fault func(released <-chan struct{})
		cause preflight.Cause
	}{
		{"it panics", func(<-chan struct{}) { panic("boom") }, preflight.Failed},
		{"it hangs, deaf to its context", func(released <-chan struct{}) { <-released }, preflight.Timeout},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				released := make(chan struct{})
				defer close(released)
				checker := preflight.NewChecker(apiServer(func(_ context.Context, clone client.Object) error {
					if kindOf(clone) == "AWSMachine" {
						test.fault(released)
					}
					return nil
				}), preflight.Options{})

				result := checker.Check(t.Context(), preflight.Subject{Owner: md()})
				assert.Equal(t, preflight.Unchecked, result[0].Verdict)
				assert.Equal(t, test.cause, result[0].Cause)
				assert.Len(t, result.With(preflight.Admitted), 2)
			})
		})
	}
}

func TestAPanicGivesBackItsPlaceInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		checker := preflight.NewChecker(apiServer(func(context.Context, client.Object) error { panic("boom") }),
			preflight.Options{MaxInFlight: 1})
		result := checker.Check(t.Context(), preflight.Subject{Owner: md()})
		assert.Len(t, result.Where(func(f preflight.Finding) bool { return f.Cause == preflight.Failed }), 3)
	})
}

func TestProbesGoOutAtOnceUpToTheCap(t *testing.T) {
	for _, test := range []struct {
		name      string
		cap, want int
	}{
		{"all twelve fit under the default", 0, 12},
		{"checks share one cap", 5, 5},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var started atomic.Int32
				released := make(chan struct{})
				checker := preflight.NewChecker(apiServer(func(context.Context, client.Object) error {
					started.Add(1)
					<-released
					return nil
				}), preflight.Options{MaxInFlight: test.cap})

				results := make([]preflight.Result, 4)
				for i := range results {
					go func() { results[i] = checker.Check(t.Context(), preflight.Subject{Owner: md()}) }()
				}
				synctest.Wait()
				assert.EqualValues(t, test.want, started.Load())

				close(released)
				synctest.Wait()
				assert.Len(t, slices.Concat(results...).With(preflight.Admitted), 12)
			})
		})
	}
}

func TestInABurstThatIsTooLargeEveryFaultyTemplateIsStillDenied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// In a check's 3 s, five places in flight serve 20 probes. The ten owners have 30 clones.
		checker := preflight.NewChecker(apiServer(func(ctx context.Context, clone client.Object) error {
			select {
			case <-time.After(700 * time.Millisecond):
			case <-ctx.Done():
			}
			if kindOf(clone) == "AWSMachine" && strings.HasPrefix(clone.GetName(), "faulty") {
				return apierrors.NewInvalid(schema.GroupKind{Kind: "AWSMachine"}, clone.GetName(),
					field.ErrorList{field.Required(field.NewPath("spec", "ami"), "")})
			}
			return ctx.Err()
		}), preflight.Options{MaxInFlight: 5})

		results := make([]preflight.Result, 10)
		var checks sync.WaitGroup
		for i := range results {
			owner := md()
			owner.SetName([]string{"sound", "faulty"}[i%2])
			checks.Go(func() { results[i] = checker.Check(t.Context(), preflight.Subject{Owner: owner}) })
		}
		checks.Wait()
		for i := 1; i < len(results); i += 2 {
			assert.Equal(t, preflight.Denied, results[i].Verdict())
			assert.Empty(t, results[i].With(preflight.Unchecked), "what was given up draws no warning")
		}
	})
}
