package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/capiguard/capiguard/internal/install"
	"github.com/capiguard/capiguard/internal/install/shipped"
	"github.com/capiguard/capiguard/internal/kinds"
)

const (
	// ciRole is written by hand, and the policy follows it.
	ciRole = "config/ci/role.yaml"
	source = "internal/install/shipped"
)

func configFiles() (files, error) {
	rights := shipped.ClusterRights(kinds.Builtin())
	ciRights, err := rulesIn(ciRole)
	if err != nil {
		return nil, err
	}
	dryRunRules, err := shipped.DryRunRules(rights, ciRights)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ciRole, err)
	}

	generated := files{}
	for _, file := range []struct {
		path, source string
		objects      []runtime.Object
	}{
		{"config/webhook/manifests.yaml", source, webhookConfigurations(shipped.Webhooks(kinds.Builtin()))},
		{"config/rbac/role.yaml", source, roles(rights, shipped.NamespaceRights())},
		{"config/dry-run-only/policy.yaml", source + " and " + ciRole, shipped.DryRunPolicy(shipped.Policy, shipped.Account, dryRunRules)},
	} {
		manifest, err := shipped.YAML(file.objects...)
		if err != nil {
			return nil, err
		}
		generated[file.path] = append(header(file.source), manifest...)
	}
	return generated, nil
}

// rulesIn returns the rules of every role in a file.
func rulesIn(path string) (rules []rbacv1.PolicyRule, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	for documents := yaml.NewYAMLToJSONDecoder(file); ; {
		var role rbacv1.ClusterRole
		if err := documents.Decode(&role); errors.Is(err, io.EOF) {
			return rules, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		rules = append(rules, role.Rules...)
	}
}

func typeMeta(kind schema.GroupVersionKind) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: kind.GroupVersion().String(), Kind: kind.Kind}
}

func roles(clusterWide, ownNamespace []rbacv1.PolicyRule) []runtime.Object {
	return []runtime.Object{
		&rbacv1.ClusterRole{
			TypeMeta: typeMeta(rbacv1.SchemeGroupVersion.WithKind("ClusterRole")), ObjectMeta: metav1.ObjectMeta{Name: install.Name},
			Rules: clusterWide,
		},
		&rbacv1.Role{
			TypeMeta: typeMeta(rbacv1.SchemeGroupVersion.WithKind("Role")), ObjectMeta: metav1.ObjectMeta{Name: install.Name, Namespace: install.Namespace},
			Rules: ownNamespace,
		},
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
			Name:                    w.Name,
			ClientConfig:            admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: install.Namespace, Name: install.Name, Path: &w.Path}},
			AdmissionReviewVersions: []string{"v1"},
			FailurePolicy:           new(admissionv1.Ignore),
			MatchPolicy:             new(admissionv1.Equivalent),
			MatchConditions:         w.Conditions,
			SideEffects:             new(admissionv1.SideEffectClassNone),
			TimeoutSeconds:          new(int32(5)),
		}
		operations := []admissionv1.OperationType{admissionv1.Create, admissionv1.Update}
		if w.OnDelete {
			// A warning is not worth holding up a deletion for longer.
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
