package preflight

import (
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The API server tells who refused a request only in the text of its answer.
var (
	webhookDenial = regexp.MustCompile(`(?s)^admission webhook "([^"]+)" denied the request:? ?(.*)`)
	policyDenial  = regexp.MustCompile(`(?s)^\S+ "[^"]*" is forbidden: ValidatingAdmissionPolicy '([^']+)'` +
		`(?: with binding '([^']+)')? denied request: (.*)`)
	decodeDenial = regexp.MustCompile(`(?s)^\S+ in version "[^"]+" cannot be handled as a \S+: (?:strict decoding error: )?(.*)`)
	// patchDenial is decodeDenial for an update. The value that it quotes is the whole patched object.
	patchDenial = regexp.MustCompile(`(?s)^[^:]* is invalid: patch: Invalid value: "(?:[^"\\]|\\.)*": (?:strict decoding error: )?(.*)`)
)

// refusal is a "no" from the schema, a webhook or a policy.
type refusal struct {
	by Cause
	// source is the name of the webhook or policy, and binding that of the policy's binding.
	source, binding string
	words           string
	fields          []string
}

// parseRefusal recognises a refusal in the answer to a probe.
func parseRefusal(err error) (refusal, bool) {
	var answer apierrors.APIStatus
	if !errors.As(err, &answer) {
		return refusal{}, false
	}
	status := answer.Status()
	if status.Code == http.StatusConflict || status.Code == http.StatusTooManyRequests || status.Code >= http.StatusInternalServerError {
		return refusal{}, false
	}
	var r refusal
	if match := webhookDenial.FindStringSubmatch(status.Message); match != nil {
		r = refusal{by: ByWebhook, source: match[1], words: match[2]}
	} else if match := policyDenial.FindStringSubmatch(status.Message); match != nil {
		r = refusal{by: ByPolicy, source: match[1], binding: match[2], words: match[3]}
	} else if match := decodeDenial.FindStringSubmatch(status.Message); match != nil {
		r = refusal{by: BySchema, words: match[1]}
	} else if match := patchDenial.FindStringSubmatch(status.Message); match != nil {
		r, status.Details = refusal{by: BySchema, words: match[1]}, nil
	} else if status.Reason == metav1.StatusReasonInvalid {
		r = refusal{by: BySchema, words: status.Message}
	} else {
		return refusal{}, false
	}
	r.readCauses(status)
	if r.fields == nil {
		r.fields = fieldsIn(r.words)
	}
	return r, true
}

// readCauses words a list of field errors without the probe's name, and in an
// order that does not change from one answer to the next.
func (r *refusal) readCauses(status metav1.Status) {
	if status.Details == nil {
		return
	}
	var clauses []string
	for _, cause := range status.Details.Causes {
		switch {
		case strings.Contains(cause.Message, "some validation rules were not checked"):
		case cause.Field == "" || cause.Field == "<nil>":
			clauses = append(clauses, cause.Message)
		default:
			clauses = append(clauses, cause.Field+": "+strings.TrimPrefix(cause.Message, "Required value: "))
			r.fields = append(r.fields, cause.Field)
		}
	}
	slices.Sort(clauses)
	slices.Sort(r.fields)
	r.fields = slices.Compact(r.fields)
	// Any other message is a webhook's or a policy's own, and may say more than its causes.
	if len(clauses) > 0 && strings.Contains(r.words, `" is invalid: `) && r.by != ByPolicy {
		r.words = strings.Join(slices.Compact(clauses), ", ")
	}
}

// String is the refusal's words, and then who said them.
func (r refusal) String() string {
	switch r.by {
	case ByWebhook:
		return r.words + " (webhook " + r.source + ")"
	case ByPolicy:
		return r.words + " (policy " + r.source + ")"
	default:
		return r.words
	}
}

var (
	// ruleHeading starts the part of a denial that one of a policy engine's rules has written. An
	// engine has one webhook for all its rules. In turn: Gatekeeper's constraint, and Kyverno's two kinds of policy.
	ruleHeading = regexp.MustCompile(`(?m)^\[([\w.-]+)\] |^([\w.-]+):\n[ \t]|(?:^|; )Policy ([\w.-]+) (?:failed|error): `)
	// generatedPrefix is what those engines put before a rule's name when they make an admission policy of it.
	generatedPrefix = regexp.MustCompile(`^(gatekeeper|cpol|vpol)-`)
)

// dropIgnored takes the words of ignored rules out of a refusal. If that would
// leave none, it leaves the refusal whole and returns the names that cover it.
func (r *refusal) dropIgnored(ignore []string) (covering []string) {
	ruleIn := func(generated string) string { return generatedPrefix.ReplaceAllString(generated, "") }
	for _, name := range []string{r.source, r.binding, ruleIn(r.binding), ruleIn(r.source)} {
		if name != "" && slices.Contains(ignore, name) {
			return []string{name}
		}
	}
	headings := ruleHeading.FindAllStringSubmatchIndex(r.words, -1)
	var kept []string
	for i, heading := range headings {
		end := len(r.words)
		if i+1 < len(headings) {
			end = headings[i+1][0]
		}
		if rule := string(ruleHeading.ExpandString(nil, "$1$2$3", r.words, heading)); slices.Contains(ignore, rule) {
			covering = append(covering, rule)
		} else {
			kept = append(kept, strings.TrimPrefix(r.words[heading[0]:end], "; "))
		}
	}
	if kept == nil {
		return slices.Compact(covering)
	}
	if covering != nil {
		r.words = strings.Join(kept, "\n")
		r.fields = fieldsIn(r.words)
	}
	return nil
}

// These tell what a webhook's denial is about. They are matched with quoted values blanked out.
var (
	quoted = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
	port   = regexp.MustCompile(`(\d\.\d+|\]):\d+\b`)

	// failedConnection is the words of Go's network stack, of gRPC, of etcd and of the API server.
	failedConnection = regexp.MustCompile(`(?i)connection (refused|reset|lost|timed out)|dial (tcp|udp|unix)|i/o timeout|` +
		`handshake timeout|Client\.Timeout|timed out|deadline exceeded|context cancell?ed|no such host|no route to host|` +
		`network is unreachable|broken pipe|\bEOF\b|x509: certificate (signed by|has expired)|etcdserver: |rpc error: |too many requests|` +
		`rate exceeded|throttling|(service|temporarily) unavailable|unable to handle the request|cache is not started|try again later|` +
		`cannot (get|list|watch) resource`)
	failedLookUp = regexp.MustCompile(`(?i)\b(failed|unable|error|could ?n[o']t)( to| while| when)? ` +
		`(get|getting|list|listing|fetch|fetching|retrieve|retrieving|look ?up|looking up|query|querying|` +
		`connect|connecting|contact|reach|load context)\b`)
	// apiNotFound is the API server's own error, passed on.
	apiNotFound = regexp.MustCompile(`"" not found`)
	// absence is a look-up that worked and found nothing. It is final once the Cluster is there.
	absence = regexp.MustCompile(`(?i)not found|(does|do) ?n[o']t exist|no such|` +
		`\b(failed to|unable to|could ?n[o']t|can ?n?[o']t) (find|locate|determine|resolve|get|read|load)|` +
		`not (yet )?(ready|available|initiali[sz]ed|provisioned)|\b(no|missing|unknown) (owner |owning |parent )?\w*cluster\b|` +
		`cluster is missing|owner ?ref`)
)

func (r refusal) unquoted() string { return quoted.ReplaceAllString(r.words, `""`) }

// tellsOfFailure reports whether a webhook's denial is really an error of its own, which may pass.
func (r refusal) tellsOfFailure() bool {
	words := r.unquoted()
	return r.by == ByWebhook &&
		(failedConnection.MatchString(words) || failedLookUp.MatchString(words) || r.fields == nil && apiNotFound.MatchString(words))
}

// missesSomething reports whether a webhook may have looked in vain for the Cluster, or for something that comes with it.
func (r refusal) missesSomething() bool {
	words := r.unquoted()
	return r.by == ByWebhook && absence.MatchString(words) && !failedConnection.MatchString(words) &&
		(r.fields == nil || strings.Contains(strings.ToLower(words), "cluster"))
}

const maxFields = 20

var (
	dottedPath = regexp.MustCompile(`\b(?:spec|metadata)(?:\.[A-Za-z_]\w*|\[[^\]\s]+\])+`)
	// slashedPath is Kyverno's: /spec/files/0/path/
	slashedPath = regexp.MustCompile(`(?:^|[\s'"(])/((?:spec|metadata)(?:/[\w.~-]+)+)`)
	listIndex   = regexp.MustCompile(`/(\d+)\b`)
	// A label's key may itself hold dots and a slash.
	metadataKey = regexp.MustCompile(`^(metadata/(?:labels|annotations))/(.+)`)
)

// fieldsIn finds the paths that a denial names, and spells them as Kubernetes does: spec.files[0].path.
func fieldsIn(words string) []string {
	fields := dottedPath.FindAllString(words, maxFields)
	for _, match := range slashedPath.FindAllStringSubmatch(words, maxFields-len(fields)) {
		path, key := strings.TrimRight(match[1], "."), ""
		if parts := metadataKey.FindStringSubmatch(path); parts != nil {
			path, key = parts[1], "["+strings.ReplaceAll(parts[2], "~1", "/")+"]"
		}
		fields = append(fields, strings.ReplaceAll(listIndex.ReplaceAllString(path, "[$1]"), "/", ".")+key)
	}
	return fields
}
