package manifests

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/capiguard/capiguard/test/lab"
)

const allMonitoring = `monitoring: {serviceMonitor: true, alerts: true, dashboard: true}`

func assertSame(t *testing.T, want, got objects) {
	t.Helper()
	assert.ElementsMatch(t, slices.Collect(maps.Keys(want)), slices.Collect(maps.Keys(got)))
	for key := range want {
		assert.Equal(t, want[key], got[key], key)
	}
}

func TestTheChartRendersTheSameObjectsAsKustomize(t *testing.T) {
	assertSame(t, kustomized(t, "default"), rendered(t, ""))
	assertSame(t, kustomized(t, "default", "monitoring"), rendered(t, allMonitoring))
}

func TestTheChartPassesHelmsLint(t *testing.T) {
	_, err := execute(t, helm, "", "lint", "--strict", chart)
	assert.NoError(t, err)
}

func TestTheOverlayInTheDocsDoesWhatItsValuesDo(t *testing.T) {
	blocks := regexp.MustCompile("(?s)```yaml\n# (\\S+)\n(.*?)```").FindAllStringSubmatch(read(t, "docs/install.md"), -1)
	require.Len(t, blocks, 2)
	files := map[string]string{blocks[0][1]: blocks[0][2], blocks[1][1]: blocks[1][2]}

	checkout := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(checkout, "config"), os.DirFS(root+"/config")))
	require.NoError(t, os.Mkdir(filepath.Join(checkout, "mine"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(checkout, "mine", "kustomization.yaml"), []byte(files["mine/kustomization.yaml"]), 0o600))
	overlay, err := lab.Kustomize(filepath.Join(checkout, "mine"))
	require.NoError(t, err)
	assertSame(t, objects{}.add(t, overlay), rendered(t, files["values.yaml"]))
}

func TestMoreProviderGroupsExtendTheRightsAndTheTemplateWebhook(t *testing.T) {
	const group = "metal.example.com"
	install := rendered(t, `providerGroups: [metal.example.com, infrastructure.cluster.x-k8s.io]`)
	usual := []string{"bootstrap.cluster.x-k8s.io", "infrastructure.cluster.x-k8s.io"}

	var granted []string
	for _, rule := range typed[rbacv1.ClusterRole](t, install, "ClusterRole/capiguard").Rules {
		if slices.Contains(rule.APIGroups, group) {
			granted = append(granted, rule.Verbs...)
			assert.ElementsMatch(t, append(usual, group), rule.APIGroups)
		}
	}
	assert.ElementsMatch(t, []string{"create", "get", "list", "watch"}, granted)

	for _, webhook := range webhooks(t, install) {
		if groups := webhook.Rules[0].APIGroups; webhook.Name == "templates.preflight.capiguard.io" {
			assert.ElementsMatch(t, append(usual, group), groups)
		} else if slices.Contains(groups, usual[1]) {
			assert.Contains(t, groups, group, webhook.Name)
		} else {
			assert.NotContains(t, groups, group, webhook.Name)
		}
	}
}

func TestMoreProviderGroupsAreProtectedToo(t *testing.T) {
	install := rendered(t, `providerGroups: [metal.example.com]`)
	policy := typed[admissionv1.ValidatingAdmissionPolicy](t, install, "ValidatingAdmissionPolicy/capiguard-protection")
	deletion := write{admissionv1.Delete, "metal.example.com", "metalclusters"}
	assert.True(t, slices.ContainsFunc(policy.Spec.MatchConstraints.ResourceRules, deletion.matchedBy))
}

func TestAnExcludedNamespaceIsLeftOutOfEveryWebhook(t *testing.T) {
	for _, webhook := range webhooks(t, rendered(t, `excludeNamespaces: [legacy, "123"]`)) {
		selector, err := metav1.LabelSelectorAsSelector(webhook.NamespaceSelector)
		require.NoError(t, err)
		for namespace, want := range map[string]bool{"legacy": false, "123": false, "shop": true} {
			assert.Equal(t, want, selector.Matches(labels.Set{corev1.LabelMetadataName: namespace}), "%s in %s", webhook.Name, namespace)
		}
	}
}

func TestValuesReachTheDeployment(t *testing.T) {
	digest := "sha256:" + strings.Repeat("ab", 32)
	spec := deployment(t, rendered(t, `
mode: "off"
extraArgs: ["--ignore-denials-from=a,b"]
image: {repository: "localhost:5000/team/guard", tag: "1.10", digest: "`+digest+`", pullPolicy: Always, pullSecrets: [pull]}
replicas: 3
resources: {requests: {memory: 1Gi}, limits: {cpu: 2}}
priorityClassName: high
nodeSelector: {pool: infra}
tolerations: []`))
	pod := spec.Template.Spec
	container := pod.Containers[0]
	assert.Subset(t, container.Args, []string{"--preflight=off", "--ignore-denials-from=a,b"})
	assert.Equal(t, "localhost:5000/team/guard:1.10@"+digest, container.Image)
	assert.Equal(t, corev1.PullAlways, container.ImagePullPolicy)
	assert.Equal(t, []corev1.LocalObjectReference{{Name: "pull"}}, pod.ImagePullSecrets)
	assert.EqualValues(t, 3, *spec.Replicas)
	assert.Equal(t, "1Gi", container.Resources.Requests.Memory().String())
	assert.Equal(t, "2", container.Resources.Limits.Cpu().String())
	assert.Equal(t, "high", pod.PriorityClassName)
	assert.Equal(t, map[string]string{"pool": "infra", corev1.LabelOSStable: "linux"}, pod.NodeSelector)
	assert.Empty(t, pod.Tolerations)
}

func TestTheNetworkPolicyCanBeNarrowedToTheAPIServer(t *testing.T) {
	policy := networkPolicy(t,
		rendered(t, `networkPolicy: {apiServerPorts: [16443], apiServerCIDRs: [192.0.2.0/24], webhookCIDRs: ["2001:db8::/32"]}`))
	require.Len(t, policy.Ingress[0].From, 1)
	assert.Equal(t, "2001:db8::/32", policy.Ingress[0].From[0].IPBlock.CIDR)
	assert.Equal(t, 9443, policy.Ingress[0].Ports[0].Port.IntValue())

	rule := policy.Egress[0]
	require.Len(t, rule.Ports, 1)
	assert.Equal(t, 16443, rule.Ports[0].Port.IntValue())
	require.Len(t, rule.To, 1)
	assert.Equal(t, "192.0.2.0/24", rule.To[0].IPBlock.CIDR)
}

func TestASwitchAddsOrRemovesOnlyItsOwnObjects(t *testing.T) {
	usual := rendered(t, "")
	for flag, want := range map[string][]string{
		"--namespace=capiguard-system":      {"-Namespace/capiguard-system"},
		"--set=createNamespace=false":       {"-Namespace/capiguard-system"},
		"--set=networkPolicy.enabled=false": {"-NetworkPolicy/capiguard"},
		"--set=createDryRunPolicy=false": {"-ValidatingAdmissionPolicy/capiguard-dry-run-only",
			"-ValidatingAdmissionPolicyBinding/capiguard-dry-run-only"},
		"--set=monitoring.alerts=true":    {"+PrometheusRule/capiguard"},
		"--set=monitoring.dashboard=true": {"+ConfigMap/capiguard-dashboard"},
		"--set=monitoring.serviceMonitor=true": {
			"+ServiceMonitor/capiguard", "+ServiceAccount/capiguard-metrics", "+Secret/capiguard-metrics",
			"+ClusterRole/capiguard-metrics", "+ClusterRoleBinding/capiguard-metrics",
		},
	} {
		t.Run(flag, func(t *testing.T) {
			var changes []string
			install := rendered(t, "", flag)
			for key, object := range usual {
				if install[key] == nil {
					changes = append(changes, "-"+key)
				} else {
					assert.Equal(t, object, install[key])
				}
				delete(install, key)
			}
			for key := range install {
				changes = append(changes, "+"+key)
			}
			assert.ElementsMatch(t, want, changes)
		})
	}
}

func TestMonitoringObjectsGetTheLabelsThatPrometheusSelects(t *testing.T) {
	install := rendered(t, allMonitoring, "--set=monitoring.labels.release=stack")
	for key, plain := range kustomized(t, "monitoring") {
		want := labels.Merge((&unstructured.Unstructured{Object: plain}).GetLabels(), labels.Set{"release": "stack"})
		assert.EqualValues(t, want, (&unstructured.Unstructured{Object: install[key]}).GetLabels(), key)
	}
}

func TestABadValueIsNamed(t *testing.T) {
	for _, test := range []struct{ name, values, want string }{
		{"a mode must be one of three", `mode: audit`, "'/mode': value must be one of 'enforce', 'warn', 'off'"},
		{"YAML reads a bare off as false", `mode: off`, "'/mode': value must be one of"},
		{"a mode is needed", `mode: null`, "missing property 'mode'"},
		{"a misspelt key is no default", `excludeNamespace: [a]`, "'excludeNamespace' not allowed"},
		{"nor is a nested one", `monitoring: {alert: true}`, "'alert' not allowed"},
		{"a group is no wildcard", `providerGroups: ["*"]`, "'/providerGroups/0'"},
		{"a group is not the core group", `providerGroups: [""]`, "'/providerGroups/0'"},
		{"a group has no version", `providerGroups: [metal.example.com/v1]`, "'/providerGroups/0'"},
		{"a group is not one of Kubernetes", `providerGroups: [rbac.authorization.k8s.io]`,
			"rbac.authorization.k8s.io is not the group of an infrastructure or bootstrap provider"},
		{"a group is not one that we need to start", `providerGroups: [cert-manager.io]`, "cert-manager.io is not the group of"},
		{"a namespace is no pattern", `excludeNamespaces: ["team-*"]`, "'/excludeNamespaces/0'"},
		{"namespaces are a list", `excludeNamespaces: legacy`, "'/excludeNamespaces': got string, want array"},
		{"a repository has no tag", `image: {repository: "guard:v1"}`, "'/image/repository'"},
		{"a tag is text", `image: {tag: 1.10}`, "'/image/tag': got number, want string"},
		{"a digest is whole", `image: {digest: "sha256:ab"}`, "'/image/digest'"},
		{"some replica must run", `replicas: 0`, "'/replicas'"},
		{"a quantity has a known unit", `resources: {requests: {memory: 1GB}}`, "'/resources/requests/memory'"},
		{"no port would open them all", `networkPolicy: {apiServerPorts: []}`, "'/networkPolicy/apiServerPorts'"},
		{"a range is no host name", `networkPolicy: {webhookCIDRs: [api.example.com]}`, "'/networkPolicy/webhookCIDRs/0'"},
		{"the mode has one place", `extraArgs: [--preflight=warn]`, "set the value mode in place of --preflight"},
		{"a port cannot move", `extraArgs: ["--webhook-addr=:1"]`, "--webhook-addr cannot be set"},
		{"an argument is a flag", `extraArgs: [serve]`, "'/extraArgs/0'"},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, err := template(t, test.values)
			assert.ErrorContains(t, err, test.want)
		})
	}
	_, err := template(t, "", "--kube-version=1.29.0")
	assert.ErrorContains(t, err, ">=1.30.0")
}

type schemaNode struct{ Properties map[string]schemaNode }

// defaults gives the default of each value that the schema knows, as JSON.
func (n schemaNode) defaults(t *testing.T, path string, value any, into map[string]string) {
	if n.Properties == nil {
		text, err := json.Marshal(value)
		require.NoError(t, err)
		into[path[1:]] = string(text)
	}
	for key, child := range n.Properties {
		child.defaults(t, path+"."+key, value.(map[string]any)[key], into)
	}
}

func TestTheReferenceListsEveryValueWithItsDefault(t *testing.T) {
	var schema schemaNode
	var values map[string]any
	require.NoError(t, json.Unmarshal([]byte(read(t, "charts/capiguard/values.schema.json")), &schema))
	require.NoError(t, yaml.Unmarshal([]byte(read(t, "charts/capiguard/values.yaml")), &values))
	delete(schema.Properties, "global")
	want := map[string]string{}
	schema.defaults(t, "", values, want)

	_, section, _ := strings.Cut(read(t, "docs/reference.md"), "\n## Chart values\n")
	section, _, _ = strings.Cut(section, "\n## ")
	documented := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `([^`]+)` \\| `?([^`|]*?)`? ?\\|").FindAllStringSubmatch(section, -1) {
		text, err := yaml.YAMLToJSON([]byte(row[2]))
		require.NoError(t, err)
		documented[row[1]] = string(text)
	}
	assert.Equal(t, want, documented)
}
