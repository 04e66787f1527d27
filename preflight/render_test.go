package preflight_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"

	"github.com/capiguard/capiguard/internal/capi"
	"github.com/capiguard/capiguard/preflight"
)

func TestMain(m *testing.M) {
	preflight.ServeIfChild()
	m.Run()
}

func exampleTopology() (t preflight.Topology) {
	for document := range strings.SplitSeq(string(must(os.ReadFile("../examples/topology.yaml"))), "\n---\n") {
		switch o := object(document); o.GetKind() {
		case "Cluster":
			t.Cluster = must(capi.Typed[clusterv1.Cluster](o))
		case "ClusterClass":
			t.Class = must(capi.Typed[clusterv1.ClusterClass](o))
		default:
			t.Templates = append(t.Templates, o)
		}
	}
	return t
}

func renderer(timeout time.Duration) *preflight.Checker {
	return preflight.NewChecker(apiServer(nil, &apiextensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{
		Name: "kubeadmcontrolplanes.controlplane.cluster.x-k8s.io", Labels: map[string]string{"cluster.x-k8s.io/v1beta2": "v1beta2"},
	}}), preflight.Options{Timeout: timeout})
}

// withPatch puts a patch named "suspect" between two sound ones.
func withPatch(enabledIf, template string) func(*preflight.Topology) {
	return func(t *preflight.Topology) {
		sound := t.Class.Spec.Patches[0]
		suspect := sound.DeepCopy()
		suspect.Name, suspect.EnabledIf = "suspect", enabledIf
		suspect.Definitions[0].JSONPatches = []clusterv1.JSONPatch{
			{Op: "add", Path: "/spec/template/spec/sshKeyName", ValueFrom: &clusterv1.JSONPatchValue{Template: template}},
		}
		t.Class.Spec.Patches = []clusterv1.ClusterClassPatch{sound, *suspect, sound}
	}
}

func withPools(count int) preflight.Topology {
	t := exampleTopology()
	pools := &t.Cluster.Spec.Topology.Workers.MachineDeployments
	for len(*pools) < count {
		*pools = append(*pools, clusterv1.MachineDeploymentTopology{Class: "general", Name: fmt.Sprint("pool-", len(*pools))})
	}
	return t
}

func TestRenderPatchesEveryPool(t *testing.T) {
	rendering, err := renderer(time.Minute).Render(t.Context(), withPools(50))
	parts := rendering.Parts
	require.NoError(t, err)
	require.Len(t, parts, 51)
	for _, part := range parts {
		throughput, _, _ := unstructured.NestedInt64(part.Templates[0].Object, "spec", "template", "spec", "rootVolume", "throughput")
		assert.EqualValues(t, 250, throughput, part.String())
	}
}

// largeClass has 200 patches over 100 pools. Each patch adds its number to a list.
func largeClass() preflight.Topology {
	t := withPools(100)
	first := &t.Class.Spec.Patches[0].Definitions[0]
	first.JSONPatches = append(first.JSONPatches,
		clusterv1.JSONPatch{Op: "add", Path: "/spec/template/spec/order", Value: &apiextensionsv1.JSON{Raw: []byte("[0]")}})
	for i := 1; i < 200; i++ {
		add := clusterv1.JSONPatch{Op: "add", Path: "/spec/template/spec/order/-", Value: &apiextensionsv1.JSON{Raw: fmt.Append(nil, i)}}
		t.Class.Spec.Patches = append(t.Class.Spec.Patches, clusterv1.ClusterClassPatch{
			Name:        fmt.Sprint("patch-", i),
			Definitions: []clusterv1.PatchDefinition{{Selector: *first.Selector.DeepCopy(), JSONPatches: []clusterv1.JSONPatch{add}}},
		})
	}
	return t
}

func TestTheEnabledPatchesOfALargeClassReachWhatTheySelectInOrder(t *testing.T) {
	const disabled, notForTheControlPlane = 50, 100
	topology := largeClass()
	topology.Class.Spec.Patches[disabled].EnabledIf = "false"
	topology.Class.Spec.Patches[notForTheControlPlane].Definitions[0].Selector.MatchResources.ControlPlane = nil

	rendering, err := renderer(time.Minute).Render(t.Context(), topology)
	require.NoError(t, err)
	require.Len(t, rendering.Parts, 101)
	for _, part := range rendering.Parts {
		var want []any
		for i := range int64(200) {
			if i != disabled && (i != notForTheControlPlane || part.Pool != "") {
				want = append(want, i)
			}
		}
		order, _, _ := unstructured.NestedSlice(part.Templates[0].Object, "spec", "template", "spec", "order")
		require.Equal(t, want, order, part.String())
	}
}

func TestThePatchThatFailsInALargeClassIsNamed(t *testing.T) {
	topology := largeClass()
	topology.Class.Spec.Patches[2].Definitions[0].JSONPatches[0].Path = "/spec/no/such/field"
	_, err := renderer(time.Minute).Render(t.Context(), topology)
	require.ErrorIs(t, err, preflight.ErrPatchFailed)
	assert.ErrorContains(t, err, `patch "patch-2"`)
}

func TestRenderSaysWhyItFailed(t *testing.T) {
	for _, test := range []struct {
		name   string
		change func(*preflight.Topology)
		want   error
		words  string
	}{
		{"a patch fails", withPatch("", `{{ fail "no" }}`), preflight.ErrPatchFailed, `patch "suspect"`},
		{"a patch's output is long and is no YAML", withPatch("", `{{ repeat 100000 "a" }}: [`), preflight.ErrPatchFailed,
			"rendered template: [redacted]"},
		{"a template is missing", func(t *preflight.Topology) { t.Templates = t.Templates[1:] }, preflight.ErrClassIncomplete,
			"standard-machine"},
		{"a variable is missing too", func(t *preflight.Topology) { t.Templates, t.Cluster.Spec.Topology.Variables = nil, nil },
			preflight.ErrInvalidVariables, "diskThroughput"},
	} {
		t.Run(test.name, func(t *testing.T) {
			topology := exampleTopology()
			test.change(&topology)
			_, err := renderer(time.Minute).Render(t.Context(), topology)
			require.ErrorIs(t, err, test.want)
			assert.ErrorContains(t, err, test.words)
		})
	}
}

func TestAProgramThatRunsAwayIsStoppedAndNamed(t *testing.T) {
	const (
		patch  = `in ClusterClass standard, the patch "suspect" `
		memory = "needs more than 128 MiB of memory"
		spin   = "{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}"
	)
	for _, test := range []struct {
		name   string
		change func(*preflight.Topology)
		want   string
	}{
		{"a patch loops", withPatch("", spin), patch + "was still running"},
		{"enabledIf loops", withPatch(spin, "a"), patch + "was still running"},
		{"a patch loops with output", withPatch("",
			"{{ range until 100000 }}{{ range until 100000 }}"+strings.Repeat("x", 1000)+"{{ end }}{{ end }}"), patch + memory},
		{"a patch makes one huge string", withPatch("", `{{ repeat 2000000000 "x" }}`), patch + memory},
		{"a patch asks for more than any system has", withPatch("", `{{ repeat 200000000000000 "x" }}`), patch + memory},
		{"a patch makes one huge list", withPatch("", `{{ until 2000000000 | len }}`), patch + memory},
		{"a patch prints a map that holds itself", withPatch("", `{{ $d := dict }}{{ set $d "d" $d }}`), patch + memory},
		{"a naming template loops", func(t *preflight.Topology) {
			t.Class.Spec.ControlPlane.Naming.Template = "{{ range 1000000000000 }}{{ end }}"
		}, "the naming and copying of the templates was still running"},
		{"a variable's defaults multiply", func(t *preflight.Topology) {
			schema := clusterv1.JSONSchemaProps{Type: "object"}
			thousandItems := &apiextensionsv1.JSON{Raw: []byte("[{}" + strings.Repeat(",{}", 999) + "]")}
			for range 4 {
				schema = clusterv1.JSONSchemaProps{Type: "object", Properties: map[string]clusterv1.JSONSchemaProps{
					"list": {Type: "array", Items: schema.DeepCopy(), Default: thousandItems},
				}}
			}
			schema.Default = &apiextensionsv1.JSON{Raw: []byte("{}")}
			t.Class.Spec.Variables = append(t.Class.Spec.Variables,
				clusterv1.ClusterClassVariable{Name: "nested", Schema: clusterv1.VariableSchema{OpenAPIV3Schema: schema}})
		}, "the check of the variables " + memory},
	} {
		t.Run(test.name, func(t *testing.T) {
			// This also starts a child, so that the short timeout below is not spent on that.
			_, err := renderer(time.Minute).Render(t.Context(), exampleTopology())
			require.NoError(t, err, "a sound class still renders after the case before")

			topology, timeout := exampleTopology(), time.Second
			test.change(&topology)
			if strings.HasSuffix(test.want, memory) {
				timeout = time.Minute
			}
			// On a slow machine, time can run out before the runaway step has begun.
			var words string
			for ; !strings.Contains(words, test.want) && timeout <= time.Minute; timeout *= 2 {
				_, err = renderer(timeout).Render(t.Context(), topology)
				_, words = preflight.Explain(err)
			}
			require.ErrorIs(t, err, preflight.ErrRunaway)
			assert.Contains(t, words, test.want)
		})
	}
}

func BenchmarkRenderALargeClass(b *testing.B) {
	templated := largeClass()
	for _, patch := range templated.Class.Spec.Patches[1:] {
		add := &patch.Definitions[0].JSONPatches[0]
		add.Value, add.ValueFrom = nil, &clusterv1.JSONPatchValue{Template: "{{ .diskThroughput }}"}
	}
	for name, topology := range map[string]preflight.Topology{"of values": largeClass(), "of templates": templated} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				must(renderer(time.Minute).Render(b.Context(), topology))
			}
		})
	}
}

func BenchmarkRender(b *testing.B) {
	for _, pools := range []int{1, 50, 500} {
		b.Run(fmt.Sprint(pools, " pools"), func(b *testing.B) {
			checker, topology := renderer(time.Minute), withPools(pools)
			for b.Loop() {
				must(checker.Render(b.Context(), topology))
			}
		})
	}
}
