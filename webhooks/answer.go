package webhooks

import (
	"net/http"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/capiguard/capiguard/internal/policy"
	"github.com/capiguard/capiguard/internal/text"
	"github.com/capiguard/capiguard/preflight"
)

const (
	warningPrefix = "capiguard: "
	cannotCreate  = " could not create machines: "
	howToOverride = ". To apply it anyway, set the annotation " + policy.ModeKey + ": " + string(policy.Warn)
	// The API server cuts every warning to 256 characters once they total 4,096.
	maxWarning = 1200
	maxRefusal = 8 << 10
)

// answer is what a handler has to say. The zero value allows the write in silence.
type answer struct {
	// refusals are sentences, each about a denial.
	refusals []string
	warnings []string
}

func (a *answer) warn(warning string) { a.warnings = append(a.warnings, warning) }

func (a *answer) add(other answer) {
	a.refusals, a.warnings = slices.Concat(a.refusals, other.refusals), slices.Concat(a.warnings, other.warnings)
}

// deny refuses the write, or only warns if there is an excuse.
func (a *answer) deny(denial, excuse string) {
	if excuse == "" {
		a.refusals = append(a.refusals, denial)
	} else {
		a.warn(denial + ". Allowed because " + excuse)
	}
}

// report tells of the clones of one owner, or of several with the same verdict and excuse. A missing template is left to the caller.
func (a *answer) report(owner string, decision policy.Decision, result preflight.Result) {
	if len(decision.Denied) > 0 {
		a.deny(owner+cannotCreate+decision.Denied.String(), decision.Excuse)
	}
	for _, f := range result.With(preflight.Unchecked).Distinct() {
		if f.Cause != preflight.TemplateNotFound {
			a.warn(owner + ": " + f.String())
		}
	}
}

func (a answer) response(r admission.Request) (response admission.Response) {
	for _, warning := range a.warnings {
		response.Warnings = append(response.Warnings, warningPrefix+text.Clip(text.Line(warning), maxWarning))
	}
	if response.Allowed = a.refusals == nil; response.Allowed {
		return response
	}
	// A refusal is always a 403: on a 422 or a 409, a forced apply deletes the object and creates it anew.
	response.Result = &metav1.Status{
		Code:    http.StatusForbidden,
		Reason:  metav1.StatusReasonForbidden,
		Message: defuse(strings.Join(a.refusals, ". ")) + howToOverride,
		Details: &metav1.StatusDetails{Kind: r.Kind.Kind, Name: r.Name},
	}
	for _, refusal := range a.refusals {
		cause := metav1.StatusCause{Type: metav1.CauseTypeForbidden, Message: defuse(refusal)}
		response.Result.Details.Causes = append(response.Result.Details.Causes, cause)
	}
	return response
}

var (
	isImmutable    = regexp.MustCompile(`(?i)is\s+immutable`)
	immutableField = regexp.MustCompile(`(?i)immutable\s+field`)
)

// defuse rewords the phrases on which Flux's force option deletes an object.
func defuse(message string) string {
	message = isImmutable.ReplaceAllString(text.Clip(text.Line(message), maxRefusal), "is unchangeable")
	return immutableField.ReplaceAllString(message, "unchangeable field")
}
