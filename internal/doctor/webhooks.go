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

// webhook is one that we ship, with its entry in the cluster's configuration. The two kinds of entry agree in the fields that we read.
type webhook struct {
	shipped.Webhook
	entry admissionv1.ValidatingWebhook
	index int
	// If there is no entry, either absent says what is not there, or unread why it could not be read.
	absent string
	unread error
}

func (d doctor) readWebhooks(ctx context.Context) (all []webhook) {
	for _, ours := range shipped.Webhooks(d.owners) {
		w, kind := webhook{Webhook: ours}, install.Validating
		if w.Mutating {
			kind = install.Mutating
		}
		object, title := capi.New(kind), kind.Kind+" "+install.Name
		var configuration *admissionv1.ValidatingWebhookConfiguration
		err := d.client.Get(ctx, client.ObjectKey{Name: install.Name}, object)
		if err == nil {
			configuration, err = capi.Typed[admissionv1.ValidatingWebhookConfiguration](object)
		}
		switch {
		case apierrors.IsNotFound(err):
			w.absent = "there is no " + title
		case err != nil:
			w.unread = err
		default:
			w.absent = "it is not in the " + title
			for i, entry := range configuration.Webhooks {
				if entry.Name == w.Name {
					w.entry, w.index, w.absent = entry, i, ""
				}
			}
		}
		all = append(all, w)
	}
	return all
}

// speaksFor reports whether a webhook should be called for a trial.
func (t trial) speaksFor(w webhook) bool {
	if t.webhook != "" {
		return t.webhook == w.Name
	}
	return slices.ContainsFunc(w.Rules, func(rule admissionv1.Rule) bool {
		return slices.Contains(rule.APIGroups, t.kind.Group) && slices.Contains(rule.Resources, capi.Resource(t.kind.Kind))
	})
}

// gaveTurnTo reports whether a dry run got as far as a webhook. The schema is checked after all the mutating ones.
func (t trial) gaveTurnTo(w webhook) bool {
	return t.err == nil || w.Mutating && apierrors.IsInvalid(t.err) && !strings.HasPrefix(t.err.Error(), "admission webhook")
}

// checkWebhook passes only on a reply to every dry run that the webhook should see.
// Unlisted is the error for which the providers' kinds of template are not all known.
func (d doctor) checkWebhook(ctx context.Context, w webhook, trials []trial, unlisted error) Check {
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
	switch err := w.unread; {
	case w.absent != "":
		return failed(name, w.absent)
	case err == nil && answered == nil && len(w.entry.ClientConfig.CABundle) == 0:
		return failed(name, noCABundle)
	case err == nil && stopped == nil && w.unmatched() != nil:
		return failed(name, "its rules do not match "+strings.Join(w.unmatched(), ", ")+", as the shipped ones do")
	case err == nil && stopped == nil && answered != nil:
		return passed(name, "answered for "+strings.Join(answered, ", "))
	case stopped != nil:
		why := "the dry run of a " + stopped.kind.Kind + " was stopped: " + explain(stopped.err)
		return Check{Name: name, Result: Unchecked, Detail: why}
	case cmp.Or(err, unlisted) != nil:
		return unchecked(name, cmp.Or(err, unlisted))
	case w.OnDelete:
		return untried(name, "it is configured, but a dry run needs a template to delete; name a namespace that has one with -n")
	default:
		return untried(name, "it is configured, but no kind that it sees is installed")
	}
}

// operations are those that the webhook must see. It is tried with the first.
func (w webhook) operations() []admissionv1.OperationType {
	if w.OnDelete {
		return []admissionv1.OperationType{admissionv1.Delete}
	}
	return operations
}

func (w webhook) matches(operation admissionv1.OperationType, resource schema.GroupResource) bool {
	return slices.ContainsFunc(w.entry.Rules, func(rule admissionv1.RuleWithOperations) bool {
		return capi.MatchOperation(rule, operation, resource)
	})
}

func (w webhook) matchesCanary(kind schema.GroupKind) bool {
	return w.matches(w.operations()[0], capi.GroupResource(kind))
}

// unmatched names the writes that the shipped rules match, and the entry's do not.
func (w webhook) unmatched() (writes []string) {
	for _, operation := range w.operations() {
		for _, rule := range w.Rules {
			for _, group := range rule.APIGroups {
				for _, name := range rule.Resources {
					if resource := (schema.GroupResource{Group: group, Resource: name}); !w.matches(operation, resource) {
						writes = append(writes, fmt.Sprintf("%s of %s", operation, resource))
					}
				}
			}
		}
	}
	return writes
}
