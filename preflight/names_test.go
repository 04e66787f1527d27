package preflight_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	controlplanev1 "sigs.k8s.io/cluster-api/api/controlplane/kubeadm/v1beta2"
	"sigs.k8s.io/cluster-api/controlplane/kubeadm/pkg/desiredstate"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/internal/kinds"
	"github.com/capiguard/capiguard/preflight"
)

func named(name string) string      { return "metadata: {name: " + name + "}" }
func naming(template string) string { return "spec: {machineNaming: {template: '" + template + "'}}" }

func TestProbesAreNamedAsRealMachinesAre(t *testing.T) {
	long := strings.Repeat("a", 60)
	for _, test := range []struct {
		name  string
		owner *unstructured.Unstructured
		want  string
	}{
		{"a deployment's name has its set's suffix and its own", md(), "shop-workers-guard-probe"},
		{"a deployment's long name is cut to 63 characters", md(named(long)), long[:58] + "probe"},
		{"a deployment's naming template is filled in", md(naming("{{ .cluster.name }}.{{ .machineSet.name }}.{{ .random }}")),
			"shop.shop-workers-guard.probe"},
		{"a naming template may call functions", md(naming(`{{ printf "%.2s-%03d" .cluster.name 7 }}-{{ .random }}`)), "sh-007-probe"},
		{"a control plane's name has one suffix", kcp(), "shop-cp-probe"},
		{"a control plane's name of 63 characters is whole", kcp(named(long[:57])), long[:57] + "-probe"},
		{"a control plane's long name is cut to 63 characters", kcp(named(long)), long[:58] + "probe"},
		{"a control plane's naming template is filled in", kcp(naming("{{ .random }}.{{ .kubeadmControlPlane.name }}.{{ .cluster.name }}")),
			"probe.shop-cp.shop"},
	} {
		t.Run(test.name, func(t *testing.T) {
			clones := sent(t, preflight.Subject{Owner: test.owner, Cluster: cluster()})
			for _, kind := range []string{"AWSMachine", "KubeadmConfig", "Machine"} {
				assert.Equal(t, test.want, clones[kind].Get("metadata.name").Str, kind)
			}
			assert.Equal(t, test.want, clones["Machine"].Get("spec.infrastructureRef.name").Str)
			assert.Equal(t, test.want, clones["Machine"].Get("spec.bootstrap.configRef.name").Str)

			if capi.KindOf(test.owner) == kinds.KubeadmControlPlane {
				typed := must(capi.Typed[controlplanev1.KubeadmControlPlane](test.owner))
				upstream, err := desiredstate.ComputeDesiredMachine(typed, cluster(), "", nil)
				require.NoError(t, err)
				assert.Len(t, upstream.Name, len(test.want))
			}
		})
	}
}

func TestTwoChecksSendTheSameProbes(t *testing.T) {
	for _, owner := range []*unstructured.Unstructured{md(), kcp("status: {initialization: {controlPlaneInitialized: true}}")} {
		subject := preflight.Subject{Owner: owner, Cluster: cluster()}
		first := sent(t, subject)
		assert.Equal(t, first, sent(t, subject))
	}
}

func TestANamingTemplateThatCannotBeFilledInIsUnchecked(t *testing.T) {
	for name, template := range map[string]string{
		"it does not parse":                        "{{ .random",
		"it has an unknown key":                    "{{ .zone }}-{{ .random }}",
		"it has a loop":                            "{{- range 3 }}a{{ end }}{{ .random }}",
		"it calls itself":                          `{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}{{ .random }}`,
		"it pads to a huge width":                  `{{ printf "%1000000s" "a" }}{{ .random }}`,
		"it takes a width from an argument":        `{{ printf "%[2]*[1]s" "a" 1000000 }}{{ .random }}`,
		"it doubles a variable":                    `{{ $a := "a" }}` + strings.Repeat("{{$a = print $a $a}}", 40) + "{{ .random }}",
		"it doubles by escaping":                   `{{ "\\"` + strings.Repeat("|js", 60) + " }}{{ .random }}",
		"it is far longer than Cluster API allows": strings.Repeat("{{ .random }}", 100),
	} {
		t.Run(name, func(t *testing.T) {
			f := classify(t, only(preflight.Machine, md(naming(template))), nil)
			assert.Equal(t, preflight.Unchecked, f.Verdict)
			assert.Contains(t, f.Detail, "machineNaming.template")
		})
	}
}

func TestOnlyTheBoundedCodeRunsAControlPlanesNamingTemplate(t *testing.T) {
	// Upstream's code would take the other branch, since its suffix is random.
	owner := kcp(naming(`{{ if ne .random "probe" }}{{ .unknown }}{{ end }}{{ .random }}`))
	f := classify(t, only(preflight.Machine, owner), nil)
	assert.Equal(t, preflight.Admitted, f.Verdict, f.Detail)
}
