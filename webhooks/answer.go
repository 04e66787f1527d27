package webhooks

import (
	"encoding/json"
	"net/http"
	"regexp"
	"strings"

	"github.com/go-faster/jx"
	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capiguard/capiguard/internal/text"
)

const (
	// The API server cuts every warning to 256 characters once they total 4,096.
	maxWarning = 1200
	maxRefusal = 8 << 10
)

// answer is a handler's reply. The zero value allows the write in silence.
type answer struct {
	// refusals are sentences, each about clones that are Denied.
	refusals []string
	warnings []string
	patch    []byte
}

func (a *answer) warn(warning string) { a.warnings = append(a.warnings, warning) }

// deny refuses the write, or only warns if there is an excuse.
func (a *answer) deny(denial, excuse string) {
	if excuse == "" {
		a.refusals = append(a.refusals, denial)
	} else {
		a.warn(denial + ". Allowed because " + excuse)
	}
}

func (a answer) outcome() string {
	switch {
	case a.refusals != nil:
		return "refused"
	case a.warnings != nil:
		return "warned"
	default:
		return "allowed"
	}
}

// appendReview appends the AdmissionReview that carries the answer. With a
// patch in it, encoding/json would take several times as long.
func (a answer) appendReview(to []byte, r *request) (_ []byte, err error) {
	var e jx.Encoder
	e.SetBytes(to)
	e.Obj(func(e *jx.Encoder) {
		e.Field("apiVersion", func(e *jx.Encoder) { e.Str("admission.k8s.io/v1") })
		e.Field("kind", func(e *jx.Encoder) { e.Str("AdmissionReview") })
		e.Field("response", func(e *jx.Encoder) {
			e.Obj(func(e *jx.Encoder) { err = a.encode(e, r) })
		})
	})
	return e.Bytes(), err
}

func (a answer) encode(e *jx.Encoder, r *request) error {
	e.Field("uid", func(e *jx.Encoder) { e.StrEscape(r.uid) })
	e.Field("allowed", func(e *jx.Encoder) { e.Bool(a.refusals == nil) })
	if a.patch != nil {
		e.Field("patch", func(e *jx.Encoder) { e.Base64(a.patch) })
		e.Field("patchType", func(e *jx.Encoder) { e.Str(string(admissionv1.PatchTypeJSONPatch)) })
	}
	if a.warnings != nil {
		e.FieldStart("warnings")
		e.Arr(func(e *jx.Encoder) {
			for _, warning := range a.warnings {
				e.StrEscape("capiguard: " + text.Clip(text.Line(warning), maxWarning))
			}
		})
	}
	if a.refusals == nil {
		return nil
	}
	status, err := json.Marshal(a.refusal(r))
	e.Field("status", func(e *jx.Encoder) { e.Raw(status) })
	return err
}

// refusal is always a 403: on a 422 or a 409, a forced apply deletes the object and creates it anew.
func (a answer) refusal(r *request) *metav1.Status {
	status := &metav1.Status{
		Code:    http.StatusForbidden,
		Reason:  metav1.StatusReasonForbidden,
		Message: defuse(strings.Join(a.refusals, ". ")) + ". To apply it anyway, set the annotation " + modeKey + ": " + string(warn),
		Details: &metav1.StatusDetails{Kind: r.kind, Name: r.name},
	}
	for _, refusal := range a.refusals {
		status.Details.Causes = append(status.Details.Causes, metav1.StatusCause{Type: metav1.CauseTypeForbidden, Message: defuse(refusal)})
	}
	return status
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
