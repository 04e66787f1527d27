package preflight

import (
	"context"
	"regexp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
)

// readsCaller finds CEL that tells a probe from the controller's real request.
var readsCaller = regexp.MustCompile(`\b(userInfo|authorizer|dryRun)\b`)

// policyRemoved is no verdict: the probe is to be sent again.
const policyRemoved Cause = "PolicyRemoved"

const (
	lookUpFailed  = "the webhook could not look something up"
	absentCluster = "the Cluster and its infrastructure, which do not exist yet"
)

// classify decides whether the answer to a probe holds for the real clone too.
func (c *Checker) classify(ctx context.Context, s Subject, clone clone, sent *unstructured.Unstructured, err error) Finding {
	r, recognised := parseRefusal(err)
	if !recognised {
		return clone.failed(err)
	}
	ignored := r.dropIgnored(c.options.IgnoreDenialsFrom)
	// Any refusal may quote the probe's name, which contains made-up ones.
	withoutProbeName := strings.ReplaceAll(r.words, sent.GetName(), "")
	lookedUpClone := clone.Role == Machine && strings.Contains(r.words, `"`+sent.GetName()+`" not found`)
	r.words = s.redactor(sent).Quoted(r.words)

	doubt := func(cause Cause, why string) Finding { return clone.unchecked(cause, why+": "+r.String()) }
	switch {
	case r.by == BySchema:
		if clone.dependsOnGuess(strings.Join(r.fields, " ")) {
			return doubt(AboutStandIn, "a made-up value was refused")
		}
		return clone.denied(r.by, r.String(), r.fields)
	case ignored != nil:
		return doubt(Ignored, strings.Join(ignored, "'s and ")+"'s refusals are ignored")
	case namesAccount(withoutProbeName, c.options.Account):
		return doubt(AboutCaller, "the refusal is of the account that asked")
	case r.by == ByPolicy && strings.HasPrefix(r.words, "failed to configure"):
		return doubt(Failed, "a policy is not working")
	}

	rules, err := c.rulesOf(ctx, r)
	switch {
	case apierrors.IsNotFound(err):
		return Finding{Cause: policyRemoved}
	case err != nil:
		unread := clone.failed(err)
		return doubt(unread.Cause, "the policy that refused it may depend on who asks, and could not be read ("+unread.Detail+")")
	case readsCaller.MatchString(rules):
		return doubt(AboutCaller, "the refusal may depend on who asks")
	case lookedUpClone || clone.dependsOnGuess(withoutProbeName) || clone.dependsOnGuess(rules):
		return doubt(AboutStandIn, "the refusal may depend on something that does not exist yet")
	case r.missesSomething() && !c.clusterExists(ctx, s):
		return doubt(AboutStandIn, "the webhook may need "+absentCluster)
	case r.tellsOfFailure():
		// A port would rewrite the condition each time that it is judged.
		r.words = port.ReplaceAllString(r.words, "$1")
		return doubt(Failed, lookUpFailed)
	default:
		return clone.denied(r.by, r.String(), r.fields)
	}
}

func (c clone) dependsOnGuess(text string) bool {
	text = strings.ToLower(text)
	return slices.ContainsFunc(c.madeUpTerms, func(word string) bool { return strings.Contains(text, strings.ToLower(word)) })
}

func namesAccount(words, account string) bool {
	if account == "" {
		return false
	}
	// A service account also goes by namespace:name and namespace/name.
	name := regexp.QuoteMeta(strings.TrimPrefix(account, "system:serviceaccount:"))
	return regexp.MustCompile(`(^|[^\w-])` + strings.ReplaceAll(name, ":", "[:/]") + `($|[^\w-])`).MatchString(words)
}

// rulesOf returns all the CEL that led to a refusal.
func (c *Checker) rulesOf(ctx context.Context, r refusal) (string, error) {
	var expressions []string
	addConditions := func(source string, conditions []admissionv1.MatchCondition) {
		for _, condition := range conditions {
			if source == r.source {
				expressions = append(expressions, condition.Expression)
			}
		}
	}
	if r.by == ByWebhook {
		// Few webhooks have match conditions, so one that we may not read is taken to have none.
		var validating admissionv1.ValidatingWebhookConfigurationList
		var mutating admissionv1.MutatingWebhookConfigurationList
		_, _ = c.reader.List(ctx, &validating), c.reader.List(ctx, &mutating)
		for _, configuration := range validating.Items {
			for _, webhook := range configuration.Webhooks {
				addConditions(webhook.Name, webhook.MatchConditions)
			}
		}
		for _, configuration := range mutating.Items {
			for _, webhook := range configuration.Webhooks {
				addConditions(webhook.Name, webhook.MatchConditions)
			}
		}
		return strings.Join(expressions, "\n"), nil
	}

	policy := &admissionv1.ValidatingAdmissionPolicy{}
	if err := c.reader.Get(ctx, client.ObjectKey{Name: r.source}, policy); err != nil {
		return "", err
	}
	addConditions(policy.Name, policy.Spec.MatchConditions)
	for _, variable := range policy.Spec.Variables {
		expressions = append(expressions, variable.Expression)
	}
	for _, validation := range policy.Spec.Validations {
		expressions = append(expressions, validation.Expression)
	}
	return strings.Join(expressions, "\n"), nil
}

// clusterExists reports whether the Cluster and its infrastructure are known to be stored.
func (c *Checker) clusterExists(ctx context.Context, s Subject) bool {
	if s.Cluster == nil {
		return false
	}
	cluster := &clusterv1.Cluster{}
	if c.reader.Get(ctx, client.ObjectKeyFromObject(s.Cluster), cluster) != nil {
		return false
	}
	if !cluster.Spec.InfrastructureRef.IsDefined() {
		// The topology controller has yet to make it, or the provider needs none.
		return !cluster.Spec.Topology.IsDefined()
	}
	_, err := capi.GetRef(ctx, c.reader, cluster.Namespace, cluster.Spec.InfrastructureRef)
	return err == nil
}
