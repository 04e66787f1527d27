package webhooks

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

const override = ". To apply it anyway, set the annotation capiguard.io/preflight: warn"

func TestARefusalIsForbiddenAndSaysHowToOverrideIt(t *testing.T) {
	const denial = "MachineDeployment shop-workers could not create machines: its Machine is denied: spec.version: too old"
	response := post(t, denying("too old", interceptor.Funcs{})[ownersPath], review(t))

	assert.False(t, response.Allowed)
	assert.EqualValues(t, "uid-1", response.UID)
	assert.Equal(t, &metav1.Status{
		Code: 403, Reason: metav1.StatusReasonForbidden, Message: denial + override,
		Details: &metav1.StatusDetails{
			Kind: "MachineDeployment", Name: "shop-workers",
			Causes: []metav1.StatusCause{{Type: metav1.CauseTypeForbidden, Message: denial}},
		},
	}, response.Result)
}

func TestARefusalNeverInvitesAForcedReplace(t *testing.T) {
	for _, words := range []string{
		"field is immutable", "cannot change an immutable field", "Is Immutable", "is\n\timmutable", "is\u00a0immutable",
		"this is immutable field", "immutable immutable field field",
	} {
		t.Run("on "+words, func(t *testing.T) {
			response := post(t, denying(words, interceptor.Funcs{})[ownersPath], review(t))
			require.False(t, response.Allowed)
			status, err := json.Marshal(response.Result)
			require.NoError(t, err)
			assert.NotRegexp(t, `(?i)is\s+immutable|immutable\s+field`, string(status))
			assert.Contains(t, response.Result.Message, "unchangeable")
		})
	}
}

func TestARefusalForManyOwnersIsCutBeforeTheOverride(t *testing.T) {
	var a answer
	for range 50 {
		a.deny(strings.Repeat("no ", 300), "")
	}
	status := a.response(admission.Request{}).Result
	assert.Less(t, len(status.Message), 9<<10)
	assert.True(t, strings.HasSuffix(status.Message, "…"+override))
	assert.Len(t, status.Details.Causes, 50)
}

func TestAWarningIsOnePrintableLine(t *testing.T) {
	for _, test := range []struct{ name, warning, want string }{
		{"lines are joined", "blocked:\r\n\t- rule 1\n", "blocked: - rule 1"},
		{"terminal codes are spelt out", "\x1b[2Jfine\x00", `\x1b[2Jfine\x00`},
		{"quotes stay text", `","allowed":false,"x":"\`, `","allowed":false,"x":"\`},
		{"a long one is cut", strings.Repeat("a", 5000), strings.Repeat("a", maxWarning) + "…"},
	} {
		t.Run(test.name, func(t *testing.T) {
			response := answer{warnings: []string{test.warning}}.response(admission.Request{})
			assert.True(t, response.Allowed)
			assert.Equal(t, []string{"capiguard: " + test.want}, response.Warnings)
		})
	}
}
