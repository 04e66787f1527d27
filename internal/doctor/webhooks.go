package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"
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
	if t.webhook != "" || w.OnDelete { // The other trials are creations.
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

const noCABundle = "it has no caBundle, which cert-manager's cainjector should set"

// explainSilence looks for the reason why a canary was admitted with no reply.
// The API server knows it, but tells only its log.
func (d doctor) explainSilence(ctx context.Context, w webhook, kind schema.GroupVersionKind) (Result, string) {
	skipped := "it was skipped for a " + kind.Kind + ": "
	switch {
	case w.unread != nil:
		return Failed, skipped + "its configuration could not be read to say why: " + explain(w.unread)
	case w.absent != "":
		return Failed, w.absent
	case d.leftOut(ctx, w.entry.NamespaceSelector):
		return Unchecked, fmt.Sprintf("its namespaceSelector leaves out the namespace %s; name another with -n", d.namespace)
	case !w.matchesCanary(kind.GroupKind()):
		return Failed, skipped + "none of its rules matches that kind"
	case len(w.entry.ClientConfig.CABundle) == 0:
		return Failed, skipped + noCABundle
	}
	if fault := d.serviceFault(ctx, w.entry.ClientConfig.Service); fault != "" {
		return Failed, skipped + fault
	}
	return Failed, skipped + `the server is down, out of reach or not trusted; the API server's log has the cause under "failing open"`
}

// leftOut is false if it cannot look.
func (d doctor) leftOut(ctx context.Context, namespaces *metav1.LabelSelector) bool {
	var namespace corev1.Namespace
	if namespaces == nil || d.client.Get(ctx, client.ObjectKey{Name: d.namespace}, &namespace) != nil {
		return false
	}
	selector, err := metav1.LabelSelectorAsSelector(namespaces)
	return err == nil && !selector.Matches(labels.Set(namespace.Labels))
}

// serviceFault is "" if it finds none, or cannot look.
func (d doctor) serviceFault(ctx context.Context, service *admissionv1.ServiceReference) string {
	if service == nil {
		return ""
	}
	key := client.ObjectKey{Namespace: service.Namespace, Name: service.Name}
	if apierrors.IsNotFound(d.client.Get(ctx, key, &corev1.Service{})) {
		return "there is no Service " + key.String()
	}
	var list discoveryv1.EndpointSliceList
	if d.client.List(ctx, &list, client.InNamespace(key.Namespace), client.MatchingLabels{discoveryv1.LabelServiceName: key.Name}) != nil {
		return ""
	}
	for _, slice := range list.Items {
		if slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool { return ptr.Deref(e.Conditions.Ready, true) }) {
			return ""
		}
	}
	return "the Service " + key.String() + " has no ready pod"
}
