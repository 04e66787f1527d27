package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/install"
	"github.com/capiguard/capiguard/internal/install/ping"
	"github.com/capiguard/capiguard/internal/kinds"

	"github.com/capiguard/capiguard/internal/install/shipped"
)

// sees reports whether a webhook should be called for the creation of a kind.
func sees(w shipped.Webhook, kind schema.GroupKind) bool {
	// A template may be in a group that was added to the shipped ones.
	if w.Name == shipped.TemplateWebhook {
		return kinds.IsMachineTemplate(kind.Kind)
	}
	return slices.ContainsFunc(w.Rules, func(rule admissionv1.Rule) bool {
		return slices.Contains(rule.APIGroups, kind.Group) && slices.Contains(rule.Resources, capi.Resource(kind.Kind))
	})
}

// checkWebhook passes only on a reply to every canary that the webhook should see.
func (d doctor) checkWebhook(ctx context.Context, w shipped.Webhook, trials []trial) Check {
	name := "webhook " + w.Name
	if w.HasNoCanary {
		return d.checkConfigured(ctx, name, w)
	}
	var answered []string
	var stopped *trial
	for _, t := range trials {
		i := slices.IndexFunc(t.replies, func(r ping.Reply) bool { return r.Path == w.Path })
		switch {
		case !sees(w, t.kind.GroupKind()):
		case i >= 0 && t.replies[i].Failure != "":
			return failed(name, fmt.Sprintf("it answered for a %s, but could not judge it: %s", t.kind.Kind, t.replies[i].Failure))
		case i >= 0:
			answered = append(answered, t.kind.Kind)
		case t.err == nil:
			result, why := d.explainSilence(ctx, w, t.kind)
			return Check{Name: name, Result: result, Detail: why}
		default:
			stopped = &t
		}
	}
	if stopped == nil && answered != nil {
		return passed(name, "answered for "+strings.Join(answered, ", "))
	}
	// No dry run is needed to know that one that is not there does not work.
	if _, absent, _ := d.configured(ctx, w); absent != "" {
		return failed(name, absent)
	}
	if stopped == nil {
		return Check{Name: name, Result: Unchecked, Detail: "no kind that it judges is installed and has a canary"}
	}
	return Check{Name: name, Result: Unchecked, Detail: fmt.Sprintf("the dry run of a %s was stopped: %s", stopped.kind.Kind, explain(stopped.err))}
}

// checkConfigured is for a webhook that no canary reaches. The others' replies show that its server answers.
func (d doctor) checkConfigured(ctx context.Context, name string, w shipped.Webhook) Check {
	switch _, absent, err := d.configured(ctx, w); {
	case err != nil:
		return unchecked(name, err)
	case absent != "":
		return failed(name, absent)
	default:
		return passed(name, "it is configured; no dry run was sent to it")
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

func (e entry) matches(kind schema.GroupKind) bool {
	return capi.MatchCreation(e.Rules, capi.GroupResource(kind))
}
