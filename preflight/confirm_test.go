package preflight_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/preflight"
)

// inTurn gives each probe the next answer, and lets any further one hang.
func inTurn(answers ...error) func(context.Context, client.Object) error {
	return func(ctx context.Context, _ client.Object) (answer error) {
		if len(answers) == 0 {
			<-ctx.Done()
			return ctx.Err()
		}
		answer, answers = answers[0], answers[1:]
		return answer
	}
}

func TestWhatASecondProbeIsFor(t *testing.T) {
	denial := fromWebhook(status(403, "not today"))
	for _, test := range []struct {
		name    string
		answers []error
		stored  []client.Object
		cause   preflight.Cause
		detail  string
	}{
		{"a webhook's denial that passes is none", []error{denial, nil}, wholeCluster(), "", ""},
		{"one that comes again stands", []error{denial, denial}, wholeCluster(), preflight.ByWebhook, "not today"},
		{"one that cannot be confirmed is still told", []error{denial}, wholeCluster(), preflight.Timeout, "confirm this denial: not today"},
		{"the schema needs no second word", []error{invalid(slowDisk())}, wholeCluster(), preflight.BySchema, "throughput"},
		{"no answer is a timeout", nil, wholeCluster(), preflight.Timeout, "no answer came in time"},
		{"unless the webhook may wait for the Cluster", nil, nil, preflight.WaitsForCluster, "may be waiting for the Cluster"},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				checker := preflight.NewChecker(apiServer(inTurn(test.answers...), test.stored...), preflight.Options{})
				f := checker.Check(t.Context(), only(preflight.Infrastructure, md()))[0]
				assert.Equal(t, test.cause, f.Cause)
				assert.Contains(t, f.Detail, test.detail)
			})
		})
	}
}

func TestAKindThatIsNotKnownIsNotTakenForAnother(t *testing.T) {
	result := preflight.NewChecker(apiServer(answering(nil)), preflight.Options{}).Check(t.Context(),
		preflight.Subject{Owner: md(`kind: MachinePool`)})
	assert.Equal(t, preflight.Unchecked, result.Verdict())
	assert.Contains(t, result.String(), "does not know how a MachinePool")
}
