package webhooks

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capiguard/capiguard/internal/install/ping"
)

func pinging(dryRun bool) func(*admissionv1.AdmissionRequest) {
	return func(r *admissionv1.AdmissionRequest) {
		r.DryRun, r.Options.Raw = &dryRun, []byte(`{"fieldManager":"`+ping.Manager+`"}`)
	}
}

func TestOnlyADryRunGetsAReplyAndItChangesNoVerdict(t *testing.T) {
	owners := denying("no", interceptor.Funcs{})[ownersPath]
	for _, dryRun := range []bool{true, false} {
		response := post(t, owners, review(t, pinging(dryRun)))
		assert.False(t, response.Allowed)
		_, replied := ping.Parse(strings.Join(response.Warnings, ""))
		assert.Equal(t, dryRun, replied)
	}
}

func TestAReplyCarriesTheHandlersError(t *testing.T) {
	broken := interceptor.Funcs{Get: func(context.Context, client.WithWatch, client.ObjectKey, client.Object, ...client.GetOption) error {
		return errors.New("out of \"luck\"\n" + strings.Repeat("x", 5000))
	}}
	response := post(t, denying("no", broken)[ownersPath], review(t, pinging(true)))
	assert.True(t, response.Allowed)
	require.Len(t, response.Warnings, 1)
	reply, ok := ping.Parse(response.Warnings[0])
	require.True(t, ok, response.Warnings[0])
	assert.Equal(t, ownersPath, reply.Path)
	assert.Contains(t, reply.Failure, `out of "luck"`)
}

func TestADeletionAsksForAReplyByItsGracePeriod(t *testing.T) {
	asks := func(dryRun bool, seconds int64) bool {
		r := admission.Request{AdmissionRequest: admissionv1.AdmissionRequest{DryRun: &dryRun}}
		r.Options.Raw = fmt.Appendf(nil, `{"gracePeriodSeconds":%d}`, seconds)
		return asksForReply(r)
	}
	assert.True(t, asks(true, ping.GracePeriod))
	assert.False(t, asks(true, 30), "a user's dry run")
	assert.False(t, asks(false, ping.GracePeriod), "a real deletion")
}
