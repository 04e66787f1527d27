package controllers

import (
	"cmp"
	"context"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/fleet"
	"github.com/capiguard/capiguard/internal/graph"
	"github.com/capiguard/capiguard/internal/kinds"
)

// admissionMatch is what a policy or a webhook applies to. Most have nothing to do with
// Machines, and must not set off probes of a whole fleet.
type admissionMatch struct {
	rules      []admissionv1.RuleWithOperations
	namespaces []*metav1.LabelSelector
}

func policyMatch(policy *admissionv1.ValidatingAdmissionPolicy) admissionMatch {
	var r admissionMatch
	if match := policy.Spec.MatchConstraints; match != nil {
		r.namespaces = append(r.namespaces, match.NamespaceSelector)
		for _, rule := range match.ResourceRules {
			r.rules = append(r.rules, rule.RuleWithOperations)
		}
	}
	return r
}

func (a *admissible) matchesOf(ctx context.Context, object client.Object) (matches []admissionMatch, _ error) {
	addWebhook := func(name string, rules []admissionv1.RuleWithOperations, namespaces ...*metav1.LabelSelector) {
		// The rules of capiguard's own webhooks match clones, but their match conditions exclude them.
		if !strings.HasSuffix(name, ".capiguard.io") {
			matches = append(matches, admissionMatch{rules, namespaces})
		}
	}
	switch object := object.(type) {
	case *admissionv1.ValidatingAdmissionPolicy:
		matches = append(matches, policyMatch(object))
	case *admissionv1.ValidatingAdmissionPolicyBinding:
		// If the policy is missing, its own arrival or removal is the change.
		policy := &admissionv1.ValidatingAdmissionPolicy{}
		if err := a.Cache.Get(ctx, client.ObjectKey{Name: object.Spec.PolicyName}, policy); err != nil {
			return nil, client.IgnoreNotFound(err)
		}
		matches = append(matches, policyMatch(policy))
		if narrowed := object.Spec.MatchResources; narrowed != nil {
			matches[0].namespaces = append(matches[0].namespaces, narrowed.NamespaceSelector)
		}
	case *admissionv1.ValidatingWebhookConfiguration:
		for _, webhook := range object.Webhooks {
			addWebhook(webhook.Name, webhook.Rules, webhook.NamespaceSelector)
		}
	case *admissionv1.MutatingWebhookConfiguration:
		for _, webhook := range object.Webhooks {
			addWebhook(webhook.Name, webhook.Rules, webhook.NamespaceSelector)
		}
	}
	return matches, nil
}

// subjectTo returns the owners whose clones a policy, a binding or a webhook configuration may judge, and notes which clones.
func (a *admissible) subjectTo(ctx context.Context, object client.Object) ([]graph.Key, error) {
	matches, err := a.matchesOf(ctx, object)
	if err != nil {
		return nil, err
	}
	owners, err := a.Cache.Owners(ctx, metav1.NamespaceAll)
	// A Cluster whose owners are judged one after the other needs only one write of its own.
	slices.SortFunc(owners, func(a, b *fleet.Owner) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Cluster, b.Cluster))
	})
	return keysWhere(owners, func(owner *fleet.Owner) bool {
		namespace := capi.Metadata(capi.Namespace)
		if a.Cache.Get(ctx, client.ObjectKey{Name: owner.GetNamespace()}, namespace) != nil {
			a.scopes.markAllClones(owner.Key())
			return true
		}
		covered := slices.DeleteFunc(clonesOf(owner), func(clone schema.GroupResource) bool {
			return !slices.ContainsFunc(matches, func(r admissionMatch) bool { return r.covers(clone, namespace.Labels) })
		})
		// The infrastructure machine comes first among the templates' clones, and is the one that can be made from the cache.
		if len(covered) == 1 && len(owner.Templates) > 0 && covered[0] == cloneOf(owner.Templates[0]) {
			a.scopes.markInfrastructureOnly(owner.Key())
		} else if len(covered) > 0 {
			a.scopes.markAllClones(owner.Key())
		}
		return len(covered) > 0
	}), err
}

func (r admissionMatch) covers(clone schema.GroupResource, namespace labels.Set) bool {
	for _, selector := range r.namespaces {
		if parsed, err := metav1.LabelSelectorAsSelector(selector); selector != nil && err == nil && !parsed.Matches(namespace) {
			return false
		}
	}
	return capi.MatchCreation(r.rules, clone)
}

// clonesOf are the resources that an owner creates.
func clonesOf(owner *fleet.Owner) []schema.GroupResource {
	clones := []schema.GroupResource{{Group: capi.Machine.Group, Resource: "machines"}}
	if config := kinds.Of(owner.GroupVersionKind()).BootstrapConfig; !config.Empty() {
		clones = append(clones, capi.GroupResource(config))
	}
	for _, ref := range owner.Templates {
		clones = append(clones, cloneOf(ref))
	}
	return clones
}

func cloneOf(template capi.Ref) schema.GroupResource {
	return schema.GroupResource{Group: template.APIGroup, Resource: capi.Resource(strings.TrimSuffix(template.Kind, clusterv1.TemplateSuffix))}
}

// usersOfCRD returns the owners that clone from or to a CRD's kind.
func (a *admissible) usersOfCRD(ctx context.Context, crd client.Object) ([]graph.Key, error) {
	resource := schema.ParseGroupResource(crd.GetName())
	a.templates.forget(resource)
	owners, err := a.Cache.Owners(ctx, metav1.NamespaceAll)
	keys := keysWhere(owners, func(owner *fleet.Owner) bool {
		return slices.Contains(clonesOf(owner), resource) ||
			slices.ContainsFunc(owner.Templates, func(ref capi.Ref) bool { return capi.GroupResource(ref.GroupKind()) == resource })
	})
	a.scopes.markAllClones(keys...)
	return keys, err
}
