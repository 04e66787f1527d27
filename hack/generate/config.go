package main

import (
	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/capiguard/capiguard/internal/install"
	"github.com/capiguard/capiguard/internal/install/shipped"
	"github.com/capiguard/capiguard/internal/kinds"
)

const source = "internal/install/shipped"

func configFiles() (files, error) {
	rights, ciRights := shipped.ClusterRights(kinds.Builtin()), shipped.CIRights(kinds.Builtin())
	dryRunRules, err := shipped.DryRunRules(rights, ciRights)
	if err != nil {
		return nil, err
	}

	generated := files{}
	for path, objects := range map[string][]runtime.Object{
		"config/webhook/manifests.yaml":    webhookConfigurations(shipped.Webhooks(kinds.Builtin())),
		"config/rbac/role.yaml":            {clusterRole(install.Name, rights), namespaceRole(shipped.NamespaceRights())},
		"config/ci/role.yaml":              {clusterRole(shipped.CIRole, ciRights)},
		"config/protection/manifests.yaml": shipped.Protection(),
		"config/tombstones/manifests.yaml": append(shipped.TombstoneGuard(), shipped.TombstoneCRD()),
		"config/dry-run-only/policy.yaml":  shipped.DryRunPolicy(shipped.Policy, shipped.Account, dryRunRules),
	} {
		manifest, err := shipped.YAML(objects...)
		if err != nil {
			return nil, err
		}
		generated[path] = append(header(source), manifest...)
	}
	return generated, nil
}

func typeMeta(kind schema.GroupVersionKind) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind}
}

func clusterRole(name string, rules []rbacv1.PolicyRule) runtime.Object {
	return &rbacv1.ClusterRole{
		TypeMeta: typeMeta(rbacv1.SchemeGroupVersion.WithKind("ClusterRole")), ObjectMeta: metav1.ObjectMeta{Name: name}, Rules: rules,
	}
}

func namespaceRole(rules []rbacv1.PolicyRule) runtime.Object {
	return &rbacv1.Role{
		TypeMeta: typeMeta(rbacv1.SchemeGroupVersion.WithKind("Role")), ObjectMeta: metav1.ObjectMeta{
			Name: install.Name, Namespace: install.Namespace,
		},
		Rules: rules,
	}
}

func webhookConfigurations(webhooks []shipped.Webhook) []runtime.Object {
	// Mutating configurations are called in the order of their names. Ours follows Cluster API's "capi-" ones, and so sees their defaults.
	// Without the annotation, AKS rewrites each namespaceSelector, which Helm and Flux then take for drift.
	metadata := metav1.ObjectMeta{Name: install.Name, Annotations: map[string]string{"admissions.enforcer/disabled": "true"}}
	// The second holds validating webhooks, whose fields are those of a mutating one less its reinvocation policy.
	mutating := &admissionv1.MutatingWebhookConfiguration{TypeMeta: typeMeta(install.Mutating), ObjectMeta: metadata}
	validating := &admissionv1.MutatingWebhookConfiguration{TypeMeta: typeMeta(install.Validating), ObjectMeta: metadata}
	for _, w := range webhooks {
		entry := admissionv1.MutatingWebhook{
			Name: w.Name,
			ClientConfig: admissionv1.WebhookClientConfig{
				Service: &admissionv1.ServiceReference{Namespace: install.Namespace, Name: install.Name, Path: &w.Path},
			},
			AdmissionReviewVersions: []string{"v1"},
			FailurePolicy:           new(admissionv1.Ignore),
			MatchPolicy:             new(admissionv1.Equivalent),
			MatchConditions:         w.Conditions,
			SideEffects:             new(admissionv1.SideEffectClassNone),
			TimeoutSeconds:          new(int32(5)),
		}
		operations := []admissionv1.OperationType{admissionv1.Create, admissionv1.Update}
		if w.OnDelete {
			// Neither a warning nor a tombstone is worth holding up a deletion for longer.
			operations, entry.TimeoutSeconds = []admissionv1.OperationType{admissionv1.Delete}, new(int32(1))
		}
		for _, rule := range w.Rules {
			entry.Rules = append(entry.Rules, admissionv1.RuleWithOperations{Operations: operations, Rule: rule})
		}
		if w.HasSideEffects {
			entry.SideEffects = new(admissionv1.SideEffectClassNoneOnDryRun)
		}
		if w.Mutating {
			// It waits for no dry run, and may be called twice for one write.
			entry.TimeoutSeconds, entry.ReinvocationPolicy = new(int32(3)), new(admissionv1.IfNeededReinvocationPolicy)
			mutating.Webhooks = append(mutating.Webhooks, entry)
		} else {
			validating.Webhooks = append(validating.Webhooks, entry)
		}
	}
	return []runtime.Object{mutating, validating}
}
