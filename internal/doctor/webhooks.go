package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/install"
	"github.com/capiguard/capiguard/internal/install/shipped"
)

// speaksFor reports whether a webhook should be called for a trial.
func (t trial) speaksFor(w shipped.Webhook) bool {
	if t.webhook != "" {
		return t.webhook == w.Name
	}
	return slices.ContainsFunc(w.Rules, func(rule admissionv1.Rule) bool {
		return slices.Contains(rule.APIGroups, t.kind.Group) && slices.Contains(rule.Resources, capi.Resource(t.kind.Kind))
	})
}

// gaveTurnTo reports whether a dry run got as far as a webhook. The schema is checked after all the mutating ones.
func (t trial) gaveTurnTo(w shipped.Webhook) bool {
	return t.err == nil || w.Mutating && apierrors.IsInvalid(t.err) && !strings.HasPrefix(t.err.Error(), "admission webhook")
}

// checkWebhook passes only on a reply to every dry run that the webhook should see.
// Unlisted is the error for which the providers' kinds of template are not all known.
func (d doctor) checkWebhook(ctx context.Context, w shipped.Webhook, trials []trial, unlisted error) Check {
	name := "webhook " + w.Name
	var answered []string
	var stopped *trial
	for _, t := range trials {
		switch reply := t.replyOf(w); {
		case !t.speaksFor(w):
		case reply != nil && reply.Failure != "":
			return failed(name, fmt.Sprintf("it answered for a %s, but could not judge it: %s", t.kind.Kind, reply.Failure))
		case reply != nil:
			answered = append(answered, t.kind.Kind)
		case t.gaveTurnTo(w):
			result, why := d.explainSilence(ctx, w, t.kind)
			return Check{Name: name, Result: result, Detail: why}
		default:
			stopped = &t
		}
	}
	// No dry run is needed to know that one that is not there, trusts nobody or has lost a rule does not work.
	switch e, absent, err := d.configured(ctx, w); {
	case absent != "":
		return failed(name, absent)
	case err == nil && answered == nil && len(e.ClientConfig.CABundle) == 0:
		return failed(name, noCABundle)
	case err == nil && stopped == nil && e.unmatched(w) != nil:
		return failed(name, "its rules do not match "+strings.Join(e.unmatched(w), ", ")+", as the shipped ones do")
	case err == nil && stopped == nil && answered != nil:
		return passed(name, "answered for "+strings.Join(answered, ", "))
	case stopped != nil:
		return Check{Name: name, Result: Unchecked, Detail: "the dry run of a " + stopped.kind.Kind + " was stopped: " + explain(stopped.err)}
	case cmp.Or(err, unlisted) != nil:
		return unchecked(name, cmp.Or(err, unlisted))
	case w.OnDelete:
		return untried(name, "it is configured, but a dry run needs a template to delete; name a namespace that has one with -n")
	default:
		return untried(name, "it is configured, but no kind that it sees is installed")
	}
}

// entry is a webhook as the cluster has it. The two kinds agree in the fields that we read.
type entry struct {
	admissionv1.ValidatingWebhook
	index int
}

// configured returns a webhook's entry, or else says what is absent.
func (d doctor) configured(ctx context.Context, w shipped.Webhook) (e entry, absent string, err error) {
	kind := install.Validating
	if w.Mutating {
		kind = install.Mutating
	}
	object, title := capi.New(kind), kind.Kind+" "+install.Name
	if err := d.client.Get(ctx, client.ObjectKey{Name: install.Name}, object); client.IgnoreNotFound(err) != nil {
		return e, "", err
	} else if err != nil {
		return e, "there is no " + title, nil
	}
	configuration, err := capi.Typed[admissionv1.ValidatingWebhookConfiguration](object)
	if err != nil {
		return e, "", err
	}
	for i, found := range configuration.Webhooks {
		if found.Name == w.Name {
			return entry{found, i}, "", nil
		}
	}
	return e, "it is not in the " + title, nil
}

// matches reports whether the entry's rules match the operation that a webhook is tried with.
func (e entry) matches(w shipped.Webhook, kind schema.GroupKind) bool {
	operation := admissionv1.Create
	if w.OnDelete {
		operation = admissionv1.Delete
	}
	return slices.ContainsFunc(e.Rules, func(rule admissionv1.RuleWithOperations) bool {
		return capi.MatchOperation(rule, operation, capi.GroupResource(kind))
	})
}

// unmatched names the writes that the shipped webhook's rules match, and the entry's do not.
func (e entry) unmatched(w shipped.Webhook) (writes []string) {
	operations := []admissionv1.OperationType{admissionv1.Create, admissionv1.Update}
	if w.OnDelete {
		operations = []admissionv1.OperationType{admissionv1.Delete}
	}
	for _, operation := range operations {
		for _, shippedRule := range w.Rules {
			for _, group := range shippedRule.APIGroups {
				for _, name := range shippedRule.Resources {
					resource := schema.GroupResource{Group: group, Resource: name}
					matches := func(rule admissionv1.RuleWithOperations) bool { return capi.MatchOperation(rule, operation, resource) }
					if !slices.ContainsFunc(e.Rules, matches) {
						writes = append(writes, fmt.Sprintf("%s of %s", operation, resource))
					}
				}
			}
		}
	}
	return writes
}
