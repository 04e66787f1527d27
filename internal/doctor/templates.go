package doctor

import (
	"context"
	"fmt"
	"regexp"
	"slices"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/install/ping"
	"github.com/capiguard/capiguard/internal/install/shipped"
	"github.com/capiguard/capiguard/internal/kinds"
)

// templateWebhooks are tried with a template, of whichever provider is installed.
var templateWebhooks = []string{shipped.TemplateWebhook, shipped.ProviderHistoryWebhook, shipped.DeletionWebhook}

// tryTemplates tries one kind of template after another, until the webhook has had its turn.
// Kubeadm's comes first, since we know its schema. The trial is zero if there was nothing to try.
func (d doctor) tryTemplates(ctx context.Context, w webhook, templates []schema.GroupKind) (first trial) {
	candidates := slices.DeleteFunc(slices.Clone(templates), func(kind schema.GroupKind) bool {
		isMatched := slices.Contains(shipped.ProviderGroups, kind.Group) || w.matchesCanary(kind)
		return !isMatched || kind == kubeadmTemplate.GroupKind() || !kinds.IsMachineTemplate(kind.Kind)
	})
	if w.Name != shipped.ProviderHistoryWebhook { // Another webhook records kubeadm's.
		candidates = slices.Insert(candidates, 0, kubeadmTemplate.GroupKind())
	}
	for _, kind := range candidates {
		t := d.tryTemplate(ctx, w, kind)
		t.webhook = w.Name
		if !t.hadNothingToTry() && (t.replyOf(w) != nil || t.gaveTurnTo(w)) {
			return t
		}
		if first.hadNothingToTry() {
			first = t
		}
	}
	return first
}

// tryTemplate gives a provider's canary the spec of a stored template, or an empty one.
func (d doctor) tryTemplate(ctx context.Context, w webhook, template schema.GroupKind) trial {
	var err error
	kind := kubeadmTemplate
	if template != kind.GroupKind() {
		if kind, err = capi.ContractKind(ctx, d.client, template); err != nil {
			return trial{kind: template.WithVersion(""), err: err}
		}
	} else if !w.OnDelete {
		return d.tryCanary(ctx, kind)
	}
	stored := capi.NewList(kind)
	err = d.client.List(ctx, stored, client.InNamespace(d.namespace), client.Limit(1))
	switch {
	case w.OnDelete && len(stored.Items) > 0:
		return d.tryDeletion(ctx, &stored.Items[0])
	case w.OnDelete && err != nil:
		return trial{kind: kind, err: err}
	case w.OnDelete:
		return trial{}
	case len(stored.Items) > 0:
		return d.try(ctx, kind, stored.Items[0].Object["spec"])
	default:
		return d.try(ctx, kind, map[string]any{"template": map[string]any{"spec": map[string]any{}}})
	}
}

// tryDeletion dry-runs the deletion of a stored template: the API server calls no webhook for an object that does not exist.
func (d doctor) tryDeletion(ctx context.Context, template client.Object) trial {
	t := trial{kind: template.GetObjectKind().GroupVersionKind()}
	self := &authenticationv1.SelfSubjectReview{}
	_ = d.client.Create(ctx, self) // Without a name, the caller is taken for a person.
	if user := self.Status.UserInfo.Username; regexp.MustCompile(shipped.Controllers).MatchString(user) {
		t.err = fmt.Errorf("the webhook is not called for %s, which has the name of a controller", user)
		return t
	}
	// The API server waits only a second for this webhook, which a first connection can use up.
	for attempt := 0; attempt < 2 && t.err == nil && len(t.replies) == 0; attempt++ {
		t.err = d.client.Delete(ping.Collect(ctx, &t.replies), template, client.DryRunAll, client.GracePeriodSeconds(ping.GracePeriod))
	}
	return t
}
