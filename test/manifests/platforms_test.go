package manifests

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestNoUserIsFixedSoOpenShiftCanChooseOne(t *testing.T) {
	pod := deployment(t, rendered(t, "")).Template.Spec
	assert.Nil(t, pod.SecurityContext.RunAsUser)
	assert.Nil(t, pod.SecurityContext.RunAsGroup)
	assert.Nil(t, pod.Containers[0].SecurityContext.RunAsUser)
	assert.True(t, *pod.SecurityContext.RunAsNonRoot)
	assert.Empty(t, pod.Containers[0].Resources.Limits)
}

func TestAKSIsToldToLeaveTheSelectorsAlone(t *testing.T) {
	install := rendered(t, `webhookAnnotations: {team: a}`)
	for _, kind := range []string{"Mutating", "Validating"} {
		annotations := (&unstructured.Unstructured{Object: install[kind+"WebhookConfiguration/capiguard"]}).GetAnnotations()
		assert.Subset(t, annotations, map[string]string{"admissions.enforcer/disabled": "true", "team": "a"})
		assert.Contains(t, annotations, "cert-manager.io/inject-ca-from")
	}
}

func TestTheNetworkPolicyTakesAnyPeers(t *testing.T) {
	policy := networkPolicy(t, rendered(t, `
networkPolicy:
  webhookCIDRs: [192.0.2.0/24]
  webhookPeers: [{podSelector: {matchLabels: {k8s-app: konnectivity-agent}}}]
  metricsPeers: [{podSelector: {matchLabels: {app: prometheus}}}]
  apiServerPeers: [{podSelector: {matchLabels: {app: proxy}}}]`))
	pods := func(key, value string) networkingv1.NetworkPolicyPeer {
		return networkingv1.NetworkPolicyPeer{PodSelector: &metav1.LabelSelector{MatchLabels: map[string]string{key: value}}}
	}
	assert.Equal(t, []networkingv1.NetworkPolicyPeer{pods("k8s-app", "konnectivity-agent"),
		{IPBlock: &networkingv1.IPBlock{CIDR: "192.0.2.0/24"}}}, policy.Ingress[0].From)
	assert.Equal(t, []networkingv1.NetworkPolicyPeer{pods("app", "prometheus")}, policy.Ingress[1].From)
	assert.Equal(t, []networkingv1.NetworkPolicyPeer{pods("app", "proxy")}, policy.Egress[0].To)
}

func TestAPlatformTeamsSettingsReachThePod(t *testing.T) {
	install := rendered(t, allMonitoring+`
labels: {team: a}
annotations: {owner: b}
podLabels: {tier: c, app.kubernetes.io/name: other}
podAnnotations: {note: d}
affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 7, preference: {}}]}}
podSecurityContext: {runAsUser: 1234}
securityContext: {runAsGroup: 99}
hostNetwork: true
ports: {webhook: 10260}`)
	for key, object := range install {
		assert.Equal(t, "a", (&unstructured.Unstructured{Object: object}).GetLabels()["team"], key)
	}
	assert.Equal(t, "b", (&unstructured.Unstructured{Object: install["Deployment/capiguard"]}).GetAnnotations()["owner"])
	spec := deployment(t, install)
	assert.Equal(t, map[string]string{"team": "a", "tier": "c", "app.kubernetes.io/name": "capiguard"},
		spec.Template.Labels, "the selector's label stays")
	assert.Equal(t, map[string]string{"note": "d"}, spec.Template.Annotations)

	pod := spec.Template.Spec
	container := pod.Containers[0]
	assert.EqualValues(t, 7, pod.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution[0].Weight)
	assert.EqualValues(t, 1234, *pod.SecurityContext.RunAsUser)
	assert.EqualValues(t, 99, *container.SecurityContext.RunAsGroup)
	assert.True(t, *pod.SecurityContext.RunAsNonRoot && *container.SecurityContext.ReadOnlyRootFilesystem, "the shipped settings stay")
	assert.True(t, pod.HostNetwork)
	assert.Equal(t, corev1.DNSClusterFirstWithHostNet, pod.DNSPolicy)
	assert.Zero(t, spec.Strategy.RollingUpdate.MaxSurge.IntValue())
	assert.Contains(t, container.Args, "--webhook-addr=:10260")
	assert.EqualValues(t, 10260, container.Ports[0].ContainerPort)
	assert.Equal(t, 10260, networkPolicy(t, install).Ingress[0].Ports[0].Port.IntValue())
}

func TestTheReleasedValuesAloneGiveTheDefaultInstall(t *testing.T) {
	assertSame(t, rendered(t, ""), rendered(t, `
{affinity: null, podSecurityContext: null, securityContext: null, hostNetwork: null, ports: null, labels: null, annotations: null,
podLabels: null, podAnnotations: null, webhookAnnotations: null, networkPolicy: {webhookPeers: null,
	apiServerPeers: null, metricsPeers: null}}`))
}
