package manifests

import (
	"slices"
	"testing"

	cmapi "github.com/cert-manager/cert-manager/pkg/apis/certmanager/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
)

// webhooks gives those of both configurations. A mutating one has every field of a validating one.
func webhooks(t *testing.T, o objects) []admissionv1.MutatingWebhook {
	return slices.Concat(
		typed[admissionv1.MutatingWebhookConfiguration](t, o, "MutatingWebhookConfiguration/capiguard").Webhooks,
		typed[admissionv1.MutatingWebhookConfiguration](t, o, "ValidatingWebhookConfiguration/capiguard").Webhooks)
}

func deployment(t *testing.T, o objects) appsv1.DeploymentSpec {
	return typed[appsv1.Deployment](t, o, "Deployment/capiguard").Spec
}

func networkPolicy(t *testing.T, o objects) networkingv1.NetworkPolicySpec {
	return typed[networkingv1.NetworkPolicy](t, o, "NetworkPolicy/capiguard").Spec
}

func TestEverySelectorFindsOurPods(t *testing.T) {
	install := kustomized(t, "default")
	pod := deployment(t, install).Template
	for name, selector := range map[string]*metav1.LabelSelector{
		"the Service":        {MatchLabels: typed[corev1.Service](t, install, "Service/capiguard").Spec.Selector},
		"the budget":         typed[policyv1.PodDisruptionBudget](t, install, "PodDisruptionBudget/capiguard").Spec.Selector,
		"the network policy": new(networkPolicy(t, install).PodSelector),
		"the spreading":      pod.Spec.TopologySpreadConstraints[0].LabelSelector,
	} {
		parsed, err := metav1.LabelSelectorAsSelector(selector)
		require.NoError(t, err)
		assert.True(t, !parsed.Empty() && parsed.Matches(labels.Set(pod.Labels)), name)
	}
}

func TestADrainOrARolloutLeavesAReplica(t *testing.T) {
	install := kustomized(t, "default")
	spec := deployment(t, install)
	budget := typed[policyv1.PodDisruptionBudget](t, install, "PodDisruptionBudget/capiguard").Spec.MaxUnavailable.IntValue()
	assert.Positive(t, budget, "a drain can go on")
	assert.Greater(t, int(*spec.Replicas), budget)
	assert.Zero(t, spec.Strategy.RollingUpdate.MaxUnavailable.IntValue())
	assert.Equal(t, corev1.LabelHostname, spec.Template.Spec.TopologySpreadConstraints[0].TopologyKey)
}

func TestTheNetworkPolicyOpensTheWebhookToAnyAddressAndMetricsToPods(t *testing.T) {
	install := kustomized(t, "default")
	names := map[int32]string{}
	for _, port := range deployment(t, install).Template.Spec.Containers[0].Ports {
		names[port.ContainerPort] = port.Name
	}
	from := map[string][]networkingv1.NetworkPolicyPeer{}
	for _, rule := range networkPolicy(t, install).Ingress {
		require.NotEmpty(t, rule.Ports)
		for _, port := range rule.Ports {
			from[names[port.Port.IntVal]] = rule.From
		}
	}
	assert.Equal(t, map[string][]networkingv1.NetworkPolicyPeer{
		"webhook": nil, "metrics": {{NamespaceSelector: &metav1.LabelSelector{}}},
	}, from)
}

func TestNoWebhookStandsBetweenUsAndOurOwnStart(t *testing.T) {
	install := kustomized(t, "default", "monitoring")
	// Pods, Secrets and Events are in the core group, as the Service is.
	needed := []string{"*", "coordination.k8s.io", "discovery.k8s.io", "events.k8s.io"}
	for _, object := range install {
		needed = append(needed, (&unstructured.Unstructured{Object: object}).GroupVersionKind().Group)
	}
	for _, webhook := range webhooks(t, install) {
		for _, rule := range webhook.Rules {
			for _, group := range rule.APIGroups {
				assert.NotContains(t, needed, group, webhook.Name)
			}
		}
	}
}

func TestNoServingCertificateOutlivesTheCAThatSignedIt(t *testing.T) {
	install := kustomized(t, "default")
	ca := typed[cmapi.Certificate](t, install, "Certificate/capiguard-ca").Spec
	serving := typed[cmapi.Certificate](t, install, "Certificate/capiguard").Spec
	assert.Greater(t, ca.RenewBefore.Duration, serving.Duration.Duration)
	assert.Equal(t, ca.SecretName, typed[cmapi.Issuer](t, install, "Issuer/"+serving.IssuerRef.Name).Spec.CA.SecretName)
}
