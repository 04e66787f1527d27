package preflight

import (
	"context"
	"errors"
	"fmt"
	"net"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/capiguard/capiguard/internal/capi"
)

// Explain words an error from the API server as a finding would: for a missing
// right, it gives the rule to grant.
func Explain(err error) (Cause, string) {
	f := clone{}.failed(err)
	return f.Cause, f.Detail
}

// failed is the finding for an error that is not a refusal of the clone.
func (c clone) failed(err error) Finding { return c.unchecked(c.explain(err)) }

const notServed, noAnswer = "the API server does not serve it", "no answer came in time"

// explain has words of its own. Those of the error hold ports, counts and
// durations, which would rewrite a condition each time that it is judged.
func (c clone) explain(err error) (Cause, string) {
	var answer apierrors.APIStatus
	switch {
	case errors.Is(err, errTemplateNotFound):
		return TemplateNotFound, ""
	case errors.Is(err, capi.ErrOffline):
		return Offline, err.Error()
	case errors.Is(err, capi.ErrNotInstalled):
		return KindNotInstalled, err.Error()
	case meta.IsNoMatchError(err):
		return KindNotInstalled, notServed
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return Timeout, noAnswer
	case errors.As(err, &answer):
		return c.explainStatus(answer.Status(), err)
	case errors.As(err, new(net.Error)):
		return Failed, "the API server could not be reached"
	default:
		return Failed, err.Error()
	}
}

var rbacDenial = regexp.MustCompile(`User "(.*)" cannot (\w+) resource "([^"]+)" in API group "([^"]*)"`)

// obstacles are told by the text of a status. In words, %s stands for what the pattern captures.
var obstacles = []struct {
	pattern *regexp.Regexp
	cause   Cause
	words   string
}{
	{regexp.MustCompile(`(?:exceeded|failed|status unknown for) quota: ([^\s,:]+)`), Quota, "the ResourceQuota %s has no room for it"},
	{regexp.MustCompile(`failed calling webhook "([^"]+)"`), WebhookDown, "the webhook %s does not answer"},
	{regexp.MustCompile(`conversion webhook for [^,]+, Kind=(\w+)`), WebhookDown, "the conversion webhook for %s failed"},
	{regexp.MustCompile(`(admission webhook "[^"]+" does not support dry run)`), Failed, "%s"},
}

func (c clone) explainStatus(status metav1.Status, err error) (Cause, string) {
	// First, since a webhook may relay an error of its own that reads like one of those below.
	if match := webhookDenial.FindStringSubmatch(status.Message); match != nil {
		return Failed, fmt.Sprintf("the webhook %s failed with status %d", match[1], status.Code)
	}
	if match := rbacDenial.FindStringSubmatch(status.Message); match != nil {
		user, rules, group := match[1], match[2]+" on "+match[3], match[4]
		if c.Template.Name != "" && group == c.Template.APIGroup { // A provider needs both rules.
			rules = fmt.Sprintf("get, list and watch on %s and create on %s", capi.Resource(c.Template.Kind), capi.Resource(c.Kind))
		}
		return NoRights, fmt.Sprintf("grant %s %s in the API group %q", user, rules, group)
	}
	for _, obstacle := range obstacles {
		if match := obstacle.pattern.FindStringSubmatch(status.Message); match != nil {
			return obstacle.cause, fmt.Sprintf(obstacle.words, match[1])
		}
	}
	switch {
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return NamespaceNotFound, "its namespace is being deleted"
	case apierrors.IsNotFound(err) && status.Details != nil && status.Details.Kind == "namespaces":
		return NamespaceNotFound, "the namespace " + status.Details.Name + " does not exist"
	case apierrors.IsNotFound(err):
		return KindNotInstalled, notServed
	case apierrors.IsTimeout(err), apierrors.IsServerTimeout(err):
		return Timeout, noAnswer
	default:
		return Failed, fmt.Sprintf("the API server answered with status %d %s", status.Code, status.Reason)
	}
}
